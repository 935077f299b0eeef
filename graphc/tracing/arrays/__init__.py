"""Traced arrays: what a function's NumPy arrays and numbers are while it is traced."""
