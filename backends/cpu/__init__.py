"""How kernels run on a CPU: schedules, the cost models that propose them, and the emitters that obey them."""
