import html

import needs
import numpy as np
import pygraphviz
import pytest
from playwright.sync_api import sync_playwright

import graphc
from graphc import Graph, lab, ops
from graphc.errors import GraphcError, Origin
from graphc.ir import FLOAT32, TensorType, building_at

MARKUP = '</script><img src=x onerror="document.title=1">"\\N&amp;$style'


@pytest.fixture(scope="module")
def browser():
    chromium = needs.program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def show(browser, tmp_path):
    """Opens a view offline. It may raise no error and ask for nothing but its own file."""
    context, problems = browser.new_context(offline=True, viewport={"width": 1200, "height": 700}), []
    page = context.new_page()
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda message: problems.append(message.text))
    page.on("request", lambda request: request.url.endswith("/graph.html") or problems.append(request.url))

    def opened(view):
        view.save(tmp_path / "graph.html")
        page.goto((tmp_path / "graph.html").as_uri())
        return page

    yield opened
    context.close()
    assert problems == []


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
    with pytest.raises(GraphcError, match=r"\.html or \.dot"):
        view.save(tmp_path / "graph.png")
