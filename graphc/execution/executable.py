"""What a back end returns."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from graphc.ir import Array, Graph

from .plan import CallPlan
from .profile import Profile


class Executable(ABC):
    calls_lapack = False
    """Whether the back end runs the op `lapack`, and so is to be given it for large systems."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph

    @abstractmethod
    def __call__(self, *inputs: Array) -> list[Array]:
        """Takes arrays of the inputs' dtypes and shapes, and gives fresh arrays stored in the outputs' formats.

        The array of a stable input never changes, so work on it may be kept for as long as the same one is passed.
        """

    def run_for(self, plan: CallPlan, *inputs: Array) -> list[Array]:
        """A call while Python follows `plan`. It may use what that allows, and write over inputs."""
        return self(*inputs)

    def entry(self, plan: CallPlan, otherwise: Callable[..., object]) -> Callable[..., object]:
        """A function that follows `plan` faster than Python does, and passes the calls it cannot serve on."""
        return otherwise

    def profile(self, *inputs: Array) -> Profile | None:
        """The time of each kernel in a call with these inputs, if the back end has kernels."""
        return None

    def listing(self, stage: str) -> str | None:
        """The text of one stage of compilation, such as "loops" or "asm", if the back end has that stage."""
        return None
