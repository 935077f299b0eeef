import dataclasses
import html
import json
import re

import needs
import numpy as np
import pygraphviz
import pytest
from playwright.sync_api import sync_playwright

import graphc
from graphc import Graph, lab, ops, testing
from graphc.backends.cpu.lowering import lower
from graphc.backends.cpu.schedules import TileSchedule
from graphc.backends.cpu.schedules.stored import StoredSchedules, as_data
from graphc.errors import GraphcError, Origin
from graphc.execution.schedules import Schedules, with_schedules
from graphc.ir import FLOAT32, TensorType, building_at
from graphc.target import current_target

MARKUP = '</script><img src=x onerror="document.title=1">"\\N&amp;$style'


@pytest.fixture(scope="module")
def tab():
    """One page for all the tests, offline. With it comes a list of its errors, and of its requests for other files."""
    chromium, problems = needs.program("chromium"), []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"])
        page = browser.new_context(offline=True).new_page()
        page.on("pageerror", lambda error: problems.append(error))
        page.on("console", lambda message: problems.append(message.text))
        page.on("request", lambda request: request.url.endswith("/graph.html") or problems.append(request.url))
        yield page, problems


@pytest.fixture
def show(tab, tmp_path):
    page, problems = tab
    problems.clear()

    def opened(view):
        view.save(tmp_path / "graph.html")
        page.set_viewport_size({"width": 1200, "height": 700})
        page.goto((tmp_path / "graph.html").as_uri())
        return page

    yield opened
    assert problems == []


def traced(function, *shapes, dtype=np.float32):
    return graphc.trace(function).graph(*(np.ones(shape, dtype) for shape in shapes))


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def click(page, title):
    """Gives the panel's text."""
    page.locator(".box", has=page.get_by_text(title, exact=True)).first.click()
    return page.inner_text("#details")


def titles(page, selector):
    return page.locator(f"{selector} text:not(.type)").all_text_contents()


def places(page, selector):
    """On the screen: left, top, right and bottom."""
    script = "all => all.map(x => x.getBoundingClientRect()).map(x => [x.left, x.top, x.right, x.bottom])"
    return np.array(page.eval_on_selector_all(selector, script))


def are_in_sight(page, selector):
    (canvas,), found = places(page, "#canvas"), places(page, selector)
    return bool((found[:, :2] >= canvas[:2]).all() and (found[:, 2:] <= canvas[2:]).all())


def settle(page):
    page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")


def content(view):
    """What the page's script is given."""
    return json.loads(re.search(r'application/json">(.*?)</script>', view.html)[1])


def changes_of(graph, passes):
    return content(lab.view(graph, backend="interpreter", passes=passes))["steps"][-1]["changes"]


def kernels_of(view):
    """For each: its ops, and its purpose."""
    data = content(view)
    boxes = data["steps"][-1]["boxes"]
    return [(" ".join(boxes[at]["title"] for at in kernel["boxes"]), kernel["purpose"]) for kernel in data["kernels"]]


def spelled(x):
    shifted = x - x.max(axis=-1, keepdims=True)
    powers = np.exp(shifted)
    return powers / powers.sum(axis=-1, keepdims=True)


def recurrence(state, xs):
    def step(state, x):
        scaled = state * 1.0
        return np.tanh(scaled + x), ()

    return graphc.scan(step, state, xs)[0]


def branching(x):
    if x.sum() > 0:
        return np.cumsum(x)
    return np.sort(x)


def layer(name="image"):
    image = ops.input(type=TensorType(FLOAT32, (1, 4, 6, 6)), name=name)
    with building_at(Origin(name=name)):
        return Graph([image], [ops.relu(ops.conv(image, ops.const(np.ones((4, 4, 1, 1), np.float32))) * 1)])


def test_steps_mark_what_changed(show):
    page = show(lab.view(layer()))
    assert page.locator("nav button").all_text_contents() == ["as written", "algebra", "decompose", "layout", "fuse"]
    assert page.locator(".frame").count() == 1
    page.keyboard.press("ArrowLeft")
    assert page.locator(".frame").count() == 0
    assert page.locator(".box.added text:not(.type)").all_text_contents() == ["reformat", "reformat"]
    assert "float32[1,4,6,6]{nhwc}" in page.locator(".box.nhwc .type").all_text_contents()
    page.get_by_role("button", name="algebra").click()
    assert "drop_one 1" in page.inner_text("#details") and "= mul(" in page.inner_text("#details")


