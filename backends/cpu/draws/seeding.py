"""The first state of a generator whose seed is known only at run time."""

from collections.abc import Callable, Sequence
from itertools import permutations

from graphc.ir import Node
from graphc.ops.bit_generators import WORD

from ...kernels.lowering import Lowering, Operand
from ...loops.ir import Value
from ...memory.regions import Region
from ..emitters.kernel import KernelBuilder
from ..emitters.point import Point
from .kernels import array_in, dense_like
from .pcg import seed_pcg
from .stream import UINT32
from .twister import seed_twister

_POOL_WORDS = 4


def lower_seeded_state(lowering: Lowering, node: Node, operands: Sequence[Operand], results: Sequence[Region]) -> None:
    kernel = KernelBuilder([(state := dense_like(results[0])).buffer])
    seed = Point(kernel).value(lowering.element(operands[0], []))
    if node.attrs.bits == "MT19937":
        seed_twister(array_in(kernel, state), seed)
    else:
        seed_pcg(array_in(kernel, state), *_seed_sequence(seed, 4))
    kernel.builder.finish()
    lowering.run(kernel.launch(cycles=20 * node.size))
    lowering.copy(state, results[0])


def _hashing(constant: int, multiplier: int) -> Callable[[Value], Value]:
    """Each use has the next constant."""

    def hashed(value: Value) -> Value:
        nonlocal constant
        value ^= constant
        constant = constant * multiplier % 2**32
        return _folded(value * constant)

    return hashed


def _folded(value: Value) -> Value:
    return value ^ (value >> 16)


def _seed_sequence(seed: Value, count: int) -> list[Value]:
    """`SeedSequence(seed).generate_state(count, np.uint64)`."""
    mixing, giving, zero = _hashing(0x43B0D7E5, 0x931E8875), _hashing(0x8B51F9DD, 0x58F38DED), seed ^ seed
    pool = [mixing(word.to(UINT32)) for word in (seed, seed >> 32, zero, zero)]
    for source, target in permutations(range(_POOL_WORDS), 2):
        pool[target] = _folded(pool[target] * 0xCA01F9DD - mixing(pool[source]) * 0x4973F715)
    halves = [giving(pool[position % _POOL_WORDS]).to(WORD) for position in range(2 * count)]
    return [low | (high << 32) for low, high in zip(halves[::2], halves[1::2])]
