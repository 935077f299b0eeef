"""`.gir` files, with their large constants in a `.safetensors` file beside them."""

import codecs
import hashlib
import os
import re
from contextlib import suppress
from pathlib import Path

from graphc.array_files import digest_of, read_arrays, write_arrays
from graphc.errors import GraphcError, ParseError, UnsupportedError
from graphc.files import Snapshot, read_snapshot, replacing

from .attrs import Literal
from .dtypes import Array
from .elements import real_elements
from .graph import Graph
from .parser import parse_graph, weights_file
from .printer import format_graph
from .verify import verify

_HEADER_BYTES = 4096
_DIGEST_DIGITS = 12
_STEM_CHARACTERS = 48


def write_gir(graph: Graph, path: Path) -> None:
    """The weights file is named after its contents, so the old pair is whole until the new text takes its place."""
    verify(graph)
    if any(node.op.name == "pure_callback" for node in graph.walk()):
        raise UnsupportedError("a file cannot hold a pure_callback, whose function lives in this process")
    target, keys = Path(os.path.realpath(path)), dict[Literal, str]()

    def stash(literal: Literal) -> str:
        return keys.setdefault(literal, f"c{len(keys)}")

    text, name, outdated = format_graph(graph, stash=stash), "", _own_weights(target)
    weights, created = {key: real_elements(literal.array) for literal, key in keys.items()}, None
    if weights:
        name = f"{_stem(target)}.{digest_of(weights)[:_DIGEST_DIGITS]}.safetensors"
        text = format_graph(graph, stash=stash, weights=name)
    try:
        with replacing(path) as new_text:
            new_text.write_bytes(text.encode())
            if weights:
                created = None if os.path.exists(target.with_name(name)) else name
                write_arrays(weights, target.with_name(name))
    except GraphcError:
        _remove_beside(target, created)
        raise
    if outdated and outdated != name and not _is_named_beside(target, outdated):
        _remove_beside(target, outdated)


def read_gir(path: Path) -> Graph:
    try:
        return read_snapshot(path, _read_version)
    except OSError as error:
        raise GraphcError(f"cannot read {path}: {error.strerror}") from None


def _read_version(snapshot: Snapshot) -> Graph:
    path, text = snapshot.path, _decode(snapshot.read())
    arrays: dict[str, Array] = {}
    # At once, since the next save removes them, and may take less time than parsing. `fetch` reports what fails here.
    with suppress(GraphcError):
        if name := weights_file(text[:_HEADER_BYTES]):
            arrays = _read_weights(path, name)

    def fetch(name: str, key: str) -> Array:
        if not arrays:
            arrays.update(_read_weights(path, name))
        if key not in arrays:
            raise ParseError(f"{name} holds no tensor {key!r}")
        return arrays[key]

    return parse_graph(text, str(path), fetch)


def _decode(data: bytes) -> str:
    """Bytes that are not UTF-8, which an editor may have put in a comment, pass as U+FFFD."""
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return data.decode("utf-16" if wide else "utf-8", errors="replace")


def _read_weights(path: Path, name: str) -> dict[str, Array]:
    if re.search(r"[/\\]", name):
        raise ParseError(f"the weights must lie beside {path.name}, not at {name}")
    for folder in (path.parent, Path(os.path.realpath(path)).parent):
        if os.path.isfile(folder / name):
            return read_arrays(folder / name)
    raise ParseError(f"the weights file {name} is missing; it belongs beside {path.name}")


def _stem(target: Path) -> str:
    """Short enough to leave room for the digest in a file name, and different for different names."""
    if len(target.name) <= _STEM_CHARACTERS:
        return target.name
    return target.name[:_STEM_CHARACTERS] + hashlib.sha256(os.fsencode(target.name)).hexdigest()[:_DIGEST_DIGITS]


def _weights_named_by(path: Path) -> str:
    if os.path.isfile(path):
        with suppress(OSError, ParseError), path.open("rb") as file:
            return weights_file(_decode(file.read(_HEADER_BYTES)))
    return ""


def _own_weights(target: Path) -> str | None:
    """The weights file that an earlier save to `target` wrote, if the text there still names it."""
    name = _weights_named_by(target)
    is_own = re.fullmatch(rf"{re.escape(_stem(target))}\.[0-9a-f]{{{_DIGEST_DIGITS}}}\.safetensors", name)
    return name if is_own else None


def _is_named_beside(target: Path, name: str) -> bool:
    """Whether a copy of the old text, such as best.gir or m.gir.bak, still needs these weights."""
    return any(_weights_named_by(path) == name for path in target.parent.glob("*.[gG][iI][rR]*"))


def _remove_beside(target: Path, name: str | None) -> None:
    if name:
        with suppress(OSError):
            target.with_name(name).unlink()
