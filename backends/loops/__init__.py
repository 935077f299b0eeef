"""The loop IR: its builder, printer, verifier and interpreter, and math functions written in it. It knows no LLVM."""