def test_a_click_shows_the_source_line_and_the_kernel(show):
    def model(x):
        return np.tanh(x * 2)

    page = show(lab.view(graphc.trace(model).graph(np.ones(8, np.float32))))
    page.locator(".box", has_text="tanh").click()
    details = page.inner_text("#details")
    assert "in model:  return np.tanh(x * 2)" in details and "def kernel" in details


def test_a_composite_opens_and_its_pieces_keep_their_lines(show):
    page = show(lab.view(traced(spelled, (4, 64)), backend="interpreter"))
    assert "powers = np.exp(shifted)" in click(page, "exp")
    page.get_by_role("button", name="recognize").click()
    page.locator(".box.composite").dblclick()
    assert titles(page, ".box.op") == ["max", "sub", "exp", "sum", "div(1.0, ·)", "mul"]
    assert "shifted = x - x.max" in click(page, "sub")
    press(page, "Escape", "Escape")
    assert titles(page, ".box.selected") == ["softmax"]


def test_the_bodies_of_loops_and_branches_are_drawn(show):
    page = show(lab.view(traced(recurrence, 8, (50, 8))))
    (frame,), (tanh,) = places(page, ".frame.body"), places(page, ".box:has(text:text-is('tanh'))")
    assert (frame[:2] < tanh[:2]).all() and (tanh[2:] < frame[2:]).all()
    details = click(page, "tanh")
    assert "return np.tanh(scaled + x)" in details and "rows [l0:8" in details
    page.get_by_role("button", name="algebra").click()
    assert titles(page, ".box.altered") == ["add"] and not titles(page, ".box.added")
    page = show(lab.view(traced(branching, 8), backend="interpreter"))
    assert titles(page, ".box.heading") == ["cond: then", "cond: otherwise"]
    details = click(page, "cond: then")
    assert "return np.cumsum(x)" in details and "return np.sort(x)" in details


def test_the_keys(show):
    page = show(lab.view(layer(), backend="interpreter"))
    (start,) = places(page, ".box.input")
    press(page, "ArrowDown", "Shift+ArrowRight")
    assert places(page, ".box.input")[0] == pytest.approx(start - 80, abs=0.1)
    press(page, "+")
    assert np.ptp(places(page, ".box.input")[0][::2]) > 1.2 * np.ptp(start[::2])
    press(page, "f")
    assert places(page, ".box.input")[0] == pytest.approx(start, abs=0.1)
    press(page, "ArrowLeft", "n")
    first = page.inner_text("#details")
    assert titles(page, ".box.selected.added") == ["reformat"]
    press(page, "n")
    assert page.inner_text("#details") != first
    press(page, "p")
    assert page.inner_text("#details") == first
    press(page, "Escape")
    assert not titles(page, ".box.selected")
    press(page, "/", *"conv", "Escape", "ArrowRight", "/", *"max", "Enter")
    assert page.input_value("#search") == "max" and page.inner_text("[aria-current=true]") == "fuse"
    assert titles(page, ".box.selected") == ["maximum(·, 0.0)"]
    press(page, "Escape")
    page.click("#search")
    press(page, *"conv")
    assert page.input_value("#search") == "conv"


def test_the_panel_starts_at_its_top_for_each_node(show):
    page = show(lab.view(traced(spelled, (4, 64))))
    click(page, "exp")
    assert page.eval_on_selector("#details", "panel => { panel.scrollTop = 200; return panel.scrollTop }") == 200
    click(page, "sum")
    assert page.eval_on_selector("#details", "panel => panel.scrollTop") == 0


