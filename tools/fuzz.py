"""Fuzzes one of graphc's readers with atheris. Only a GraphcError may come out of it.

    python tools/fuzz.py gir -max_total_time=600

The readers are gir, type, pipeline, onnx and checkpoint. Further arguments go to libFuzzer.
"""

import sys
import tempfile
from pathlib import Path

import atheris

sys.path.append(str(Path(__file__).parents[1] / "tests"))
with atheris.instrument_imports(include=["graphc"]):
    import readers

    name = sys.argv[1] if len(sys.argv) > 1 else ""
    if name not in readers.NAMES:
        sys.exit(__doc__)
    scratch = tempfile.TemporaryDirectory()
    folder, corpus = Path(scratch.name), Path(scratch.name, "corpus")
    corpus.mkdir()
    for number, example in enumerate(readers.examples(name, folder)):
        (corpus / str(number)).write_bytes(example)


def mutate(data: bytes, most: int, seed: int) -> bytes:
    return readers.damaged(data, seed)[:most] if seed % 2 else atheris.Mutate(data, most)


def read(data: bytes) -> None:
    readers.accepts(name, data, folder)


atheris.Setup([sys.argv[0], str(corpus), *sys.argv[2:]], read, custom_mutator=mutate)
atheris.Fuzz()
