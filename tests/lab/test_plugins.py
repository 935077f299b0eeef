import os
import subprocess
import sys

import pytest

import graphc
from graphc import ops
from graphc.errors import GraphcError, PassError
from graphc.rewrite import EXACT, load_plugin, resolve_pipeline, rule, uses

PLUGIN = '''
import numpy as np
from graphc import ops
from graphc.execution import Executable
from graphc.ir import evaluate_graph
from graphc.rewrite import EXACT, graph_pass, register_backend, rule

@ops.composite()
def cube(x):
    return x * x * x

@rule(cube, numerics=EXACT)
def open_cube(node):
    """A cube is two products."""
    return cube.expand(*node.operands)

@graph_pass(numerics=EXACT)
def scaled(graph, *, by=1.0):
    """Scales the results."""
    return graph.with_outputs(node * by for node in graph.outputs)

class Negating(Executable):
    def __call__(self, *inputs):
        return [-value for value in evaluate_graph(self.graph, inputs)]

register_backend("negating", Negating)
'''
RUN = "run m.gir -i 2 --passes open_cube,scaled{by=0.5} --backend negating"


def command(folder, arguments):
    """In a process of its own, since what a plug-in registers stays."""
    (folder / "m.gir").write_text("graph f(%x: float32[]) { %y = cube(%x) return %y }")
    done = subprocess.run(
        [sys.executable, "-c", "from graphc.cli import main; main()", *arguments.split()],
        cwd=folder,
        env={**os.environ, "PYTHONPATH": str(folder / "site")},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_a_file_brings_an_op_a_rule_a_pass_and_a_back_end(tmp_path):
    (tmp_path / "mine.py").write_text(PLUGIN)
    assert command(tmp_path, f"{RUN} --plugin mine.py --plugin ./mine.py").split()[-1] == "-4."


def test_an_installed_package_does_so_unasked(tmp_path):
    (metadata := tmp_path / "site" / "mine-1.0.dist-info").mkdir(parents=True)
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: mine\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text("[graphc.plugins]\nmine = mine\n")
    (tmp_path / "site" / "mine.py").write_text(PLUGIN)
    assert command(tmp_path, RUN).split()[-1] == "-4."
    listed = command(tmp_path, "passes")
    assert "A cube is two products." in listed and "scaled{by=1.0}" in listed


def test_a_broken_plugin_is_named_with_its_line(tmp_path):
    (tmp_path / "broken_plugin.py").write_text("\nmissing + 1\n")
    with pytest.raises(GraphcError, match=r"(?s)broken_plugin.py: NameError.*broken_plugin.py:2"):
        load_plugin(tmp_path / "broken_plugin.py")
    with pytest.raises(GraphcError, match="no such Python file"):
        load_plugin(tmp_path / "absent.py")


def test_a_plugin_hides_no_module_of_its_name(tmp_path):
    (tmp_path / "colorsys.py").write_text("mine = True")
    assert load_plugin(tmp_path / "colorsys.py").mine
    import colorsys

    assert hasattr(colorsys, "rgb_to_hsv")


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("fold,cse,fold,dce{before=fold}", "dce fold cse fold"),
        ("fold,cse,fold,cse,dce{after=fold}", "fold cse fold dce cse"),
        ("fold,cse,fold,-fold,square", "cse square"),
    ],
)
def test_a_pipeline_can_be_edited(text, names):
    assert [step.name for step in resolve_pipeline(passes=text)] == names.split()


def test_one_rule_can_be_left_out():
    graph = graphc.parse("graph f(%x: int8[2]) { %a = neg(%x) %b = neg(%a) %c = identity(%b) return %c }")
    assert [node.op for node in graphc.optimize(graph, passes="O1,-cancel_negations").nodes] == [ops.neg, ops.neg]


@pytest.mark.parametrize("text", ["cse{before=fold}", "fold,cse{before=fold,after=fold}", "O2{x=1}", "O2,-fusee"])
def test_a_bad_edit_is_refused(text):
    with pytest.raises(PassError):
        resolve_pipeline(passes=text)


def test_misuse_of_the_rule_api_is_explained():
    with pytest.raises(PassError, match="not on 'add'"):
        rule("add", numerics=EXACT)
    with pytest.raises(PassError, match="EXACT, ROUNDING"):
        rule(ops.add, numerics="exact")
    with pytest.raises(GraphcError, match="only while a pass applies rules"):
        uses(ops.const(1))
