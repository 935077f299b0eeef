"""Selects a few positions from one end of a row's order, at one comparison for most elements."""

from graphc.ir import is_float, working_dtype

from ....kernels.arithmetic import convert
from ....loops.builder import Variable
from ....loops.ir import Value
from .rows import Row


class Heap:
    """Holds the best positions so far, in the result itself, with the worst of them at its root.

    For the last of an order, the keys, the result and the comparison are all seen in a mirror.
    """

    def __init__(self, keys: Row, order: Row, mirrored: bool) -> None:
        self._keys, self._order, self._mirrored, self._builder = keys, order, mirrored, keys.builder

    def select(self) -> None:
        builder, count, root = self._builder, self._order.length, self._builder.const(0)
        with builder.loop(0, count) as step:
            self._sift(self._seen(self._keys, step), count - 1 - step, count)
        worst = Variable(self._key(self._at(root)))
        with builder.loop(count, self._keys.length) as step:
            position = self._seen(self._keys, step)
            key, limit = self._key(position), worst.get()
            may_be_better = ~(key <= limit if self._mirrored else key >= limit)  # one instruction, NaN aside
            with builder.when(may_be_better, unlikely=True), builder.when(self._better(key, limit)):
                self._sift(position, root, count)
                worst.set(self._key(self._at(root)))
        with builder.loop(1, count) as step:
            item = self._at(size := count - step)
            self._order.write(self._seen(self._order, size), self._at(root))
            self._sift(item, root, size)

    def _sift(self, item: Value, slot: Value, size: Value | int) -> None:
        """Puts `item` at `slot`, or as far below it as it belongs."""
        builder, hole = self._builder, Variable(slot)
        with builder.forever():
            builder.leave_if((left := hole.get() * 2 + 1) >= size)
            right = builder.least(left + 1, size - 1)
            child = builder.where(self._precedes(self._at(left), self._at(right)), right, left)
            builder.leave_if(self._precedes(moving := self._at(child), item))
            self._order.write(self._seen(self._order, hole.get()), moving)
            hole.set(child)
        self._order.write(self._seen(self._order, hole.get()), item)

    def _seen(self, row: Row, position: Value) -> Value:
        return row.length - 1 - position if self._mirrored else position

    def _at(self, slot: Value) -> Value:
        return self._order.read(self._seen(self._order, slot))

    def _key(self, position: Value) -> Value:
        return convert(self._keys.read(position), working_dtype(self._keys.dtype))

    def _better(self, key: Value, other: Value) -> Value:
        return _sorts_before(other, key) if self._mirrored else _sorts_before(key, other)

    def _precedes(self, a: Value, b: Value) -> Value:
        key, other, earlier = self._key(a), self._key(b), b < a if self._mirrored else a < b
        return self._better(key, other) | (earlier & ~self._better(other, key))


def _sorts_before(a: Value, b: Value) -> Value:
    return (a < b) | (b.differs(b) & a.equals(a)) if is_float(a.dtype) else a < b
