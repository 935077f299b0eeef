"""Schedules as plain data. An axis is stored without its extent and its breaks, which follow from the kernel."""

import dataclasses
import types
import warnings
from collections.abc import Collection, Iterator
from enum import Enum
from typing import Any, get_args, get_origin

from graphc.errors import ParseError, ScheduleWarning, VerifyError
from graphc.execution.schedules import Schedules
from graphc.target import Target

from ...kernels.products import Product
from .canonical import CanonicalNest
from .legality import check_schedule
from .names import kernel_name
from .schedule import Axis, Schedule

_KINDS = {kind.__name__: kind for kind in get_args(Schedule)}
_DERIVED = {"extent": 0, "breaks": ()}


class StoredSchedules:
    """A scheduler that looks each kernel up by its name."""

    def __init__(self, schedules: dict[str, Schedule], target: Target, path: str = "") -> None:
        self.schedules, self._target, self._path = schedules, target, path
        self.asked: dict[str, tuple[CanonicalNest | Product, Schedule]] = {}
        """Each kernel that it has been asked about, with its answer."""

    @staticmethod
    def of(file: Schedules | None, target: Target) -> "StoredSchedules | None":
        if file is None:
            return None
        schedules: dict[str, Schedule] = {}
        for name, data in file.kernels.items():
            try:
                schedules |= {} if data is None else {name: _schedule_from(data)}
            except ValueError as error:
                raise ParseError(f"{file.path} is damaged, at the kernel {name!r}: {error}") from None
        if file.cpu != target.cpu:
            _warn(f"{file.path} does not apply: it was tuned for {file.cpu}, and this code is for {target.cpu}")
            return None
        return StoredSchedules(schedules, target, file.path)

    def __call__(self, kernel: CanonicalNest | Product, proposal: Schedule) -> Schedule:
        schedule = self.schedules.get(name := kernel_name(kernel), proposal)
        if schedule is not proposal:
            schedule = _fitted(schedule, kernel, {axis.number: axis.breaks for axis in _axes_in(proposal)})
            try:
                check_schedule(kernel, schedule, self._target)
            except VerifyError as error:
                raise VerifyError(f"{self._path}, at the kernel {name!r}: {error}") from None
        self.asked[name] = kernel, schedule
        return schedule


def warn_of_strangers(file: Schedules, names: Collection[str], graph_name: str) -> None:
    """`names` are those of the graph's kernels. A file that knows them all may serve other graphs besides."""
    if names and file.kernels.keys() >= set(names):
        return
    tuned = [name for name, data in file.kernels.items() if data is not None]
    missing = [name for name in tuned if name not in names]
    if len(missing) == len(tuned) and file.kernels.keys() != set(names):
        _warn(f"{file.path} does not apply to {graph_name}: it was tuned for another graph, level or set of shapes")
    elif missing:
        _warn(f"{len(missing)} of the {len(tuned)} schedules in {file.path} do not apply to {graph_name}")


def _warn(message: str) -> None:
    warnings.warn(message, ScheduleWarning, stacklevel=2)


def as_data(schedule: Schedule) -> dict[str, Any]:
    return {"kind": type(schedule).__name__, **_plain(schedule)}


def _plain(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        return {name: _plain(item) for name, item in vars(value).items() if name not in _DERIVED}
    return list(map(_plain, value)) if isinstance(value, tuple) else round(value) if type(value) is float else value


def _schedule_from(data: Any) -> Schedule:
    if not isinstance(data, dict) or data.get("kind") not in list(_KINDS):
        raise ValueError(f"a schedule's kind is one of {', '.join(_KINDS)}")
    return _read(_KINDS[data["kind"]], {name: item for name, item in data.items() if name != "kind"}, "the schedule")


def _read(kind: Any, data: Any, name: str) -> Any:
    if dataclasses.is_dataclass(kind):
        fields = {field.name: field.type for field in dataclasses.fields(kind) if field.name not in _DERIVED}
        if not isinstance(data, dict) or data.keys() != fields.keys():
            raise ValueError(f"{name} has the fields: {', '.join(fields) or 'none'}")
        read = {field: _read(type, data[field], field) for field, type in fields.items()}
        return kind(**read, **_DERIVED if kind is Axis else {})  # type: ignore[operator]
    if get_origin(kind) is tuple:
        items = get_args(kind)
        if not isinstance(data, list) or (... not in items and len(items) != len(data)):
            raise ValueError(f"{name} cannot be {data!r}")
        return tuple(_read(items[0], item, name) for item in data)
    if isinstance(kind, type) and issubclass(kind, Enum):
        return kind(data)
    allowed = get_args(kind) if isinstance(kind, types.UnionType) else (int, float) if kind is float else (kind,)
    if type(data) not in allowed or (data and not 0 < data < 2**62):
        raise ValueError(f"{name} cannot be {data!r}")
    return data


def _axes_in(value: Any) -> Iterator[Axis]:
    if isinstance(value, Axis):
        yield value
    elif isinstance(value, tuple) or dataclasses.is_dataclass(value):
        for item in value if isinstance(value, tuple) else vars(value).values():
            yield from _axes_in(item)


def _fitted(value: Any, kernel: CanonicalNest | Product, breaks: dict[int, tuple[int, ...]]) -> Any:
    if isinstance(value, Axis) and isinstance(kernel, CanonicalNest) and value.number < len(kernel.loops):
        own = () if value.unrolled else breaks.get(value.number, ())
        return dataclasses.replace(value, extent=kernel.loops[value.number].extent, breaks=own)
    if dataclasses.is_dataclass(value):
        fields = {name: _fitted(item, kernel, breaks) for name, item in vars(value).items()}
        return dataclasses.replace(value, **fields)  # type: ignore[type-var]
    return tuple(_fitted(item, kernel, breaks) for item in value) if isinstance(value, tuple) else value
