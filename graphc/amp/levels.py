"""Level 3 with options for its autocast pass."""

from collections.abc import Iterable

from numpy.typing import DTypeLike

from graphc.rewrite import Pass, resolve_pipeline

from .policy import policy_of


def pipeline(dtype: DTypeLike = "float16", keep: str | Iterable[str] = (), safe: bool = True) -> list[Pass]:
    """The passes of level 3, for `passes=`. `keep` names the ops and the module paths to leave as they are."""
    options = {"dtype": policy_of(dtype).low.name, "keep": keep if isinstance(keep, str) else tuple(keep), "safe": safe}
    return [step.with_options(**options) if step.name == "autocast" else step for step in resolve_pipeline(3)]
