"""Turns a graph's weights, and if asked its activations, into small integers."""

from .api import quantize

__all__ = ["quantize"]
