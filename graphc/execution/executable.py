"""What a back end returns."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Sequence

from graphc.errors import UnsupportedError
from graphc.ir import Array, Graph

from .plan import CallPlan
from .profile import KernelListing, Profile
from .schedules import Schedules


class Executable(ABC):
    calls_lapack = False
    """Whether the back end runs the op `lapack`, and so is to be given it for large systems."""
    takes_schedules = False
    """Whether it takes `schedules=`, as its `tune` gives them."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph

    @property
    def constant_bytes(self) -> int:
        """The size of the weights that it keeps in a form of its own."""
        return 0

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

    def kernels(self) -> list[KernelListing] | None:
        """The kernels that a call may launch, in order, if the back end has kernels. None of them is run."""
        return None

    def tune(
        self, inputs: Sequence[Array], is_right: Callable[[Sequence[Array]], bool]
    ) -> Generator[Schedules, None, None]:
        """Searches for faster schedules, and gives the best so far after each step. `is_right` judges outputs."""
        raise UnsupportedError("this back end has no schedules to tune")

    def listing(self, stage: str) -> str | None:
        """The text of one stage of compilation, such as "loops" or "asm", if the back end has that stage."""
        return None
