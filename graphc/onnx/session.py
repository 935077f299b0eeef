"""A compiled model behind ONNX Runtime's interface."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from graphc._collector import collector_paused
from graphc.errors import DTypeError, GraphcError
from graphc.locks import cached_property

from .compiled import CompiledModel
from .randomness import with_state
from .reading import Source, read_with_skeleton
from .session_metadata import ModelMetadata, NodeArg, inferred_outputs, metadata_of, node_args
from .session_options import CPU_PROVIDER, Providers, SessionOptions, check_providers, threads_of
from .session_outputs import with_numeric_outputs
from .support import check_support


class InferenceSession:
    """Compiles at its first run, and again with open sizes once those vary. Threads may share it."""

    @collector_paused()
    def __init__(
        self,
        path_or_bytes: Source,
        sess_options: Any = None,
        providers: Providers = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        *,
        backend: str = "llvm",
        **options_of_onnx_runtime: object,
    ) -> None:
        self._options = SessionOptions() if sess_options is None else sess_options
        threads = threads_of(self._options)
        check_providers(providers)
        if path := getattr(self._options, "optimized_model_filepath", ""):
            warnings.warn(f"a session does not write {path}; `graphc opt` writes an optimized model", stacklevel=3)

        model, skeleton = read_with_skeleton(path_or_bytes)
        model, self._decoders = with_numeric_outputs(model)
        check_support(model)
        self._compiled = CompiledModel(with_state(model), 2, backend, None, threads=threads)
        self._required, self._outputs = model.main.required_inputs, model.main.outputs
        self._positions = {name: position for position, name in enumerate(self._outputs)}
        self._inputs = {each.name: each for each in node_args(skeleton.graph.input)}
        # Before version 4 of the format every weight had to be listed as an input.
        self._overridable = [name for name in self._inputs if name not in self._required and skeleton.ir_version >= 4]
        self._metadata, self._skeleton = metadata_of(skeleton), skeleton.SerializeToString()

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: object = None
    ) -> list[Any]:
        """The outputs of these names, or all of them if there are none."""
        try:
            arguments = [input_feed[name] for name in self._required]
            is_usual = len(input_feed) == len(arguments)
        except (LookupError, TypeError):
            is_usual = False
        results = self._compiled(*arguments) if is_usual else self._compiled(**self._in_order(input_feed))
        if type(results) is not tuple:
            results = (results,)
        if not output_names:
            if not self._decoders:
                return list(results)
            output_names = self._outputs
        try:
            outputs = [results[self._positions[name]] for name in output_names]
        except (KeyError, TypeError):
            raise GraphcError(
                f"cannot give the outputs {output_names!r}: pass None, or a list of some of: {', '.join(self._outputs)}"
            ) from None
        if decoders := self._decoders:
            return [decoders[name](x) if name in decoders else x for name, x in zip(output_names, outputs)]
        return outputs

    def _in_order(self, feed: object) -> dict[str, Any]:
        """In one order, since each order of keywords would be a variant of its own."""
        if not isinstance(feed, Mapping):
            raise DTypeError(f"input_feed must be a dict of {', '.join(self._required)}, not {type(feed).__name__}")
        for name in feed.keys() - self._inputs.keys():
            raise GraphcError(f"the input {name!r} is unknown; the inputs are: {', '.join(self._required) or 'none'}")
        return {name: feed[name] for name in self._inputs if name in feed}

    def get_inputs(self) -> list[NodeArg]:
        """Those that need a value."""
        return [self._inputs[name] for name in self._required]

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The inputs that have a default."""
        return [self._inputs[name] for name in self._overridable]

    def get_outputs(self) -> list[NodeArg]:
        return list(self._inferred_outputs)

    @cached_property
    def _inferred_outputs(self) -> list[NodeArg]:
        return inferred_outputs(self._skeleton)

    def get_modelmeta(self) -> ModelMetadata:
        return self._metadata

    def get_session_options(self) -> Any:
        return self._options

    def get_providers(self) -> list[str]:
        return [CPU_PROVIDER]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {CPU_PROVIDER: {}}

    def set_providers(
        self, providers: Providers = None, provider_options: Sequence[Mapping[str, Any]] | None = None
    ) -> None:
        check_providers(providers)

    def disable_fallback(self) -> None:
        """Has no effect: there is no other provider to fall back on."""

    enable_fallback = disable_fallback

    def end_profiling(self) -> str:
        """The empty name, as from a session that has written no profile."""
        return ""

    @property
    def compiled(self) -> CompiledModel:
        """The model as `graphc.compile` gives it, with its `executables`."""
        return self._compiled
