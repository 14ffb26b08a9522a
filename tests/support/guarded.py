"""Calls a kernel so that its faults show: tensors end at an unreadable page, and scratch and outputs are dirty."""

import ctypes
import mmap

import numpy as np

from tvm_detops.spec.registry import KERNELS
from tvm_detops.spec.signature import Tensor

DIRT = 0x7B  # as a float it is 1e36, and as an index it is far out of bounds

_mprotect = ctypes.CDLL(None).mprotect
_mprotect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


def dirty_array(shape, dtype):
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    room = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * mmap.PAGESIZE), np.uint8)
    body = memory[mmap.PAGESIZE :][:room]
    body.fill(DIRT)
    for start in (0, mmap.PAGESIZE + room):
        assert _mprotect(memory.ctypes.data + start, mmap.PAGESIZE, 0) == 0
    return body[room - size :].view(dtype).reshape(shape)


def call_guarded(kernel, function, arguments):
    """`arguments` lacks the scratch. Returns the kernel's result, and its tensors by name."""
    passed, tensors = [], {}
    for declared, value in zip(KERNELS[kernel].plan.arguments[:-1], arguments, strict=True):
        if isinstance(declared, Tensor):
            original = value if isinstance(value, np.ndarray) else np.from_dlpack(value)
            value = dirty_array(original.shape, original.dtype)
            if not declared.is_output:
                value[...] = original
            tensors[declared] = original, value
        passed.append(value)
    result = function(*passed, dirty_array(1, np.int64))
    if result < 0:
        result = function(*passed, dirty_array(-result, np.int64))
    for declared, (original, copy) in tensors.items():
        if declared.is_output:
            ctypes.memmove(original.ctypes.data, copy.ctypes.data, copy.nbytes)  # from_dlpack may be read-only
        else:
            assert original.tobytes() == copy.tobytes(), f"{kernel} wrote to its input {declared.name}"
    return result, {declared.name: copy for declared, (_, copy) in tensors.items()}
