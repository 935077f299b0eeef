"""Every name in a released `__all__` still imports from where it was, and takes the arguments that it took.

`released_names.txt` lists them by module. `=` marks a parameter that has a default, and an op shows its attributes.
"""

import importlib
import inspect
import re
from pathlib import Path

import pytest

from graphc.ir import Op

SECTIONS = re.split(r"\n(?! )", Path(__file__).with_name("released_names.txt").read_text().strip())
RELEASED = {section.split()[0]: [line.strip() for line in section.splitlines()[1:]] for section in SECTIONS}


def breaks(old, new):
    """The old parameters that a call can no longer pass as it did, and the new ones that it would lack."""
    places = {parameter.name: place for place, parameter in enumerate(new.values())}
    any_keyword = any(parameter.kind is parameter.VAR_KEYWORD for parameter in new.values())
    for place, was in enumerate(old.values()):
        now = new.get(was.name)
        if now is None:
            kept = was.kind is was.KEYWORD_ONLY and any_keyword
        else:
            in_place = was.kind > was.POSITIONAL_OR_KEYWORD or places[was.name] == place
            kind_holds = now.kind in (was.kind, now.POSITIONAL_OR_KEYWORD)
            kept = in_place and kind_holds and (was.default is was.empty or now.default is not now.empty)
        if not kept:
            yield was.name
    for name, now in new.items():
        if name not in old and now.default is now.empty and now.kind not in (now.VAR_POSITIONAL, now.VAR_KEYWORD):
            yield name


@pytest.mark.parametrize("module_name", RELEASED)
def test_released_names(module_name):
    module = importlib.import_module(module_name)
    for line in RELEASED[module_name]:
        name, _, parameters = line.partition("(")
        value = getattr(module, name)
        assert name in module.__all__
        if parameters:
            old = inspect.signature(eval(f"lambda {parameters[:-1].replace('=', '=0')}: 0")).parameters
            if isinstance(value, Op):
                assert old.keys() <= value.attributes.keys(), name
            else:
                assert list(breaks(old, inspect.signature(value).parameters)) == [], name
