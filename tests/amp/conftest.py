import functools

import pytest

import graphc
import graphc.random
from graphc import amp


@pytest.fixture(params=["eager", "interpreter", "llvm"])
def mode(request):
    """A decorator that leaves a function eager, or traces it for one back end."""
    return (lambda f: f) if request.param == "eager" else functools.partial(graphc.trace, backend=request.param)


@pytest.fixture(autouse=True)
def seeded_and_switched_off():
    graphc.random.seed(0)
    yield
    amp.enabled = False