def test_a_deep_model_fits_any_window(show):
    def transformer(x, w):
        for _ in range(6):
            normal = ops.layer_norm(x, axes=(1,))
            x = x + ops.attention(normal @ w, normal, normal, scale=0.25)
            x = x + ops.gelu(ops.layer_norm(x, axes=(1,)) @ w) @ w
        return x

    inputs = [ops.input(type=TensorType(FLOAT32, (8, 8)), name=name) for name in "xw"]
    page = show(lab.view(Graph(inputs, [transformer(*inputs)]), backend="interpreter", passes="decompose,fuse"))
    press(page, "/", *"softmax", "Escape", "f")
    assert titles(page, ".box.match").count("exp") == 6 and "erf" not in titles(page, ".box.match")
    (whole,), matches = places(page, "#world"), places(page, ".box.match")
    assert (whole[2:] - whole[:2] > 400).all() and (matches[:, 2:] - matches[:, :2] > 5).all()
    page.set_viewport_size({"width": 375, "height": 667})
    settle(page)
    assert are_in_sight(page, ".box") and are_in_sight(page, "#fit")
    assert page.evaluate("document.documentElement.scrollWidth") == 375 and places(page, "#canvas")[0, 2] == 375
    press(page, "Enter")
    page.set_viewport_size({"width": 1600, "height": 400})
    settle(page)
    assert are_in_sight(page, ".box.selected")
    page.get_by_role("button", name="as written").click()
    assert [title[:9] for title in titles(page, ".box.match")] == ["attention"] * 6


def test_the_counts_say_what_a_pass_did():
    graph = traced(lambda x: np.exp(x * 1.0) ** 2, 8)
    assert changes_of(graph, "algebra")[:3] == ["1 op added", "2 ops removed", "1 op altered"]
    assert changes_of(graph, "fuse") == ["3 ops fused into 1 group"]
    assert changes_of(traced(lambda x: np.sin(x + 2) + 2, 8), "cse") == ["1 constant removed"]
    assert changes_of(traced(lambda x: np.sin(x) + np.sin(x), 8), "cse") == ["1 op removed", "1 op altered"]
    assert changes_of(traced(recurrence, 8, (50, 8)), "algebra") == [
        "1 op removed",
        "1 op altered",
        "1 constant removed",
    ]


@pytest.mark.parametrize("seed", range(8))
def test_the_counts_add_up(seed):
    steps = content(lab.view(testing.random_graph(seed, open_sizes=seed > 5), backend="interpreter"))["steps"]
    sizes = [sum(box["role"] == "op" for box in step["boxes"]) for step in steps]
    for step, growth in zip(steps[1:], np.diff(sizes)):
        counts = re.findall(r"(\d+) ops? (added|copied|removed)", " ".join(step["changes"]))
        assert sum(-int(count) if what == "removed" else int(count) for count, what in counts) == growth
        assert step["name"] != "fuse" or all(what == "copied" for _, what in counts)


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (np.int32(99999), "99999"),
        (np.uint64(2**64 - 1), "18446744073709551615"),
        (np.float32(0.1), "0.1"),
        (np.float64(1 + 2**-52), "1.0000000000000002"),
        (np.float32(-0.0), "-0.0"),
        (np.complex64(1 - 2j), "1.0-2.0j"),
        (np.True_, "true"),
    ],
)
def test_constants_are_exact(value, text):
    x = ops.input(type=TensorType(value.dtype, (2,)))
    assert f"equal(·, {text})" in lab.view(Graph([x], [ops.equal(x, ops.const(value))]), 0, "interpreter").dot


def test_the_kernels_are_those_that_run():
    graph = traced(lambda x, w: (x @ w).reshape(4, 8) @ x, (8, 8), (8, 4))
    kernels = kernels_of(lab.view(graph))
    assert [ops for ops, purpose in kernels if not purpose] == ["matmul", "matmul"]
    assert "reshape" not in dict(kernels)
    listing = lab.listing(graph, lab.Stage.LOOPS)
    assert all(f"# schedule: {kernel['schedule']}" in listing for kernel in content(lab.view(graph))["kernels"])


def test_kernels_stay_with_their_nodes_when_the_back_end_rewrites_the_graph():
    table, rows = ops.input(type=TensorType(FLOAT32, (9, 4))), ops.input(type=TensorType(np.dtype("int64"), (3,)))
    kernels = kernels_of(lab.view(Graph([table, rows], [ops.exp(ops.softmax(ops.gather(table, rows, axis=0)))]), 0))
    assert kernels[:2] == [("gather", "a check"), ("gather", "a copy")] and kernels[-1] == ("exp", "")
    assert {ops for ops, _ in kernels[2:-1]} == {"softmax"}


