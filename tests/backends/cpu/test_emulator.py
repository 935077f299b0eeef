"""Every machine's schedules give the interpreter's values without a stray access, and planted faults are caught."""

import numpy as np
import pytest
from random_schedules import MACHINES, RandomScheduler

import graphc
from graphc import ops, testing
from graphc.backends.cpu.emitters.kernel import KernelBuilder
from graphc.backends.cpu.emulator import Emulator, emulate
from graphc.backends.cpu.program import Program
from graphc.backends.loops.index import Index, Var
from graphc.backends.loops.interpreter import ExecutionError
from graphc.backends.memory.regions import Buffer, Region, Space
from graphc.backends.memory.steps import Branch, Repeat
from graphc.errors import BoundsError, UnsupportedError, VerifyError
from graphc.ir import BOOL, INT32, INT64, Graph, TensorType, evaluate_graph
from graphc.rewrite import EXACT, ROUNDING

every_machine = pytest.mark.parametrize("machine", MACHINES.values(), ids=MACHINES)


@pytest.mark.parametrize("seed", range(45))
def test_random_graph(seed):
    graph, level = testing.random_graph(seed, size=4), seed // 3 % 3
    emulator = emulate(graphc.optimize(graph, level), list(MACHINES.values())[seed % 3])
    inputs = testing.random_inputs(graph, seed, edges=seed % 2 == 1, awkward=True)
    testing.assert_equivalent(graph, emulator, inputs, numerics=ROUNDING if level == 2 else EXACT)


@pytest.mark.parametrize("seed", range(30))
def test_random_schedules_stay_in_bounds(seed):
    graph, machine = testing.random_graph(seed, size=4), list(MACHINES.values())[seed % 3]
    emulator = emulate(graphc.optimize(graph), machine, RandomScheduler(seed, machine))
    testing.assert_equivalent(graph, emulator, testing.random_inputs(graph, seed), numerics=ROUNDING)


def check(build, shapes, machine, constant=(), atol=0):
    """Small integers make every sum exact."""
    rng = np.random.default_rng(0)
    arrays = [rng.integers(-3, 4, shape).astype("float32") for shape in shapes]
    nodes = [ops.const(a) if i in constant else ops.input(type=TensorType.of(a)) for i, a in enumerate(arrays)]
    graph = Graph([node for node in nodes if node.op is ops.input], build(*nodes))
    feeds = [array for i, array in enumerate(arrays) if i not in constant]
    results = emulate(graphc.optimize(graph, 2), machine)(*feeds)
    for result, expected in zip(results, evaluate_graph(graph, feeds), strict=True):
        np.testing.assert_allclose(result, expected, rtol=0, atol=atol, strict=True)


@every_machine
@pytest.mark.parametrize(
    ("left", "right", "constant"),
    [((13, 7), (7, 37), ()), ((1, 33), (33, 70), (1,)), ((2, 17, 5), (5, 3), (0,)), ((15, 12), (12, 83), (1,))],
)
def test_matmul(left, right, constant, machine):
    check(lambda a, b, bias: [ops.relu(a @ b + bias)], [left, right, right[-1:]], machine, constant)


def test_a_matmul_that_threads_share():
    check(lambda a, b: [a @ b], [(50, 64), (64, 112)], MACHINES["avx512"], constant=(1,))


@every_machine
@pytest.mark.parametrize(("groups", "inputs", "outputs", "stride"), [(1, 3, 20, 1), (2, 3, 5, 2), (19, 1, 1, 1)])
def test_convolution_and_its_gradients(groups, inputs, outputs, stride, machine):
    def build(x, weight):
        y = ops.conv(ops.abs(x), weight, groups=groups, strides=stride, padding=1)
        return [ops.relu(y), *ops.backpropagate([y], [ops.sign(y)], [x, weight])]

    check(build, [(1, groups * inputs, 4, 5), (groups * outputs, inputs, 3, 3)], machine)


@every_machine
@pytest.mark.parametrize("tile", [2, 4])
def test_winograd(tile, machine):
    def build(x, weight):
        return [ops.relu(ops.conv_winograd(ops.abs(x), weight, padding=1, tile=tile))]

    check(build, [(1, 5, 7, 6), (19, 5, 3, 3)], machine, constant=(1,), atol=1e-3)


def test_it_is_a_back_end():
    double = graphc.trace(lambda x: x * 2, backend="emulator")
    np.testing.assert_array_equal(double(np.arange(5.0)), np.arange(5.0) * 2)


