"""A kernel built with unreadable pages inside its scratch, where one array could otherwise run into the next unseen.

Each array touches the page after it or, if the scratch starts on a page, the one before it. A scratch serves one call.
"""

import mmap
from unittest.mock import patch

import numpy as np
import tvm_ffi

from tvm_detops.compiler.objects import Compiler

PAGE = mmap.PAGESIZE


def _fenced_frame(missing_elements):
    from tvm import tirx
    from tvm.script.ir_builder import tirx as T

    from tvm_detops.kernels.function import OFFSET, Frame
    from tvm_detops.kernels.ir import Array, cast, choose

    def pages(size):
        return T.truncdiv(size + (PAGE - 1), PAGE) * PAGE

    class FencedFrame(Frame):
        def __init__(self, *arguments):
            with patch.object(Array, "over", wraps=Array.over) as over:
                super().__init__(*arguments)
            self._start = T.reinterpret("uint64", over.call_args_list[len(self.arrays) - 1].args[0])  # the scratch

        def _first_page(self):
            return (self._start + T.uint64(PAGE - 1)) & ~T.uint64(PAGE - 1)

        def scratch(self, dtype, *shape):
            count = T.int64(1)
            for extent in shape:
                count = count * cast(extent, "int64")
            size, offset = (count - missing_elements) * np.dtype(dtype).itemsize, tirx.Var(OFFSET, "int64")
            self._scratch.append((offset, PAGE + pages(size)))
            is_before = self._first_page() <= self._start
            start = offset + PAGE + choose(is_before, T.int64(0), pages(size) - size)
            return Array.at_address(self._first_page() + cast(start, "uint64"), dtype, shape)

        def prologue(self):
            self._scratch.append((tirx.Var(OFFSET, "int64"), T.int64(2 * PAGE)))  # the last fence, and room to align
            starts = (self._first_page() + cast(offset, "uint64") for offset, _ in self._scratch)
            fences = [T.call_extern("int32", "mprotect", at, T.uint64(PAGE), T.int32(0)) for at in starts]
            *offsets, too_little = super().prologue()
            return [*offsets, tirx.SeqStmt([too_little, *map(tirx.Evaluate, fences)])]

    return FencedFrame


def fenced_function(variant, target, knobs, folder, missing_elements=0):
    """With `missing_elements`, each array is that much too short."""
    from tvm_detops.compiler.lowering import make_tir

    compiler, library = Compiler(target), folder.absolute() / f"{variant.name}.so"
    with patch("tvm_detops.kernels.function.Frame", _fenced_frame(missing_elements)):
        tir = make_tir(variant, target, knobs)
    if files := compiler.store.get(key := compiler.tir_key(tir)):
        library.write_bytes(files[".so"])
    else:
        with patch("tvm_detops.compiler.link.check_symbols"):
            compiler.compile_tir(key, tir, library)
    return tvm_ffi.load_module(str(library))[variant.symbol]
