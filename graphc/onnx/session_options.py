"""ONNX Runtime's options and providers, so that code which sets them runs as it is."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NoReturn, TypeAlias

from graphc.errors import GraphcError, UnsupportedError

CPU_PROVIDER = "CPUExecutionProvider"

Providers: TypeAlias = Sequence[str | tuple[str, dict[str, Any]]] | None


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


@dataclass(kw_only=True, slots=True)
class SessionOptions:
    """Only `intra_op_num_threads` has an effect. With 0, a session has as many threads as any compiled code."""

    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    optimized_model_filepath: str = ""
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    logid: str = ""
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    _entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """Has no effect: a session compiles for the sizes that it meets."""

    add_free_dimension_override_by_denotation = add_free_dimension_override_by_name

    def add_initializer(self, *arguments: object) -> NoReturn:
        """Refused, since to ignore it would change the answers."""
        raise UnsupportedError("a session's options cannot replace weights; put them in the ModelProto")

    add_external_initializers = add_initializer


@dataclass(kw_only=True, slots=True)
class RunOptions:
    """None of them has an effect."""

    only_execute_path_to_fetches: bool = False
    terminate: bool = False
    logid: str = ""
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    _entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)


def _entry(entries: dict[str, str], key: str) -> str:
    if key not in entries:
        raise GraphcError(f"the options have no entry {key!r}")
    return entries[key]


def threads_of(options: object) -> int | None:
    """From these options or ONNX Runtime's own. None if they leave the count open."""
    count = getattr(options, "intra_op_num_threads", None)
    if count is None:
        raise GraphcError(f"sess_options must be a SessionOptions, not {type(options).__name__}")
    if not isinstance(count, int) or count < 0:
        raise GraphcError(f"intra_op_num_threads must be a number of threads, or 0 for the default, not {count!r}")
    return count or None


def check_providers(providers: Providers) -> None:
    """As ONNX Runtime does, it warns of those that it lacks, and goes on with the CPU."""
    if isinstance(providers, str):
        raise GraphcError(f"providers must be a list, as in [{providers!r}]")
    for provider in providers or ():
        name = provider[0] if isinstance(provider, tuple) and provider else provider
        if not isinstance(name, str):
            raise GraphcError(f"a provider is a name, or a pair of a name and its options, not {provider!r}")
        if name != CPU_PROVIDER:
            warnings.warn(f"graphc has no {name}, so the model runs on the CPU", stacklevel=3)


def get_available_providers() -> list[str]:
    return [CPU_PROVIDER]


def get_device() -> str:
    return "CPU"


def set_default_logger_severity(level: int) -> None:
    """Has no effect: a session keeps no log."""
