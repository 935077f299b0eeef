"""Keeps a model's optimized graphs in the disk cache, so that a warm start neither imports nor optimizes it."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import onnx

from graphc.execution import derived, disk_cache, timed
from graphc.execution.optimizing import describe_pipeline
from graphc.ir import Array, Graph, Literal, Node, same_bits
from graphc.ir.signature import admits
from graphc.rewrite import Pipeline, resolve_pipeline

from .model import Block, Model


class Kept(NamedTuple):
    graph: Graph
    signature: Graph
    deciding: Mapping[str, Array]

    def serves(self, arrays: Mapping[str, Array]) -> bool:
        shapes = [array.shape for name, array in arrays.items() if name not in self.deciding]
        return admits(self.signature, shapes) and all(same_bits(x, arrays[name]) for name, x in self.deciding.items())


class KeptGraphs:
    def __init__(self, model: Model, pipeline: object) -> None:
        self.pipeline = pipeline
        self._sources: list[Literal] = []
        functions = [(key, f.opsets, self._of(f.defaults), self._of(f.body)) for key, f in model.functions.items()]
        self._key = disk_cache.key_of(
            onnx.__version__, pipeline, model.inputs, model.opsets, self._of(model.main), functions
        )

    @staticmethod
    def of(
        model: Model, opt_level: int, backend: str, passes: Pipeline | None, last: "KeptGraphs | None"
    ) -> "KeptGraphs | None":
        """None if the cache is off, or if a plug-in has a say in the graphs. `last` serves while the passes stay."""
        pipeline = describe_pipeline(resolve_pipeline(opt_level, passes))
        if not (pipeline and backend == "llvm" and disk_cache.folder()):
            return None
        with timed("cache"):
            return last if last and last.pipeline == pipeline else KeptGraphs(model, pipeline)

    def read(self, arrays: Mapping[str, Array], occasion: object) -> Kept | None:
        """What was kept on an equal occasion, if it serves these arrays."""
        with timed("cache"):
            kept = derived.read(self._key_for(arrays, occasion), self._sources)
        return kept if kept and kept.serves(arrays) else None

    def write(self, arrays: Mapping[str, Array], occasion: object, kept: Kept) -> None:
        with timed("cache"):
            derived.write(self._key_for(arrays, occasion), kept, self._sources)

    def _key_for(self, arrays: Mapping[str, Array], occasion: object) -> str:
        return disk_cache.key_of(self._key, [(name, x.dtype.name, x.ndim) for name, x in arrays.items()], occasion)

    def _of(self, value: object) -> object:
        """As plain values. It notes the weights on its way."""
        match value:
            case Node():
                self._sources.append(value.attrs.value)
                return value.attrs.value.digest
            case Block():
                return list(self._of_block(value))
            case dict():
                return [(name, self._of(item)) for name, item in value.items()]
        return value

    def _of_block(self, block: Block) -> Iterator[object]:
        yield block.name, block.inputs, block.outputs, sorted(block.vector_inputs), self._of(block.initializers)
        for each in block.operations:
            yield each.function_key, each.name, each.inputs, each.outputs, self._of(each.attrs)