def test_a_file_of_schedules_is_followed():
    graph, target = traced(np.matmul, (24, 24), (24, 24)), current_target()
    lower(graphc.optimize(graph), target, asked := StoredSchedules({}, target))
    ((name, chosen),) = ((name, x) for name, (_, x) in asked.asked.items() if isinstance(x, TileSchedule))
    stored = dataclasses.replace(chosen, rows=1)
    backend = with_schedules("llvm", Schedules(target.cpu, {name: as_data(stored)}))
    assert str(stored) != str(chosen)
    assert content(lab.view(graph))["kernels"][-1]["schedule"] == str(chosen)
    assert content(lab.view(graph, backend=backend))["kernels"][-1]["schedule"] == str(stored)


def test_a_large_system_shows_lapack():
    view = lab.view(traced(np.linalg.cholesky, (20, 20)))
    assert content(view)["steps"][1]["name"] == "preparation" and ("lapack", "") in kernels_of(view)


def test_dragging_pans_and_the_wheel_zooms(show):
    page = show(lab.view(layer(), backend="interpreter"))
    box = page.locator(".box.input rect")
    start = box.bounding_box()
    page.mouse.move(20, 100)
    page.mouse.down()
    page.mouse.move(80, 140)
    page.mouse.up()
    assert (box.bounding_box()["x"] - start["x"], box.bounding_box()["y"] - start["y"]) == pytest.approx((60, 40), 0.01)
    page.mouse.wheel(0, -400)
    page.locator("#world[transform*='scale(2.']").wait_for()
    page.click("#fit")
    assert box.bounding_box() == pytest.approx(start, abs=2)


def test_names_stay_text(show):
    view = lab.view(layer(MARKUP), backend="interpreter", title=MARKUP)
    page = show(view)
    page.locator(".box", has_text="conv").click()
    assert MARKUP in page.text_content("#details") and page.text_content("#title") == MARKUP
    assert page.locator("img").count() == 0
    notebook = view._repr_html_()
    assert notebook.count("<") == 2 and view.html in html.unescape(notebook)


def test_the_notebook_picture_draws(show):
    view = lab.view(layer(), backend="interpreter")
    page = show(view)
    page.goto("about:blank")
    page.set_content(view._repr_html_())
    page.frame_locator("iframe").locator(".box", has_text="conv").wait_for()


def test_two_thousand_nodes_can_be_searched(show):
    values = [x := ops.input(type=TensorType(FLOAT32, (8,)), name="x")]
    for _ in range(1000):
        values.append(ops.tanh(values[-1]))
    y = ops.erf(values[-1])
    for earlier in reversed(values):  # as in a training step, each value is read again far below
        y = y * earlier
    page = show(lab.view(Graph([x], [y]), backend="interpreter", passes="fuse"))
    assert page.locator(".box").count() > 2000
    page.keyboard.press("/")
    page.keyboard.type("erf\n")
    assert page.inner_text("#matches") == "1 of 1"
    found = page.locator(".box.selected").bounding_box()
    assert 0 < found["y"] < 700 and found["height"] > 25


def test_dot_is_read_by_graphviz(tmp_path):
    view = lab.view(layer('a"b\\'))
    view.save(tmp_path / "graph.dot")
    drawing = pygraphviz.AGraph(str(tmp_path / "graph.dot"))
    labels = [node.attr["label"] for node in drawing.nodes()]
    assert labels[0] == 'a"b\\\\\\nfloat32[1,4,6,6]' and "conv\\nfloat32[1,4,6,6]{nhwc}" in labels
    assert len(drawing.subgraphs()) == 1
    loop = pygraphviz.AGraph(lab.view(traced(recurrence, 8, (50, 8))).dot)
    assert [len(body.subgraphs()) for body in loop.subgraphs()] == [1]
    with pytest.raises(GraphcError, match=r"\.html or \.dot"):
        view.save(tmp_path / "graph.png")
