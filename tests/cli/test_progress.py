import io
import sys
import threading

import numpy as np
import pytest

import graphc
from graphc.execution import phases


class Stream(io.StringIO):
    def __init__(self, is_terminal):
        super().__init__()
        self.isatty, self.shown = lambda: is_terminal, threading.Event()

    def write(self, text):
        if "compiling double: optimize" in text:
            self.shown.set()
        return super().write(text)


@pytest.mark.parametrize("is_terminal", [True, False])
def test_a_long_compile_shows_its_phase_on_a_terminal_alone(is_terminal, monkeypatch, capsys):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", stream := Stream(is_terminal))
    monkeypatch.setattr(phases, "_QUIET_SECONDS", 0)

    def slow_pass(graph):
        stream.shown.wait(60 if is_terminal else 0.1)
        return graph

    @graphc.trace(passes=[slow_pass])
    def double(x):
        return 2 * x

    assert double(np.ones(1)) == 2
    assert (stream.shown.is_set(), bool(stream.getvalue())) == (is_terminal, is_terminal)
    assert capsys.readouterr().out == ""