@pytest.mark.parametrize("failure", ["", "singular"])
def test_a_failed_check_raises_as_native_code_does(failure):
    x = ops.input(type=TensorType(INT32, (3,)))
    graph, errors = Graph([x], [ops.check_index(x, size=4, failure=failure)]), []
    for executable in emulate(graph), graphc.compile(graph, 0):
        with pytest.raises(np.linalg.LinAlgError if failure else BoundsError) as caught:
            executable(np.array([1, -7, 9], INT32))
        errors.append((caught.type, str(caught.value)))
    assert errors[0] == errors[1]


# Programs written by hand, from one input of four words to one output of four.

WORDS = TensorType(INT64, (4,))
INPUT, OUTPUT = (Buffer(Space.ARGUMENT, WORDS.nbytes, number) for number in range(2))
A, B = (Buffer(Space.ARENA, WORDS.nbytes) for _ in range(2))


def copy(source, target, count=4):
    kernel = KernelBuilder([target])
    kernel.builder.store(kernel.pointer(target), kernel.builder.load(kernel.pointer(source), INT64, count))
    return kernel.launch()


def run(steps, a=64, b=96):
    x = ops.input(type=WORDS)
    return Emulator(Graph([x], [x]), Program(steps, [], {A: a, B: b}, 256, MACHINES["avx2"]))(np.arange(1, 5))[
        0
    ].tolist()


def test_a_place_may_be_handed_on():
    assert run([copy(INPUT, A), copy(A, OUTPUT), copy(OUTPUT, B), copy(B, OUTPUT)], b=64) == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("steps", "b", "message"),
    [
        ([(INPUT, A), (INPUT, B), (A, B, 5)], 96, "bytes 0..40 of the arena's buffer at 64 are out of its bounds"),
        ([(INPUT, A), (INPUT, B, 3), (B, OUTPUT)], 64, "unwritten memory in bytes 0..32 of the arena's buffer at 64"),
        ([(INPUT, A), (INPUT, B), (A, OUTPUT)], 88, "unwritten memory in bytes 0..32 of the arena's buffer at 64"),
        ([(INPUT, A), (A, B), (B, OUTPUT)], 64, "unwritten memory"),
        ([(INPUT, B)], 240, "bytes 240..272 of the arena are out of its bounds"),
        ([(INPUT, OUTPUT, 3)], 96, "byte 24 of output 0 was never written"),
        ([(INPUT, A), (A, INPUT)], 96, "input 0 is read-only"),
    ],
    ids=["neighbour", "earlier tenant", "live overlap", "overlap in a kernel", "past the arena", "output", "input"],
)
def test_planted_fault(steps, b, message):
    with pytest.raises(ExecutionError, match=message):
        run([copy(*step) for step in steps], b=b)


def test_a_flag_is_read_from_its_own_buffer():
    def steps():
        return [copy(INPUT, A), copy(INPUT, B), Branch(Region(A, BOOL, (), ()), [copy(INPUT, OUTPUT)], [])]

    assert run(steps()) == [1, 2, 3, 4]
    with pytest.raises(ExecutionError, match=r"^run, .*`if .*unwritten memory"):
        run(steps(), b=64)


def test_a_sliding_buffer_reaches_only_its_own_row():
    def steps(count):
        counter = Var(2)
        row = Buffer(Space.SLIDING, 16, parent=OUTPUT, start=Index.of(counter) * 16)
        return [Repeat(counter, [copy(INPUT, row, count)])]

    assert run(steps(2)) == [1, 2, 1, 2]
    with pytest.raises(ExecutionError, match=r"bytes 0..24 of output 0 are out of its bounds, 0..16"):
        run(steps(3))


def test_a_dependence_between_tasks_shows():
    def steps(cycles):
        kernel = KernelBuilder([OUTPUT])
        builder, output = kernel.builder, kernel.pointer(OUTPUT)
        with builder.loop(*kernel.divide(3)) as task:
            place = builder.offset(output, task, INT64)
            builder.store(builder.offset(place, 1, INT64), builder.load(place, INT64) * 2)
        return [copy(INPUT, OUTPUT, 1), kernel.launch(cycles)]

    assert run(steps(cycles=1000)) == [1, 2, 4, 8]
    with pytest.raises(ExecutionError, match=r"unwritten memory in bytes 16..24 of output 0"):
        run(steps(cycles=1e6))


def test_the_program_is_verified():
    kernel = KernelBuilder([OUTPUT])
    kernel.builder.store(kernel.pointer(OUTPUT), kernel.builder.const(0), count=4)
    with pytest.raises(VerifyError):
        run([kernel.launch()])


def test_calls_of_c_are_refused():
    kernel = KernelBuilder([OUTPUT])
    kernel.builder.call("MPI_Bcast", kernel.pointer(OUTPUT))
    with pytest.raises(UnsupportedError, match=r"collectives.*MPI_Bcast"):
        run([kernel.launch()])
