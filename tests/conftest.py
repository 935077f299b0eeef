import functools
import os
import platform

import pytest
from hypothesis import HealthCheck, settings

import graphc

os.environ["GRAPHC_CACHE_DIR"] = ""  # no disk cache: each test compiles what it runs

settings.register_profile(
    "graphc", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("graphc")

CPUS = ["host", "haswell"] if platform.machine().lower() in ("x86_64", "amd64") else ["host"]


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail a test, or a module of tests, that would be skipped")


def _without_skip(report, config):
    if config.getoption("--no-skips") and report.skipped and not hasattr(report, "wasxfail"):
        report.outcome, report.longrepr = "failed", f"--no-skips forbids this. {report.longrepr[-1]}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item):
    return _without_skip((yield), item.config)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report(collector):
    return _without_skip((yield), collector.config)


@pytest.fixture(params=["interpreter", "llvm"])
def backend(request):
    return request.param


@pytest.fixture(params=["eager", "interpreter", "llvm"])
def mode(request):
    """A decorator that leaves a function eager, or traces it for one back end."""
    return (lambda f: f) if request.param == "eager" else functools.partial(graphc.trace, backend=request.param)


@pytest.fixture(autouse=True)
def seeded_and_without_autocast():
    graphc.random.seed(0)
    yield
    graphc.amp.enabled = False


@pytest.fixture(params=CPUS)
def cpu(request, monkeypatch):
    """Compiles for this machine and, on x86, for one that has AVX2 alone."""
    if request.param != "host":
        monkeypatch.setenv("GRAPHC_CPU", request.param)
    return request.param
