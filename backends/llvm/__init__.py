"""The native back end: LLVM, through llvmlite."""
