"""Gradients, eager and traced."""

from .manager import GradManager

__all__ = ["GradManager"]
