"""Chooses the storage format of images.

Formats flow through type inference: an op on an nhwc operand gives nhwc. So the pass only has to place a reformat
where an image enters a region that wants one. The graph's outputs get their formats back at the end.
"""

from graphc import ops
from graphc.analysis import prologue_nodes
from graphc.errors import PassError
from graphc.ir import Format, Graph, Kind, Node, TensorType
from graphc.rewrite import EXACT, explain, fire, graph_pass, rebuild

_IMAGE_RANKS = 3, 4


@graph_pass(numerics=EXACT)
def layout(graph: Graph, *, format: str = "nhwc") -> Graph:
    """Runs convolution and pooling, and all between them, with channels last."""
    if format not in ("nhwc", "nchw"):
        raise PassError(f"layout takes format=nhwc or format=nchw, not {format!r}")
    # Reformats that the graph came with are placed anew, except those that give an output its format.
    outputs = set(graph.outputs)
    plain = rebuild(graph, lambda node, original: node if original in outputs else _without_reformat(node))
    return _reformat_sources(plain, _wanted(plain)) if format == "nhwc" else rebuild(plain, _without_idle_reformat)


def _without_reformat(node: Node) -> Node:
    return node.operands[0] if node.op is ops.reformat and fire("drop_reformat", node, node.operands[0]) else node


def _without_idle_reformat(node: Node, original: Node) -> Node:
    return _without_reformat(node) if node.op is ops.reformat and node.operands[0].format is node.format else node


def _is_image(node: Node) -> bool:
    return isinstance(node.type, TensorType) and node.ndim in _IMAGE_RANKS


def _hands_on_format(node: Node, operand: Node) -> bool:
    """Whether `node` is nhwc if `operand` is, and reads all of it in step."""
    if not (_is_image(node) and _is_image(operand) and node.ndim == operand.ndim) or node.op is ops.reformat:
        return False
    if node.op.kind is Kind.ELEMENTWISE:
        return operand.shape == node.shape
    return node.op in (ops.slice, ops.pad, ops.concat, ops.update_slice)


def _wanted(graph: Graph) -> set[Node]:
    """The images that should be nhwc: what convolution and pooling read, and whatever is mixed with their results."""
    wanted: set[Node] = set()
    for node in graph.nodes:
        images = [operand for operand, _ in zip(node.operands, node.op.prefers)]
        if images and not _is_image(images[0]):
            explain("layout", node, f"there is no channels-last format for images of rank {images[0].ndim}")
        elif images:
            wanted.update(images, [node] * (node.op is not ops.conv_weight_grad))
        elif any(operand in wanted and _hands_on_format(node, operand) for operand in node.operands):
            wanted.add(node)
    for node in reversed(graph.nodes):
        if node in wanted:
            wanted.update(operand for operand in node.operands if _hands_on_format(node, operand))
    return wanted


def _reformat_sources(graph: Graph, wanted: set[Node]) -> Graph:
    prologue = prologue_nodes(graph)
    converted: dict[Node, Node] = {}

    def channels_last(node: Node) -> Node:
        if node.format is not Format.NHWC and node not in converted:
            result = ops.in_format(node, Format.NHWC)
            converted[node] = result if fire("to_nhwc", node, result) else node
        return converted.get(node, node)

    def read(original: Node, position: int, operand: Node) -> Node:
        if position < len(original.op.prefers) and _is_image(operand):
            return channels_last(operand)
        source = original.operands[position]
        in_step = original in wanted and _hands_on_format(original, source)
        # A copy that exists already costs nothing, and neither does one that is made before the first call.
        return channels_last(operand) if in_step and (operand in converted or source in prologue) else operand

    def visit(node: Node, original: Node) -> Node:
        node = node.with_operands([read(original, position, operand) for position, operand in enumerate(node.operands)])
        # Arithmetic on an image that came from outside is converted after it is done, in the same sweep.
        stored = original in wanted and graph.uses[original] > 1 and node.op.kind not in (Kind.VIEW, Kind.SOURCE)
        return channels_last(node) if stored else _without_idle_reformat(node, original)

    return rebuild(graph, visit)
