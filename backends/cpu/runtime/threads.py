"""The thread pool's native code.

The caller posts one range of tasks to each worker and runs the first range itself. It then takes back any range
that has not been started, so it never waits for a thread that is asleep, descheduled, or lost in a fork.

A long kernel's ranges are taken in pieces, and a thread that has finished its own takes pieces of the others', so a
core that is slowed by other work holds nobody up.
"""

import numpy as np

from graphc.ir import BOOL, INT32, INT64

from ...loops.builder import Builder, Variable
from ...loops.ir import POINTER, Function, Value
from ..run import PARALLEL, nanoseconds

WORKER = "graphc_worker"

# Byte offsets. The pool's header comes first, and then a slot of the same size for each worker.
SLOT_BYTES = 512
BUSY, THREADS = 0, 128
_STATE, _TASK, _CONTEXT, _BEGIN, _END, _PIECE, _TEAM, _NUMBER = range(0, 64, 8)
_NEXT, _LAST, _ASLEEP, MUTEX, CONDITION = 64, 72, 192, 256, 384

_IDLE, _POSTED, _RUNNING = range(3)
_PIECES_EACH = 24
_SPINS_BETWEEN_YIELDS = 512
_NANOSECONDS_AWAKE = 1_000_000


def field(record: Value, offset: int | Value) -> Value:
    return record.builder.offset(record, offset, np.dtype(np.uint8))


def swap_if(address: Value, old: int, new: int) -> Value:
    builder = address.builder
    return builder.effect("compare_swap", (address, builder.const(old), builder.const(new)), BOOL)


def publish(address: Value, value: int, ordering: str = "seq_cst") -> None:
    address.builder.effect("atomic_store", (address, address.builder.const(value)), detail=ordering)


def _observe(address: Value) -> Value:
    return address.builder.effect("atomic_load", (address,), INT64)


def _claim(slot: Value, state: int) -> Value:
    """Looks before it swaps: a swap that fails still takes the cache line from the other thread."""
    builder = slot.builder
    claimed = Variable(builder.const(False, BOOL))
    with builder.when(_observe(field(slot, _STATE)).equals(_POSTED)):
        claimed.set(swap_if(field(slot, _STATE), _POSTED, state))
    return claimed.get()


def _run_posted(slot: Value) -> None:
    builder = slot.builder
    task, context = (builder.load(field(slot, offset), POINTER) for offset in (_TASK, _CONTEXT))
    words = (builder.load(field(slot, offset), INT64) for offset in (_BEGIN, _END, _PIECE, _TEAM, _NUMBER))
    _run(slot, task, context, *words)


def _run(
    slot: Value, task: Value, context: Value, begin: Value, end: Value, piece: Value, team: Value, number: Value
) -> None:
    builder = slot.builder
    with builder.when(piece.equals(0)):
        builder.call(task, context, begin, end)
    with builder.otherwise(), builder.loop(0, team) as turn:
        owner = field(slot, ((number + turn).rem(team) - number) * SLOT_BYTES)
        last = builder.load(field(owner, _LAST), INT64)
        with builder.forever():
            first = builder.effect("fetch_add", (field(owner, _NEXT), piece), INT64)
            builder.leave_if(first >= last)
            builder.call(task, context, first, builder.least(first + piece, last))


def _spin(spins: Variable) -> Value:
    """Waits a moment. Now and then it returns true, after letting any other thread have the core."""
    count = spins.get() + 1
    spins.set(count)
    count.builder.effect("pause")
    due = count.rem(_SPINS_BETWEEN_YIELDS).equals(0)
    with count.builder.when(due):
        count.builder.call("sched_yield", result=INT32)
    return due


def parallel_function() -> Function:
    builder = Builder(PARALLEL, exported=True)
    pool, task, context, count, pieces = (builder.param(dtype) for dtype in (POINTER, POINTER, POINTER, INT64, INT64))
    with builder.when(pool.bits_as(INT64).equals(0)):
        builder.call(task, context, 0, count)
        builder.finish()
    threads = builder.least(builder.load(field(pool, THREADS), INT64), count)
    in_pieces = pieces >= 2 * threads
    piece = builder.where(in_pieces, (count - 1).quot(builder.least(pieces, _PIECES_EACH * threads)) + 1, 0)
    with builder.when(in_pieces), builder.loop(0, threads) as number:
        for offset, share in ((_NEXT, number), (_LAST, number + 1)):
            builder.store(field(pool, number * SLOT_BYTES + offset), (share * count).quot(threads))
    with builder.loop(1, threads) as number:
        slot = field(pool, number * SLOT_BYTES)
        begin, end = (number * count).quot(threads), ((number + 1) * count).quot(threads)
        for position, value in enumerate((task, context, begin, end, piece, threads, number)):
            builder.store(field(slot, _TASK + 8 * position), value)
        publish(field(slot, _STATE), _POSTED)
        with builder.when(_observe(field(slot, _ASLEEP)).differs(0), unlikely=True):
            builder.call("pthread_mutex_lock", field(slot, MUTEX), result=INT32)
            publish(field(slot, _ASLEEP), 0)
            builder.call("pthread_mutex_unlock", field(slot, MUTEX), result=INT32)
            builder.call("pthread_cond_signal", field(slot, CONDITION), result=INT32)
    _run(pool, task, context, builder.const(0), count.quot(threads), piece, threads, builder.const(0))
    with builder.loop(1, threads) as number:
        slot, spins = field(pool, number * SLOT_BYTES), Variable(builder.const(0))
        with builder.when(_claim(slot, _IDLE)):
            _run_posted(slot)
        with builder.forever():
            builder.leave_if(_observe(field(slot, _STATE)).equals(_IDLE))
            _spin(spins)
    return builder.finish()


def worker_function() -> Function:
    builder = Builder(WORKER, POINTER, exported=True)
    slot = builder.param(POINTER)
    spins, idle_since = Variable(builder.const(0)), Variable(builder.const(0))
    with builder.forever():
        with builder.when(_claim(slot, _RUNNING)):
            _run_posted(slot)
            publish(field(slot, _STATE), _IDLE, "release")
            spins.set(0)
            idle_since.set(0)
        with builder.when(_spin(spins)):
            now = nanoseconds(builder)
            idle_since.set(builder.where(idle_since.get().equals(0), now, idle_since.get()))
            with builder.when(now - idle_since.get() > _NANOSECONDS_AWAKE):
                _sleep(slot)
                idle_since.set(0)
    return builder.finish(0)


def _sleep(slot: Value) -> None:
    builder = slot.builder
    builder.call("pthread_mutex_lock", field(slot, MUTEX), result=INT32)
    publish(field(slot, _ASLEEP), 1)
    with builder.forever():
        builder.leave_if(_observe(field(slot, _STATE)).equals(_POSTED) | _observe(field(slot, _ASLEEP)).equals(0))
        builder.call("pthread_cond_wait", field(slot, CONDITION), field(slot, MUTEX), result=INT32)
    publish(field(slot, _ASLEEP), 0)
    builder.call("pthread_mutex_unlock", field(slot, MUTEX), result=INT32)
