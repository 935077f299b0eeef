"""The native entry: a CPython function that follows a call plan, with no Python frame and no ctypes in the way.

One copy serves the whole process. Its `self` is a tuple of a ring of tables, and the function for calls that fail
the guards of them all.
"""

import mmap
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from graphc.execution import Action
from graphc.ir import BOOL, INT32, INT64
from graphc.ir.limits import MAX_RANK

from ...loops.builder import Builder, Variable
from ...loops.ir import POINTER, Function, Value
from ...memory.arena import ALIGNMENT
from ..measure import ENDLESS, Summary
from ..run import INTERRUPTED, NEEDS_ROOM
from .intervals import Intervals
from .memory import HUGE_PAGE
from .objects import (
    BODY,
    DATA,
    DICT_VERSION,
    DTYPE,
    LENGTH,
    SIZES,
    TUPLE_ITEMS,
    TYPE,
    DLTensor,
    Words,
    axis_of,
    member,
    rank_of,
    word_at,
)
from .strided import bind_strides, elements_to_spare, has_strides, is_dense
from .table import ANY_SIZE, CYCLES_WITH_THE_GIL, NO_VERSION, NO_WORKSPACE, Chain, Feed, Header, Layout, Ring, Word
from .threads import BUSY, field, publish, swap_if

ENTRY = "graphc_entry"
NEW_ARRAY, ARRAY_TYPE = "PyArray_NewFromDescr", "PyArray_Type"

_MAX_ITEMSIZE = 8
_EQUAL = 2
_WRITEABLE = 0x400

_STACK_WORDS = 512
_CYCLES_FOR_A_COPY = 64
"""A call that spends more on each element hardly feels its copy, and gains by reading a dense one."""
_GOING, _MISSED, _RAISED = range(3)


def entry_function() -> Function:
    return _EntryWriter().function


def interrupted_function() -> Function:
    """Runs Python's signal handlers. If one raises, its exception stays set for the entry to pass on."""
    builder = Builder(INTERRUPTED, INT64, exported=True)
    state = builder.call("PyGILState_Ensure", result=INT32)
    raised = builder.call("PyErr_CheckSignals", result=INT32)
    builder.call("PyGILState_Release", state)
    return builder.finish(raised.to(INT64))


