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


def _call_in_parts(function, arguments, outputs, parts):
    """No part sees what another wrote, and no two may write to one byte: so they may run side by side."""
    before, written = arguments[: -outputs - 2], arguments[-outputs:]
    words = -function(*before, 0, parts, *written, dirty_array(1, np.int64))
    written = [*written, dirty_array(max(words, 1), np.int64)]
    memory = [array.reshape(-1).view(np.uint8) for array in written]
    merged = [one.copy() for one in memory]
    for part in range(parts):
        assert function(*before, part, parts, *written) >= 0
        for own, so_far in zip(memory, merged, strict=True):
            changed = np.flatnonzero(own != DIRT)
            assert (so_far[changed] == DIRT).all(), "two parts wrote to one place"
            so_far[changed], own[changed] = own[changed], DIRT
    for own, whole in zip(memory, merged, strict=True):
        own[:] = whole
    return function(*before, parts, parts, *written)


def call_guarded(kernel, function, arguments, parts=1):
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
    if parts > 1 and KERNELS[kernel].plan.can_split:
        result = _call_in_parts(function, passed, len(KERNELS[kernel].plan.outputs), parts)
    elif (result := function(*passed, dirty_array(1, np.int64))) < 0:
        result = function(*passed, dirty_array(-result, np.int64))
    for declared, (original, copy) in tensors.items():
        if declared.is_output:
            ctypes.memmove(original.ctypes.data, copy.ctypes.data, copy.nbytes)  # from_dlpack may be read-only
        else:
            assert original.tobytes() == copy.tobytes(), f"{kernel} wrote to its input {declared.name}"
    return result, {declared.name: copy for declared, (_, copy) in tensors.items()}
