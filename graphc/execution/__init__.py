"""Between an optimized graph and its caller: the interface of a back end, and the plan of a call."""

from .compiled import Compiled, Forwarder, build, plain_plan
from .executable import Executable
from .plan import Action, CallPlan, Miss, Step

__all__ = ["Action", "CallPlan", "Compiled", "Executable", "Forwarder", "Miss", "Step", "build", "plain_plan"]
