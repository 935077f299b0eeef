"""From a graph to loops: kernels, their schedules, a small loop IR and the memory plan. It knows no LLVM."""