class _EntryWriter:
    def __init__(self) -> None:
        self._builder = builder = Builder(ENTRY, INT64, exported=True)
        context, self._arguments, positional, keywords = (builder.param(INT64) for _ in range(4))
        ring = Words(member(member(context, TUPLE_ITEMS), DATA))
        frame, on_heap = (
            Variable(builder.scratch(8 * _STACK_WORDS).bits_as(INT64)),
            ring[Ring.FRAME_WORDS] > _STACK_WORDS,
        )
        with builder.when(on_heap):
            frame.set(self._c("malloc", 8 * ring[Ring.FRAME_WORDS]))
            with builder.when(frame.get().equals(0)):
                builder.finish(self._c("PyErr_NoMemory"))

        builder.call("Py_IncRef", context)  # the function that holds it may be replaced while this call runs
        result, self._status = Variable(builder.const(0)), Variable(builder.const(_MISSED))
        positions, untried = Variable(ring[Ring.LAST_HIT]), Variable(ring[Ring.TABLES])
        with builder.forever():
            position = positions.get()
            self._try(Words(ring[position + len(Ring)]), frame.get(), positional, keywords, result)
            with builder.when(self._status.get().differs(_MISSED)):
                ring[Ring.LAST_HIT] = position
                builder.effect("break")
            builder.call("PyErr_Clear")
            untried.set(untried.get() - 1)
            builder.leave_if(untried.get().equals(0))
            positions.set(builder.where((position + 1).equals(ring[Ring.TABLES]), 0, position + 1))
        with builder.when(on_heap):
            builder.call("free", frame.get())
        # The call that misses may retire these tables, and their weights should not have to wait for its end.
        builder.call("Py_IncRef", otherwise := member(context, TUPLE_ITEMS + 8))
        builder.call("Py_DecRef", context)
        with builder.when(self._status.get().equals(_MISSED)):
            result.set(self._c("PyObject_Vectorcall", otherwise, self._arguments, positional, keywords))
        builder.call("Py_DecRef", otherwise)
        self.function = builder.finish(result.get())

    def _try(self, table: Words, frame: Value, positional: Value, keywords: Value, result: Variable) -> None:
        """Follows one table, and leaves its verdict in the status."""
        builder = self._builder
        self._table_at, self._sizes_at = Variable(table.start), Variable(frame.bits_as(POINTER))
        self._registers, self._all_dense = (
            self._sizes.after(table[Header.SIZE_WORDS]),
            Variable(builder.const(True, BOOL)),
        )
        self._copy(Words(table[Header.CAPACITIES]), self._capacities, table[Header.CAPACITY_COUNT])
        self._buffers = self._registers.after(table[Header.STEPS])
        self._outputs = self._buffers.after(table[Header.INPUTS] + table[Header.OUTPUTS])
        self._fed = self._outputs.after(table[Header.OUTPUTS])
        self._owned = self._fed.after(table[Header.INPUTS])
        self._owned_count = Variable(builder.const(0))
        self._follow(positional.equals(table[Header.POSITIONAL]) & self._same_keywords(keywords))
        with builder.when(self._status.get().equals(_GOING)):
            result.set(self._registers[table[Header.RESULT]])
            builder.call("Py_IncRef", result.get())
        with builder.loop(0, self._owned_count.get()) as position:
            builder.call("Py_DecRef", self._owned[position])

    @property
    def _table(self) -> Words:
        """Another takes its place if the arrays have other strides."""
        return Words(self._table_at.get())

    @property
    def _sizes(self) -> Words:
        return Words(self._sizes_at.get())

    @property
    def _capacities(self) -> Words:
        return self._sizes.after(len(Summary))

    def _copy(self, source: Words, destination: Words, count: Value) -> None:
        with self._builder.loop(0, count) as position:
            destination[position] = source[position]

    def _c(self, name: str, *args: Value | int) -> Value:
        return self._builder.call(name, *args, result=INT64)

    def _object(self, name: str) -> Value:
        return self._builder.symbol(name).bits_as(INT64)

    def _equal(self, a: Value, b: Value) -> Value:
        return self._builder.call("PyObject_RichCompareBool", a, b, self._builder.int32(_EQUAL), result=INT32).equals(1)

    def _same_keywords(self, given: Value) -> Value:
        expected = self._table[Header.KEYWORDS]
        same = Variable(given.equals(expected))
        with self._builder.when(given.differs(0) & expected.differs(0)):
            same.set(self._equal(given, expected))
        return same.get()

    def _follow(self, fits: Value) -> None:
        builder, number = self._builder, Variable(self._builder.const(0))
        self._status.set(builder.where(fits, _GOING, _MISSED))
        count = builder.where(fits, self._table[Header.STEPS], 0)
        with builder.forever():
            self._number, self._next = number.get(), number
            number.set(self._number + 1)
            builder.leave_if(self._number >= count)
            step = self._table.after(self._number * len(Word) + len(Header))
            operands = step[Word.A], step[Word.B], step[Word.DETAIL]
            switch = builder.switch(step[Word.ACTION])
            for action in Action:
                with builder.case(switch, action.value):
                    getattr(self, f"_{action.name.lower()}")(*operands)

    def _require(self, condition: Value, otherwise: int = _MISSED) -> None:
        with self._builder.when(~condition, unlikely=True):
            self._status.set(otherwise)
            self._builder.effect("break")

    def _own(self, reference: Value, otherwise: int) -> Value:
        """Takes a new reference, or null, and gives it up when the call ends."""
        self._require(reference.differs(0), otherwise)
        self._owned[self._owned_count.get()] = reference
        self._owned_count.set(self._owned_count.get() + 1)
        return reference

    def _fill(self, reference: Value, otherwise: int = _MISSED) -> None:
        self._registers[self._number] = self._own(reference, otherwise)

    def _scratch(self) -> Words:
        """The rest of the frame, until the next reference is taken."""
        return self._owned.after(self._owned_count.get())

    # One method for each action, taking the words A, B and DETAIL.

    def _argument(self, a: Value, b: Value, detail: Value) -> None:
        self._registers[self._number] = word_at(self._arguments, detail)

    def _literal(self, a: Value, b: Value, detail: Value) -> None:
        self._registers[self._number] = detail

    def _context(self, a: Value, b: Value, detail: Value) -> None:
        found = self._builder.scratch(8)
        self._require(self._builder.call("PyContextVar_Get", detail, 0, found, result=INT32).equals(0))
        self._fill(word_at(found, 0))

    def _entry(self, a: Value, b: Value, detail: Value) -> None:
        borrowed = self._c("PyDict_GetItemWithError", self._registers[a], detail)
        self._builder.call("Py_IncRef", borrowed)
        self._fill(borrowed)

    def _element(self, a: Value, b: Value, detail: Value) -> None:
        self._fill(self._c("PySequence_GetItem", self._registers[a], detail))

    def _attribute(self, a: Value, b: Value, detail: Value) -> None:
        self._fill(self._c("PyObject_GenericGetAttr", self._registers[a], detail))

    def _words(self, a: Value, b: Value, detail: Value) -> None:
        """The array needs no base, since the call holds the object for longer."""
        builder, holder, layout = self._builder, self._registers[a], Words(detail)
        self._require(member(holder, TYPE).equals(word_at(b, 0)))
        builder.call("Py_IncRef", layout[Layout.DTYPE])
        described = self._object(ARRAY_TYPE), layout[Layout.DTYPE], builder.int32(1), layout.after(len(Layout)).start, 0
        self._fill(self._c(NEW_ARRAY, *described, holder + word_at(b, 1), builder.int32(_WRITEABLE), 0), _RAISED)

    def _tensor(self, a: Value, b: Value, detail: Value) -> None:
        builder, layout = self._builder, Words(detail)
        tensor, strides = builder.scratch(DLTensor.BYTES), Words(builder.scratch(8 * MAX_RANK))
        self._require(builder.call(word_at(b, 0).bits_as(POINTER), self._registers[a], tensor, result=INT32).equals(0))
        rank, code = member(tensor, DLTensor.RANK, INT32), member(tensor, DLTensor.DTYPE, INT32)
        is_on_cpu = member(tensor, DLTensor.DEVICE, INT32).equals(DLTensor.CPU)
        self._require(is_on_cpu & code.to(INT64).equals(word_at(b, 1)) & (rank <= MAX_RANK))
        with builder.loop(0, rank.to(INT64)) as axis:
            strides[axis] = word_at(member(tensor, DLTensor.STRIDES), axis) * layout[Layout.ITEMSIZE]
        data = member(tensor, DLTensor.DATA) + member(tensor, DLTensor.OFFSET)
        self._require(data.differs(0))  # an empty tensor may have no memory, and is left to Python
        builder.call("Py_IncRef", layout[Layout.DTYPE])
        described = self._object(ARRAY_TYPE), layout[Layout.DTYPE], rank, member(tensor, DLTensor.SIZES), strides.start
        self._fill(self._c(NEW_ARRAY, *described, data, builder.int32(0), 0), _RAISED)

    def _holds(self, a: Value, b: Value, detail: Value) -> None:
        """Each record has a dict, what it should hold, and its version when it was last found to."""
        builder, same = self._builder, Variable(self._builder.const(True, BOOL))
        place, key, value = (Words(builder.scratch(8)) for _ in range(3))
        with builder.loop(0, b) as number:
            record = Words(a).after(3 * number)
            mapping, held = record[0], record[1]
            version = member(mapping, DICT_VERSION) if DICT_VERSION else builder.const(0)
            with builder.when(version.differs(record[2])):
                count, place[0] = member(held, LENGTH) >> 1, builder.const(0)
                same.set(same.get() & member(mapping, LENGTH).equals(count))
                with builder.loop(0, builder.where(same.get(), count, 0)) as entry:
                    builder.call("PyDict_Next", mapping, place.start, key.start, value.start, result=INT32)
                    pair = Words(held + TUPLE_ITEMS).after(2 * entry)
                    same.set(same.get() & key[0].equals(pair[0]) & value[0].equals(pair[1]))
                record[2] = builder.where(same.get() & version.differs(0), version, NO_VERSION)
        self._require(same.get())

    def _is(self, a: Value, b: Value, detail: Value) -> None:
        self._require(self._registers[a].equals(detail))

    def _equals(self, a: Value, b: Value, detail: Value) -> None:
        builder, value = self._builder, self._registers[a]
        with builder.when(value.differs(detail)):
            self._require(member(value, TYPE).equals(member(detail, TYPE)))
            with builder.when(member(value, TYPE).equals(self._object("PyFloat_Type"))):
                self._require(member(value, BODY).equals(member(detail, BODY)))
            with builder.otherwise():
                with builder.when(member(value, TYPE).equals(self._object("PyComplex_Type"))):
                    for part in (BODY, BODY + 8):
                        self._require(member(value, part).equals(member(detail, part)))
                with builder.otherwise():
                    self._require(self._equal(value, detail))

    def _type(self, a: Value, b: Value, detail: Value) -> None:
        self._require(member(self._registers[a], TYPE).equals(detail))

    def _length(self, a: Value, b: Value, detail: Value) -> None:
        self._require(self._c("PyObject_Size", self._registers[a]).equals(detail))

    def _keys(self, a: Value, b: Value, detail: Value) -> None:
        self._require(self._equal(self._own(self._c("PySequence_Tuple", self._registers[a]), _MISSED), detail))

    def _same(self, a: Value, b: Value, detail: Value) -> None:
        self._require(self._registers[a].equals(self._registers[b]))

    def _other(self, a: Value, b: Value, detail: Value) -> None:
        self._require_apart(a, b, detail, lambda value: (value, value + 1))

    def _array(self, a: Value, b: Value, detail: Value) -> None:
        builder, array, layout = self._builder, self._registers[a], Words(detail)
        self._require(member(array, TYPE).equals(self._object(ARRAY_TYPE)))
        self._require(rank_of(array).equals(layout[Layout.RANK]))
        with builder.when(member(array, DTYPE).differs(layout[Layout.DTYPE]), unlikely=True):
            self._require(self._equal(member(array, DTYPE), layout[Layout.DTYPE]))
        with builder.loop(0, layout[Layout.RANK]) as axis:
            size = layout[axis + len(Layout)]
            self._require(word_at(member(array, SIZES), axis).equals(size) | size.equals(ANY_SIZE))

    def _apart(self, a: Value, b: Value, detail: Value) -> None:
        """Arrays that merely interleave fail here too, and Python then looks closer."""
        self._require_apart(a, b, detail, self._bounds)

    def _require_apart(
        self, registers: Value, count: Value, marked: Value, interval_of: Callable[[Value], tuple[Value, Value]]
    ) -> None:
        intervals = Intervals(self._scratch().start, count)
        with self._builder.loop(0, count) as position:
            intervals.put(position, *interval_of(self._registers[word_at(registers, position)]), position < marked)
        self._require(~intervals.meet())

    def _bounds(self, array: Value) -> tuple[Value, Value]:
        builder = self._builder
        start, last = Variable(member(array, DATA)), Variable(member(array, DATA))
        with builder.loop(0, rank_of(array)) as axis:
            size, stride = axis_of(array, axis)
            reach = (size - 1) * stride
            start.set(start.get() + builder.least(reach, 0))
            last.set(last.get() + builder.greatest(reach, 0))
        return start.get(), last.get() + _MAX_ITEMSIZE

    def _test(self, a: Value, b: Value, detail: Value) -> None:
        verdict = self._own(self._called(a, b, detail), _RAISED)
        self._require(self._builder.call("PyObject_IsTrue", verdict, result=INT32).equals(1))

    def _feed(self, a: Value, b: Value, detail: Value) -> None:
        array = self._registers[a]
        self._all_dense.set(self._all_dense.get() & is_dense(array, self._for_this_call(Words(detail), array)))
        self._fed[b], self._buffers[b] = array, member(array, DATA)

    def _feed_scalar(self, a: Value, b: Value, detail: Value) -> None:
        self._buffers[detail] = self._registers[a] + BODY

    def _feed_size(self, a: Value, b: Value, detail: Value) -> None:
        size, layout = self._c("PyLong_AsLongLong", self._registers[a]), Words(detail)
        self._require((size >= 0) & (size.equals(layout[len(Layout) + 1]) | layout[Layout.SHAPE_WORD].differs(0)))
        with self._builder.when((word := layout[Layout.SHAPE_WORD]).differs(0)):
            self._sizes[word], self._sizes[word + 1] = self._builder.const(0), size
        self._buffers[b] = self._registers[a]

    def _for_this_call(self, layout: Words, array: Value | None = None) -> Words:
        """An open layout with the sizes in the size table, to which those of `array` are copied first."""
        builder, result = self._builder, Variable(layout.start)
        with builder.when((word := layout[Layout.SHAPE_WORD]).differs(0)):
            own, rank = Words(builder.scratch(8 * (len(Layout) + 2 * MAX_RANK))), layout[Layout.RANK]
            if array is not None:
                self._copy(Words(member(array, SIZES)), self._sizes.after(word), rank)
            self._copy(layout, own, builder.const(len(Layout)))
            stride = Variable(layout[Layout.ITEMSIZE])
            with builder.loop(0, rank) as step:
                axis = layout[step + rank + len(Layout)]
                own[axis + len(Layout)], own[axis + rank + len(Layout)] = self._sizes[word + axis], stride.get()
                stride.set(stride.get() * builder.greatest(self._sizes[word + axis], 1))
            result.set(own.start)
        return Words(result.get())

    def _new_array(self, layout: Words) -> Value:
        builder, rank, sizes = self._builder, layout[Layout.RANK], layout.after(len(Layout))
        strides = builder.where(layout[Layout.C_ORDER].equals(0), sizes.after(rank).start.bits_as(INT64), 0)
        builder.call("Py_IncRef", layout[Layout.DTYPE])
        arguments = self._object(ARRAY_TYPE), layout[Layout.DTYPE], rank.to(INT32), sizes.start, strides
        return self._own(self._c(NEW_ARRAY, *arguments, 0, builder.int32(0), 0), _RAISED)

    def _measure(self) -> tuple[Value, Value]:
        """The bytes of the workspace, and the cycles."""
        builder, table = self._builder, self._table
        nbytes, cycles = Variable(table[Header.WORKSPACE_BYTES]), Variable(table[Header.CYCLES])
        with builder.when(table[Header.MEASURE].differs(0)):
            self._require(
                builder.call(table[Header.MEASURE].bits_as(POINTER), self._sizes.start, result=INT64).equals(0)
            )
            nbytes.set(self._sizes[Summary.WORKSPACE_BYTES])
            cycles.set(self._sizes[Summary.CYCLES])
        return nbytes.get(), cycles.get()

    @contextmanager
    def _each_feed(self, table: Words) -> Iterator[tuple[Value, Words, Value]]:
        """Its number, its record and its array."""
        with self._builder.loop(0, table[Header.FEED_COUNT]) as number:
            feed = Words(table[Header.FEEDS]).after(number * len(Feed))
            yield number, feed, self._fed[feed[Feed.INPUT]]

    def _take_strided(self) -> None:
        """Changes to a program for the arrays' strides, if that pays. What it takes to be dense is copied."""
        builder, cycles = self._builder, self._measure()[1]
        strided, spared, none = self._scratch(), Variable(builder.const(0)), self._object("_Py_NoneStruct")
        with self._each_feed(self._table) as (number, feed, array):
            count = elements_to_spare(array, self._for_this_call(Words(feed[Feed.LAYOUT])))
            strided[number] = builder.where(count > 0, array, none)
            spared.set(builder.least(spared.get() + builder.least(count, ENDLESS), ENDLESS))
        pays = (spared.get() > 0) & ((spared.get() * _CYCLES_FOR_A_COPY >= cycles) | (cycles >= ENDLESS))
        with builder.when(pays & self._table[Header.STRIDED].differs(0)):
            chain = Words(self._table[Header.STRIDED])
            found = Variable(self._table_for(strided, chain))
            with builder.when(found.get().equals(0) & chain[Chain.EXTEND].differs(0)):
                count = self._table[Header.FEED_COUNT]
                outcome = self._c("PyObject_Vectorcall", chain[Chain.EXTEND], strided.start, count, 0)
                self._require(outcome.differs(0), _RAISED)
                builder.call("Py_DecRef", outcome)
                found.set(self._table_for(strided, chain))
            with builder.when(found.get().differs(0)):
                self._change_to(Words(found.get()))
        with self._each_feed(self._table) as (_, feed, array):
            position, layout = feed[Feed.INPUT], self._for_this_call(Words(feed[Feed.LAYOUT]))
            with builder.when(feed[Feed.STRIDES].differs(0)):
                self._buffers[position] = bind_strides(array, feed, self._sizes)
            with builder.otherwise(), builder.when(~is_dense(array, layout)):
                copy, everything = self._new_array(layout), self._object("_Py_EllipsisObject")
                self._require(
                    builder.call("PyObject_SetItem", copy, everything, array, result=INT32).equals(0), _RAISED
                )
                self._fed[position], self._buffers[position] = copy, member(copy, DATA)

    def _table_for(self, strided: Words, chain: Words) -> Value:
        """The one that reads just those arrays where they lie, or 0."""
        builder, table = self._builder, Variable(chain[Chain.FIRST])
        with builder.forever():
            builder.leave_if(table.get().equals(0))
            suits = Variable(builder.const(True, BOOL))
            with self._each_feed(Words(table.get())) as (number, feed, array):
                with builder.when(feed[Feed.STRIDES].differs(0)):
                    suits.set(suits.get() & strided[number].equals(array) & has_strides(array, feed))
                with builder.otherwise():
                    suits.set(suits.get() & strided[number].differs(array))
            builder.leave_if(suits.get())
            table.set(Words(table.get())[Header.STRIDED])
        return table.get()

    def _change_to(self, table: Words) -> None:
        """Its size table starts as the present one does, but may be too long for the frame."""
        builder, before = self._builder, self._table
        with builder.when(table[Header.MEASURE].differs(0)):
            room = self._own(self._c("PyBytes_FromStringAndSize", 0, 8 * table[Header.SIZE_WORDS]), _RAISED)
            sizes = Words(self._c("PyBytes_AsString", room))
            self._copy(self._sizes, sizes, builder.least(table[Header.SIZE_WORDS], before[Header.SIZE_WORDS]))
            self._sizes_at.set(sizes.start)
            self._copy(Words(table[Header.CAPACITIES]), self._capacities, table[Header.CAPACITY_COUNT])
        self._table_at.set(table.start)

    def _run(self, a: Value, b: Value, detail: Value) -> None:
        builder = self._builder
        with builder.when(~self._all_dense.get(), unlikely=True):
            self._take_strided()
            self._all_dense.set(True)
        table, owned, (nbytes, cycles) = self._table, self._owned_count.get(), self._measure()
        with builder.loop(0, table[Header.OUTPUTS]) as position:
            home = word_at(table[Header.OUTPUT_HOMES], position)
            with builder.when(home < 0):
                self._outputs[position] = array = self._new_array(self._for_this_call(self._output_layout(position)))
                self._buffers[table[Header.INPUTS] + position] = member(array, DATA)
            with builder.otherwise():
                self._outputs[position] = self._fed[home]  # NumPy skips the copy of an array onto itself
                self._buffers[table[Header.INPUTS] + position] = self._buffers[home]
        with self._workspace(nbytes) as workspace:
            status = self._run_program(workspace, cycles > CYCLES_WITH_THE_GIL)
            numbers = word_at(workspace, 0), word_at(workspace, 1)
        with builder.when(status.equals(NEEDS_ROOM), unlikely=True):
            with builder.loop(owned, self._owned_count.get()) as position:
                builder.call("Py_DecRef", self._owned[position])
            self._owned_count.set(owned)
            self._next.set(self._number)
        with builder.otherwise():
            with builder.when(status.differs(0), unlikely=True):
                self._require(status > 0, _RAISED)
                self._fail(status, *numbers)
            with builder.when(table[Header.CAPACITY_COUNT].differs(0)):
                self._trim_outputs()

    def _output_layout(self, position: Value) -> Words:
        return Words(word_at(self._table[Header.OUTPUT_LAYOUTS], position))

    def _trim_outputs(self) -> None:
        """An output whose size depends on values was made for the capacity, and is copied to one that just fits."""
        builder, table = self._builder, self._table
        kept = Words(table[Header.CAPACITIES])
        with builder.loop(0, table[Header.CAPACITY_COUNT]) as position:
            kept[position] = builder.greatest(kept[position], self._capacities[position])
        with builder.loop(0, table[Header.OUTPUTS]) as position:
            layout = self._output_layout(position)
            with builder.when(layout[Layout.DEPENDS_ON_VALUES].differs(0)):
                exact, nbytes = self._new_array(self._for_this_call(layout)), Variable(layout[Layout.ITEMSIZE])
                with builder.loop(0, layout[Layout.RANK]) as axis:
                    nbytes.set(nbytes.get() * self._sizes[layout[Layout.SHAPE_WORD] + axis])
                self._c("memcpy", member(exact, DATA), member(self._outputs[position], DATA), nbytes.get())
                self._outputs[position] = exact

    @contextmanager
    def _workspace(self, nbytes: Value) -> Iterator[Value]:
        """The spare one, if it is there and large enough. The GIL guards it."""
        builder, spare = self._builder, Words(self._table[Header.SPARE_WORKSPACE])
        workspace, room = Variable(spare[0]), Variable(spare[1])
        spare[0] = builder.const(0)
        with builder.when(workspace.get().equals(0) | (room.get() < nbytes), unlikely=True):
            builder.call("free", workspace.get())
            unit = builder.where(nbytes >= HUGE_PAGE, HUGE_PAGE, ALIGNMENT)
            wanted = builder.where(self._table[Header.MEASURE].equals(0), nbytes, nbytes + (nbytes >> 2))
            room.set((wanted + unit - 1) & -unit)
            workspace.set(self._c("aligned_alloc", unit, room.get()))
            with builder.when(workspace.get().equals(0)):
                self._fail(builder.const(NO_WORKSPACE), nbytes, nbytes)
            if advice := getattr(mmap, "MADV_HUGEPAGE", None):
                with builder.when(nbytes >= HUGE_PAGE):
                    builder.call("madvise", workspace.get(), room.get(), builder.int32(advice), result=INT32)
        yield workspace.get()
        with builder.when(spare[0].equals(0)):
            spare[0], spare[1] = workspace.get(), room.get()
        with builder.otherwise():
            builder.call("free", workspace.get())

    def _fail(self, *numbers: Value) -> None:
        arguments = Words(self._builder.scratch(8 * len(numbers)))
        for position, number in enumerate(numbers):
            arguments[position] = self._own(self._c("PyLong_FromLongLong", number), _RAISED)
        handler = self._table[Header.ON_FAILURE]
        self._own(self._c("PyObject_Vectorcall", handler, arguments.start, len(numbers), 0), _RAISED)

    def _run_program(self, workspace: Value, releases_gil: Value) -> Value:
        builder, table = self._builder, self._table
        pool, thread = Variable(table[Header.POOL]), Variable(builder.const(0))
        with builder.when(pool.get().differs(0)):
            pool.set(builder.where(swap_if(field(pool.get().bits_as(POINTER), BUSY), 0, 1), pool.get(), 0))
        with builder.when(releases_gil):
            thread.set(self._c("PyEval_SaveThread"))
        arguments = self._buffers.start, table[Header.CONSTANTS], workspace, pool.get(), self._sizes.start
        status = builder.call(table[Header.RUN].bits_as(POINTER), *arguments, result=INT64)
        with builder.when(pool.get().differs(0)):
            publish(field(pool.get().bits_as(POINTER), BUSY), 0, "release")
        with builder.when(thread.get().differs(0)):
            builder.call("PyEval_RestoreThread", thread.get())
        return status

    def _output(self, a: Value, b: Value, detail: Value) -> None:
        self._registers[self._number] = self._outputs[detail]

    def _tuple(self, a: Value, b: Value, detail: Value) -> None:
        self._fill(result := self._c("PyTuple_New", b), _RAISED)
        with self._builder.loop(0, b) as position:
            Words(result + TUPLE_ITEMS)[position] = item = self._registers[word_at(a, position)]
            self._builder.call("Py_IncRef", item)

    def _call(self, a: Value, b: Value, detail: Value) -> None:
        self._fill(self._called(a, b, detail), _RAISED)

    def _called(self, registers: Value, count: Value, function: Value) -> Value:
        arguments = self._scratch()
        with self._builder.loop(0, count) as position:
            arguments[position] = self._registers[word_at(registers, position)]
        return self._c("PyObject_Vectorcall", function, arguments.start, count, 0)
