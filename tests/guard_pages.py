"""Runs native code with open sizes in this process, with every buffer against a page that cannot be touched."""

import ctypes
import mmap

import numpy as np

from graphc.backends.cpu.measure import MEASURE, SizeTable, Summary
from graphc.backends.cpu.run import NEEDS_ROOM
from graphc.ir import evaluate

_libc = ctypes.CDLL(None)
_NO_ACCESS = 0


class _Fenced:
    """Bytes that end where such a page begins, or begin where one ends. They start out as garbage, or read-only."""

    def __init__(self, nbytes, at_end, content=None):
        page = mmap.PAGESIZE
        room = -(-nbytes // page) * page
        self._whole = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
        start = page + (room - nbytes) * at_end
        self.bytes, self.address = self._whole[start : start + nbytes], self._whole.ctypes.data + start
        self.bytes[:] = 0xFF if content is None else np.frombuffer(content, np.uint8)
        self._protect(0, room + 2 * page, _NO_ACCESS)
        self._protect(page, room, mmap.PROT_READ | mmap.PROT_WRITE * (content is None))

    def _protect(self, start, nbytes, access):
        assert _libc.mprotect(ctypes.c_void_p(self._whole.ctypes.data + start), ctypes.c_size_t(nbytes), access) == 0


def run_fenced(executable, inputs, *, at_end):
    """The results of a NativeExecutable on one thread, or None if a check fails. A stray access ends the process."""
    graph, artifact, table = executable.graph, executable._artifact, SizeTable(executable.graph)
    measure, run = (
        ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_void_p] * count)(executable._library[name])
        for name, count in [(MEASURE, 1), ("run", 5)]
    )

    def stored(nodes, arrays):
        ordered = (np.asarray(array, node.dtype).transpose(node.type.order) for node, array in zip(nodes, arrays))
        return [_Fenced(array.nbytes, at_end, array.tobytes()) for array in ordered]

    def pointers(buffers):
        return (ctypes.c_void_p * len(buffers))(*(buffer.address for buffer in buffers))

    def output_types():
        shapes = {i: words[word : word + graph.outputs[i].ndim].tolist() for i, word in table.outputs.items()}
        return [node.type.with_shape(shapes.get(i, node.shape)) for i, node in enumerate(graph.outputs)]

    given = stored(graph.inputs, inputs)
    constants = stored(artifact.constants, evaluate(artifact.constants, dict(zip(graph.inputs, inputs))))
    sizes = _Fenced(8 * artifact.size_words, at_end)
    words = sizes.bytes.view(np.int64)
    words[list(table.capacities.values())] = 0
    for position, word in table.inputs.items():
        words[word : word + inputs[position].ndim] = inputs[position].shape
    status = NEEDS_ROOM
    while status == NEEDS_ROOM:
        assert measure(sizes.address) == 0
        outputs = [_Fenced(type.nbytes, at_end) for type in output_types()]
        workspace = _Fenced(int(words[Summary.WORKSPACE_BYTES]), at_end)
        status = run(pointers([*given, *outputs]), pointers(constants), workspace.address, None, sizes.address)
    return None if status else [_array(output, type) for output, type in zip(outputs, output_types())]


def _array(output, type):
    stored = output.bytes[: type.nbytes].copy().view(type.dtype).reshape([type.shape[axis] for axis in type.order])
    return stored.transpose(np.argsort(type.order))
