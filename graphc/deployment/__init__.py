"""Shipping without Python: an object file and its C header."""

from .writing import build

__all__ = ["build"]
