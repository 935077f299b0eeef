"""Between an optimized graph and its caller: the interface of a back end, and the plan of a call."""

from .compiled import Compiled, build, plain_plan
from .dispatch import Forwarder
from .executable import Executable
from .phases import phase_seconds, timed
from .plan import Action, CallPlan, Miss, Step
from .profile import KernelListing, KernelProfile, Limits, Profile

__all__ = [
    "Action",
    "CallPlan",
    "Compiled",
    "Executable",
    "Forwarder",
    "KernelListing",
    "KernelProfile",
    "Limits",
    "Miss",
    "Profile",
    "Step",
    "build",
    "phase_seconds",
    "plain_plan",
    "timed",
]
