"""What a pass did, in terms of the boxes of the scenes before and after it."""

from collections import Counter
from collections.abc import Iterator
from enum import StrEnum, auto

from ..pairing import changes_by_pass
from .scene import Box, Level, Role, Scene


class Mark(StrEnum):
    ADDED = auto()
    COPIED = auto()
    ALTERED = auto()
    GROUPED = auto()


class Comparison:
    def __init__(self, before: Scene, after: Scene) -> None:
        self.previous: dict[Box, Box] = {}
        """For each box of `after` that `before` has too, that box."""
        self.marks: dict[Box, Mark] = {}
        self._before, self._after = before, after
        self._compare(before.top, after.top)
        kept = set(self.previous.values())
        self.removed = [box for box in before.boxes if box not in kept and _is_node(box)]
        self._grouped = [new for new in after.boxes if new in self.previous and _joins_group(self.previous[new], new)]
        for box in after.boxes:
            if box not in self.previous and _is_node(box):
                self.marks.setdefault(box, Mark.ADDED)
        self.marks = dict.fromkeys(self._grouped, Mark.GROUPED) | self.marks

    def _compare(self, before: Level, after: Level) -> None:
        found = changes_by_pass(before.flat, after.flat)
        for new, old in found.pairs.items():
            self.previous.update(zip(after.boxes[new], before.boxes[old]))
            self.marks.update((x, Mark.COPIED) for x in after.boxes[new][len(before.boxes[old]) :] if _is_node(x))
            for name, body in after.bodies.get(new, {}).items():
                if name in before.bodies[old]:
                    self._compare(before.bodies[old][name], body)
        self.marks.update((box, Mark.ALTERED) for node in found.altered for box in after.boxes[node][:1])
        old_outputs = before.flat.outputs
        for position, (box, new) in enumerate(zip(after.outputs, after.flat.outputs)):
            if len(after.outputs) == len(old_outputs):
                self.previous[box] = before.outputs[position]
            # A body may lose a result, which moves the others.
            if found.pairs.get(new) not in ([old_outputs[position]] if box in self.previous else old_outputs):
                self.marks[box] = Mark.ALTERED

    def summary(self) -> list[str]:
        """The counts that are not zero."""
        return list(self._counts()) or ["No node changed."]

    @property
    def removed_scalars(self) -> Counter[str]:
        return self._before.scalars - self._after.scalars

    def _counts(self) -> Iterator[str]:
        counts = Counter((box.role, mark.value) for box, mark in self.marks.items())
        counts.update((box.role, "removed") for box in self.removed)
        counts[Role.CONSTANT, Mark.ADDED] += (self._after.scalars - self._before.scalars).total()
        counts[Role.CONSTANT, "removed"] += self.removed_scalars.total()
        for role in (Role.OP, Role.CONSTANT, Role.OUTPUT):
            for what in ("added", "removed", "altered", "copied"):
                if count := counts[role, what]:
                    yield f"{counted(count, role)} {what}"
        if grouped := [box for box in self._grouped if box.role is Role.OP]:
            yield f"{counted(len(grouped), 'op')} fused into {counted(len({box.frame for box in grouped}), 'group')}"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def _is_node(box: Box) -> bool:
    return box.role in (Role.OP, Role.CONSTANT)


def _joins_group(old: Box, new: Box) -> bool:
    return bool(new.frame and new.frame.is_fused and not (old.frame and old.frame.is_fused))
