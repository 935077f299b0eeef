"""Loops and branches that stay loops and branches in the graph."""

from .primitives import cond, scan, while_loop

__all__ = ["cond", "scan", "while_loop"]
