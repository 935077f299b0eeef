"""Eager code keeps its nodes for as long as anyone wants gradients of them. A trace always keeps them."""

from graphc.tracing.recorder import Recorder, Tape, current_recorder


def hold_recording(owner: object) -> Recorder:
    """The present recorder, or a new tape that lasts until each of its owners has released it."""
    if (active := current_recorder.get()) is None:
        current_recorder.set(active := Tape())
    active.differentiators.add(owner)
    return active


def release_recording(owner: object) -> None:
    if (active := current_recorder.get()) is not None:
        active.differentiators.discard(owner)
        if not active.differentiators and not active.symbolic:
            current_recorder.set(None)
