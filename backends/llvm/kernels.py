"""Compiles each large kernel as a module of its own: on other threads while lowering goes on, and once for all time."""

import io
import pickle
from collections.abc import Callable, Hashable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple, Self

import llvmlite
import xxhash

from graphc.execution import disk_cache
from graphc.ir.sizes import current_assumptions
from graphc.target import Target

from ..cpu.reuse import KernelCompiler, Template
from ..cpu.run import INLINED_CYCLES, task_function
from ..loops.foreign import foreign_symbols
from ..loops.ir import VOID, Function
from ..memory.steps import Launch
from .emit import emit_module
from .jit import compile_concurrently

_LEAST_INSTRUCTIONS = 60
"""A module costs as much as that many."""
_UNNAMED = "unnamed.task"


class Module(NamedTuple):
    code: bytes
    foreign: list[str]
    """The functions of other libraries that it calls."""


class ModuleCompiler(KernelCompiler):
    """Use it as a context manager, inside `compiling`."""

    def __init__(self, target: Target, threads: int, keeps_kernels: bool = True) -> None:
        """The disk cache knows a loop nest by its description alone, so it `keeps_kernels` of the cost model only."""
        self._target, self._uses_cache = target, keeps_kernels and disk_cache.folder() is not None
        self._pool = ThreadPoolExecutor(threads, "graphc llvm") if threads > 1 else None
        self._modules: dict[str, Future[Module]] = {}
        self._new: dict[str, Template] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._pool:
            self._pool.shutdown(cancel_futures=True)

    def start(self, job: Callable[..., Any], *arguments: object) -> Future[Any]:
        with suppress(RuntimeError):  # no thread could be started
            if self._pool:
                return self._pool.submit(job, *arguments)
        return _finished(job(*arguments))

    def module(self, text: str) -> Module:
        return Module(compile_concurrently(text, self._target), foreign_symbols(text))

    def compiled(self, launch: Launch) -> Launch:
        function = launch.function
        is_small = launch.cycles <= INLINED_CYCLES or function.instructions < _LEAST_INSTRUCTIONS
        if is_small or launch.symbol or function.result != VOID or not launch.buffers:
            return launch
        task = replace(task_function(launch, [function.name]), name=_UNNAMED, exported=True)
        text = emit_module([replace(function, inline=True), task], self._target)
        if (symbol := f"kernel.{xxhash.xxh3_128_hexdigest(text.encode())}") not in self._modules:
            self._modules[symbol] = self.start(self.module, text.replace(_UNNAMED, symbol))
        return replace(launch, function=Function(function.name), symbol=symbol)

    def template(self, description: Hashable, write: Callable[[], Template]) -> Template:
        if not self._uses_cache:
            return write()
        if (entry := disk_cache.read(key := self._key(description))) is not None:
            template, modules = pickle.loads(entry)
            self._modules = {symbol: _finished(module) for symbol, module in modules.items()} | self._modules
            return template
        template = write()
        if template.launches and all(launch.symbol for launch in template.launches):
            self._new[key] = template
        return template

    def _key(self, description: Hashable) -> str:
        pickler, assumed = pickle.Pickler(data := io.BytesIO()), current_assumptions()
        pickler.fast = True  # else equal descriptions differ by which of their parts are one object
        pickler.dump((description, self._target, assumed.conditions, sorted(assumed.hints.items()), assumed.counters))
        return disk_cache.key_of("kernel", llvmlite.__version__, xxhash.xxh3_128_digest(data.getvalue()))

    def finish(self, launches: Iterable[Launch]) -> list[Module]:
        """The modules that they call. It waits for those, and puts the new ones in the cache."""
        for key, template in self._new.items():
            disk_cache.write(key, pickle.dumps((template, self._results(template.launches))))
        return list(self._results(launches).values())

    def _results(self, launches: Iterable[Launch]) -> dict[str, Module]:
        return {launch.symbol: self._modules[launch.symbol].result() for launch in launches if launch.symbol}


def _finished(result: Any) -> Future[Any]:
    (future := Future[Any]()).set_result(result)
    return future
