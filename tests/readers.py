"""Each of graphc's readers as a function of bytes, with whole examples of what it reads."""

import random
import re
from contextlib import suppress

import graphc
import graphc.module as M
from graphc import testing
from graphc.ir import parse_type
from graphc.rewrite import resolve_pipeline

NAMES = "gir", "type", "pipeline", "onnx", "checkpoint"
_NUMBERS = [b"0", b"1", b"2", b"-1", b"64", b"99999999999", b"9" * 30, b"1.5", b"nan", b"[]", b"none", b'"a"', b"true"]


def _model():
    return M.Sequential(M.Conv2d(2, 3, 1), M.BatchNorm2d(3))


def examples(name, folder):
    if name == "type":
        return [b"float32[8,3,32,32]{nhwc}", b"bool[]", b"uint8[0,7]"]
    if name == "pipeline":
        return [b"fold,cse,layout{format=nhwc}", b"O2,-fuse", b"O1, dce{before=cse}"]
    if name == "checkpoint":
        graphc.checkpoint.save(folder / "m.safetensors", _model())
        return [(folder / "m.safetensors").read_bytes()]
    found = [str(testing.random_graph(seed, 3, open_sizes=True)).encode() for seed in range(20) if name == "gir"]
    for graph in (testing.random_graph(seed, 4) for seed in range(40)):
        if name == "gir":
            found.append(str(graph).encode())
            continue
        with suppress(graphc.GraphcError):
            graphc.save(graph, folder / "m.onnx")
            found.append((folder / "m.onnx").read_bytes())
    return found


def accepts(name, data, folder):
    """Whether the reader takes `data`. Any error but a GraphcError passes through."""
    text, path = data.decode(errors="replace"), folder / f"damaged.{name}"
    try:
        if name == "gir":
            str(graphc.parse(text))
        elif name == "type":
            parse_type(text)
        elif name == "pipeline":
            resolve_pipeline(passes=text)
        else:
            path.write_bytes(data)
            graphc.load(path) if name == "onnx" else graphc.checkpoint.load(path, _model())
    except graphc.GraphcError:
        return False
    return True


def damaged(data, seed):
    rng, data = random.Random(seed), bytearray(data)
    for _ in range(rng.choice([1, 1, 1, 2, 4])):
        at, other = rng.randrange(len(data) + 1), rng.randrange(len(data) + 1)
        match rng.randrange(8):
            case 0:
                del data[at : at + rng.choice([1, 8, len(data)])]
            case 1:
                data[at:at] = data[other : other + rng.randint(1, 12)]
            case 2 | 3 if numbers := list(re.finditer(rb"\b[0-9]+\b", bytes(data))):
                data[slice(*rng.choice(numbers).span())] = rng.choice(_NUMBERS)
            case _:
                data[at : at + 1] = [rng.choice([0, 1, 2, 7, 127, 255, rng.randrange(256)])]
    return bytes(data)
