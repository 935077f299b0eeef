import numpy as np

import graphc
from graphc import lab
from graphc.rewrite import Log


def marked(text):
    """Each line's mark and op."""
    return [f"{line[0]} {line.split(' = ')[1].split('(')[0]}" for line in text.splitlines() if " = " in line]


def test_an_op_that_came_is_not_taken_for_one_that_went():
    graph = graphc.trace(lambda x: np.exp(x * 1.0) ** 2).graph(np.ones(4))
    graphc.optimize(graph, passes="algebra", log=(log := Log()))
    assert sorted(marked(lab.diff_of_passes(log))) == ["+ mul", "- constant", "- constant", "- mul", "- pow", "~ exp"]


def test_a_change_in_a_body_shows_alone():
    def recurrence(state, xs):
        return graphc.scan(lambda state, x: (np.sin(np.tanh(state * 1.0) + x), ()), state, xs)[0]

    graph = graphc.trace(recurrence).graph(np.ones(4), np.ones((50, 4)))
    optimized = graphc.optimize(graph, passes="algebra", log=(log := Log()))
    for text in (lab.diff(graph, optimized), lab.diff_of_passes(log)):
        assert marked(text) == ["  scan", "- constant", "- mul", "~ tanh"]
