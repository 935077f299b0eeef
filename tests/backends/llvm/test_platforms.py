"""Where native code cannot run, it is refused with the cause, and all else works."""

import os
import subprocess
import sys

import pytest

# Other packages load first, since they would look for their own builds for the pretended platform.
PRELUDE = """
import ctypes, mmap, os, platform, signal, sys, sysconfig, time
import ml_dtypes, networkx, numpy as np, numpy.testing, onnx, platformdirs, pygraphviz, pytest, rich.console
import safetensors.numpy, typer.testing
sysconfig.get_config_vars()
"""

WINDOWS = """
sys.platform = "win32"
platform.system, platform.machine = lambda: "Windows", lambda: "AMD64"
for module, names in {
    os: "geteuid getuid getegid getgid fork register_at_fork sched_getaffinity sysconf uname chown fchown fchmod"
    " fdatasync pread statvfs O_CLOEXEC O_DIRECTORY O_NOFOLLOW O_NONBLOCK",
    time: "CLOCK_MONOTONIC clock_gettime clock_gettime_ns",
    mmap: "MADV_HUGEPAGE MAP_PRIVATE MAP_ANONYMOUS PROT_READ PROT_WRITE PROT_EXEC",
    signal: "SIGKILL SIGALRM alarm setitimer",
}.items():
    for name in names.split():
        vars(module).pop(name, None)
sys.modules.update(dict.fromkeys(["fcntl", "resource", "pwd", "grp", "termios"]))
load = ctypes.CDLL.__init__
ctypes.CDLL.__init__ = lambda self, name, *args, **kwargs: load(self, os.fspath(name), *args, **kwargs)
"""

PLATFORMS = {
    "Windows": WINDOWS,
    "a free-threaded build": "sysconfig.get_config_vars()['Py_GIL_DISABLED'] = 1",
    "pypy": "sys.implementation.name = 'pypy'",
    "a 32-bit Python": "sys.maxsize = 2**31 - 1",
    "riscv64": "platform.machine = lambda: 'riscv64'",
}

PROGRAM = """
import graphc, graphc.cli
from graphc.errors import UnsupportedError

for name in graphc.__all__:
    getattr(graphc, name)

def doubled(x):
    return np.sum(x * 2, axis=0)

x, cause = np.ones((2, 3), np.float32), f"the llvm back end cannot run on {sys.argv[1]}"
function = graphc.trace(doubled, backend="interpreter")
assert function(x).tolist() == [4, 4, 4]
assert graphc.grad(lambda x: (x * x).sum())(graphc.tensor([3.0])).item() == 6
for path in ("m.gir", "m.onnx"):
    graphc.save(function.graph(x), path)
    assert graphc.compile(graphc.load(path), backend="interpreter")(x).tolist() == [4, 4, 4]

for native in (
    lambda: graphc.trace(doubled)(x),
    lambda: graphc.compile("m.gir"),
    lambda: graphc.compile("m.onnx"),
    lambda: graphc.build("m.gir", "net"),
):
    with pytest.raises(UnsupportedError, match=f'{cause}.*backend="interpreter"'):
        native()

open("model.py", "w").write("def f(x): return x * 2")
for line in (
    "opt m.gir -o o.gir",
    "opt model.py:f -i float32[2] -o f.gir",
    "run model.py:f -i float32[2] --backend interpreter",
    *(f"{command} m.gir --backend interpreter" for command in ("run", "check", "dump", "view -o m.html")),
):
    result = typer.testing.CliRunner().invoke(graphc.cli.app, line.split())
    assert result.exit_code == 0, (line, result.output, result.exception)
assert "llvmlite" not in sys.modules

sys.argv = ["graphc", "run", "m.gir"]
graphc.cli.main()
"""


@pytest.mark.parametrize("name", PLATFORMS)
def test_native_code_is_refused_and_the_rest_works(tmp_path, name):
    command = [sys.executable, "-c", f"{PRELUDE}\n{PLATFORMS[name]}\n{PROGRAM}", name]
    environment = os.environ | {"GRAPHC_CACHE_DIR": str(tmp_path / "cache")}
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert result.returncode != 0 and "Traceback" not in result.stderr, result.stderr
    assert f"the llvm back end cannot run on {name}" in result.stderr
