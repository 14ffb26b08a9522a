"""Calls a kernel so that its faults show: tensors touch an unreadable page, and scratch and outputs are dirty."""

import ctypes
import math
import mmap
from functools import cache
from typing import NamedTuple

import numpy as np

from tvm_detops.spec.registry import KERNELS
from tvm_detops.spec.signature import Tensor

DIRT = 0x7B  # as a float it is 1e36, and as an index it is far out of bounds

_mprotect = ctypes.CDLL(None).mprotect
_mprotect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


class Guard(NamedTuple):
    """One side of a tensor at a time can touch a page, unless its size is a multiple of the page's."""

    is_before: bool = False
    dirt: int = DIRT


# 0xFF is NaN or -1, and 0x81 a negative denormal or an index far below zero.
GUARDS = Guard(), Guard(True, 0xFF), Guard(False, 0x81), Guard(True, 0x00)


def dirty_array(shape, dtype, guard=GUARDS[0]):
    size = math.prod(shape if np.iterable(shape) else [shape]) * np.dtype(dtype).itemsize
    room = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * mmap.PAGESIZE, mmap.MAP_PRIVATE), np.uint8)
    body, address = memory[mmap.PAGESIZE :][:room], memory.ctypes.data
    body.fill(guard.dirt)
    for start in (0, mmap.PAGESIZE + room):
        assert _mprotect(address + start, mmap.PAGESIZE, 0) == 0
    return (body[:size] if guard.is_before else body[room - size :]).view(dtype).reshape(shape)


def _call_in_parts(function, arguments, outputs, parts, guard):
    """No part sees what another wrote, and no two may write to one byte: so they may run side by side."""
    before, written = arguments[: -outputs - 2], arguments[-outputs:]
    words = -function(*before, 0, parts, *written, dirty_array(1, np.int64, guard))
    written = [*written, dirty_array(max(words, 1), np.int64, guard)]
    memory = [array.reshape(-1).view(np.uint8) for array in written]
    merged = [one.copy() for one in memory]
    for part in range(parts):
        assert function(*before, part, parts, *written) >= 0
        for own, so_far in zip(memory, merged, strict=True):
            changed = np.flatnonzero(own != guard.dirt)
            assert (so_far[changed] == guard.dirt).all(), "two parts wrote to one place"
            so_far[changed], own[changed] = own[changed], guard.dirt
    for own, whole in zip(memory, merged, strict=True):
        own[:] = whole
    return function(*before, parts, parts, *written)


def call_guarded(kernel, function, arguments, parts=1, guard=GUARDS[0]):
    """`arguments` lacks the scratch. Returns the kernel's result, and its tensors by name."""
    passed, tensors, plan = [], {}, KERNELS[kernel].plan
    for declared, value in zip(declared_arguments(kernel), arguments, strict=True):
        if isinstance(declared, Tensor):
            original = value
            value = dirty_array(original.shape, original.dtype, guard)
            if not declared.is_output:
                value[...] = original
            tensors[declared] = original, value
        passed.append(value)
    if parts > 1 and plan.can_split:
        result = _call_in_parts(function, passed, len(plan.outputs), parts, guard)
    elif (result := function(*passed, dirty_array(1, np.int64, guard))) < 0:
        result = function(*passed, dirty_array(-result, np.int64, guard))
    for declared, (original, copy) in tensors.items():
        if declared.is_output:
            original[...] = copy
        else:
            assert original.tobytes() == copy.tobytes(), f"{kernel} wrote to its input {declared.name}"
    return result, {declared.name: copy for declared, (_, copy) in tensors.items()}


@cache
def declared_arguments(kernel):
    return KERNELS[kernel].plan.arguments[:-1]
