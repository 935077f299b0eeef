"""From complex values to pairs of reals."""

from .splitting import as_reals, split_complex, with_real_signature

__all__ = ["as_reals", "split_complex", "with_real_signature"]
