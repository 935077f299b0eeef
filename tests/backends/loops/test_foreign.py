import ctypes

import numpy as np
import pytest

from graphc.backends.llvm.emit import emit_module
from graphc.backends.llvm.jit import Library, compile_object
from graphc.backends.loops.builder import Builder
from graphc.backends.loops.foreign import foreign_address, foreign_library, foreign_symbols
from graphc.backends.loops.interpreter import Interpreter
from graphc.ir import FLOAT64
from graphc.target import host_target

C = foreign_library("test_c", lambda name: ctypes.cast(ctypes.CDLL(None)[name], ctypes.c_void_p).value)


@pytest.mark.parametrize("native", [False, True])
def test_a_foreign_function_takes_scalars_and_writes_through_pointers(native):
    builder = Builder("f", FLOAT64, exported=True)
    x, whole = builder.param(FLOAT64), builder.scratch(8)
    fraction = C.call(builder, "modf", x, whole, result=FLOAT64)
    function = builder.finish(builder.load(whole, FLOAT64) * 10 + fraction)
    if not native:
        assert Interpreter([function]).call("f", np.float64(3.25)) == 30.25
        return
    text = emit_module([function], host_target())
    imports = {symbol: foreign_address(symbol) for symbol in foreign_symbols(text)}
    library = Library(compile_object(text, host_target()), ["f"], imports)
    assert ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(library["f"])(3.25) == 30.25
