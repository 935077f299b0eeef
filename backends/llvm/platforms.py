"""Where native code can run. The rest of this back end assumes such a place, from its import on."""

import platform
import sys
import sysconfig

from graphc.errors import UnsupportedError

_ARCHITECTURES = "x86_64", "amd64", "aarch64", "arm64"


def check_platform() -> None:
    if obstacle := _obstacle():
        raise UnsupportedError(
            f"the llvm back end cannot run on {obstacle}."
            ' The interpreter can: pass backend="interpreter", or --backend interpreter to a command'
        )


def _obstacle() -> str | None:
    if sys.implementation.name != "cpython":
        return f"{sys.implementation.name}: its code reads CPython's objects"
    # The build decides, not sys._is_gil_enabled(): with the GIL switched on, objects keep their other layout.
    if sysconfig.get_config_var("Py_GIL_DISABLED"):
        return "a free-threaded build of Python: its code relies on the GIL, and on the default build's object layout"
    if sys.platform in ("win32", "cygwin", "msys"):
        return "Windows (WSL will do): its code needs POSIX threads and clocks, and the Unix calling convention"
    if sys.maxsize < 2**32:
        return "a 32-bit Python: its code uses 64-bit pointers"
    if (machine := platform.machine()).lower() not in _ARCHITECTURES:
        return f"{machine or 'an unknown architecture'}: it writes code for x86-64 and AArch64 only"
    return None
