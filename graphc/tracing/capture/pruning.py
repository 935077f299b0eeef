"""Keeps, of all the places that a function might have read, those that it can have read on the lines that ran."""

import functools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from types import ModuleType

from .libraries import package_of
from .monitor import Monitor
from .places import Place, Reach

_MEMOIZED = type(functools.cache(id))
_REFLECTING_NAMES = {
    *("getattr", "hasattr", "vars", "__dict__", "__getattribute__", "__getstate__", "__reduce_ex__"),
    *("format", "format_map", "attrgetter", "deepcopy"),
}
_REFLECTING_MODULES = {"copy", "pickle", "_pickle", "operator", "inspect", "pprint"}


def used_places(places: Sequence[Place], monitor: Monitor, needed: Iterable[Place] = ()) -> Sequence[Place]:
    """`needed` are kept in any case."""
    if not monitor.saw_everything:
        return places
    children: dict[Place | None, list[Place]] = defaultdict(list)
    for place in places:
        children[place.parent].append(place)
    roots = [*(place for place in children[None] if place.reach is Reach.ALWAYS), *needed]

    def reached(*unnamed: Reach) -> set[Place]:
        found, pending = set(roots), list(roots)
        while pending:
            source = pending.pop()
            every = source.read_unseen
            named = (p for p in children[source] if every or p.reach in unnamed or p.spelling in monitor.names)
            pending += (new := {*named, *source.links, source.same_as or source} - found)
            found |= new
        return found

    used = reached(Reach.ALWAYS)
    values = (p.value for p in used if p.reach is not Reach.VARIABLE or p.spelling in monitor.variables)
    tools = {package_of(value) for value in values if callable(value) or isinstance(value, ModuleType)}
    if monitor.names & _REFLECTING_NAMES or (tools | monitor.variables) & _REFLECTING_MODULES:
        used = reached(Reach.ALWAYS, Reach.ATTRIBUTE)
    return places if any(map(_is_memoized, used)) else [place for place in places if place in used]


def _is_memoized(place: Place) -> bool:
    """What the user's cached function gave depends on lines that ran before the trace."""
    return not place.in_library and type(place.value) is _MEMOIZED and package_of(place.value) != "graphc"
