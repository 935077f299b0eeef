"""The loop IR: its builder, printer, verifier and interpreter, and math functions written in it. It knows no LLVM."""

from .ir import Function, Value
from .rewriting import constant_of, rewrite
from .statements import walk

__all__ = ["Function", "Value", "constant_of", "rewrite", "walk"]
