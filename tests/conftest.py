import pytest


@pytest.fixture(params=["interpreter", "llvm"])
def backend(request):
    return request.param
