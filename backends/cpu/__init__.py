"""How kernels run on a CPU: schedules, the cost models that propose them, and the emitters that obey them."""

from .plugins import register_loop_pass, register_scheduler, unregister

__all__ = ["register_loop_pass", "register_scheduler", "unregister"]
