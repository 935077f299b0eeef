"""What some tests need beyond the installed packages. Where it is absent, they skip with the way to get it."""

import os
import shutil
import sysconfig

import pytest

INSTALLS = {
    "aarch64-linux-gnu-gcc": "sudo apt-get install gcc-aarch64-linux-gnu libc6-dev-arm64-cross",
    "c++": "sudo apt-get install g++",
    "cc": "sudo apt-get install gcc libc6-dev",
    "chromium": "sudo apt-get install chromium fonts-dejavu-core",
    "mpiexec": "pip install '.[mpich]'",
    "nm": "sudo apt-get install binutils",
    "qemu-aarch64": "sudo apt-get install qemu-user",
}
_OTHER_NAMES = {"chromium": ["chromium-browser", "google-chrome"]}


def program(name):
    """Its path. A wheel's copy comes first: it lies beside the interpreter, which need not be on the PATH."""
    __tracebackhide__ = True
    install, folders = INSTALLS[name], os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
    for candidate in (name, *_OTHER_NAMES.get(name, [])):
        if path := shutil.which(candidate, path=folders):
            return path
    pytest.skip(f"needs {name}: {install}")


def model(repository, *files):
    """Brings the files of a pretrained model into the hub's cache, where the examples find them."""
    __tracebackhide__ = True
    from huggingface_hub import hf_hub_download

    for file in files:
        try:
            hf_hub_download(repository, file)
        except OSError as error:
            pytest.skip(f"needs a download ({type(error).__name__}): hf download {repository} {' '.join(files)}")
