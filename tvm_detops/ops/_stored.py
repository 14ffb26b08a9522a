"""Tensors that kernels read as they are stored: float32, float16, or quantised."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tvm_detops.ops import _attributes as check
from tvm_detops.runtime.tensors import FLOAT32, Array, Shape, Tensor, as_array, as_real, contiguous, like, shape_of

_UINT8, _UINT16 = np.dtype("uint8"), np.dtype("uint16")
# For each type: its storage, the type that a kernel takes it as, and its sign bit.
_INTEGERS = {
    _UINT8: ("q8", _UINT8, 0),
    np.dtype("int8"): ("q8", _UINT8, 0x80),
    _UINT16: ("q16", _UINT16, 0),
    np.dtype("int16"): ("q16", _UINT16, 0x8000),
}


@dataclass(frozen=True, eq=False)
class Quantized:
    """A tensor of 8- or 16-bit integers that stand for `(data - zero_point) * scale`. The data is not copied."""

    data: Tensor
    scale: float
    zero_point: int = 0

    def __post_init__(self) -> None:
        dtype = (self.data if type(self.data) is np.ndarray else as_array(self.data, "data")).dtype
        if dtype not in _INTEGERS:
            raise TypeError(f"data must hold uint8, int8, uint16 or int16, not {dtype}")
        lowest = -_INTEGERS[dtype][2]
        highest = lowest + 256**dtype.itemsize - 1
        if type(self.scale) is not float or not 1e-30 < self.scale < 1e30:
            check.settle(self, scale=check.positive("scale", check.lone("scale", self.scale)))
        if type(self.zero_point) is not int or not lowest <= self.zero_point <= highest:
            zero_point = check.lone("zero_point", self.zero_point)
            check.settle(self, zero_point=check.integer("zero_point", zero_point, lowest, highest))

    @property
    def shape(self) -> Shape:
        return shape_of(self.data, "data")


class Stored:
    """A tensor in the caller's type, and the arguments that a kernel takes for it."""

    __slots__ = ("arguments", "array", "storage")  # which are quicker to set than a named tuple is to make
    storage: str
    array: Array
    arguments: tuple[Any, ...]


def stored(value: Tensor, name: str, keeps_float16: bool = True) -> Stored:
    read = Stored()
    if isinstance(value, Quantized):
        array = value.data
        if type(array) is not np.ndarray or not array.flags.carray:
            array = as_array(array, name)
            array = contiguous(array, array.dtype)
        read.storage, bits, sign_bit = _INTEGERS[array.dtype]
        read.arguments = array.view(bits) if sign_bit else array, value.scale, value.zero_point, sign_bit
    elif (array := as_real(value, name, keeps_float16)).dtype == FLOAT32:
        read.storage, read.arguments = "float32", (array,)
    else:
        read.storage, read.arguments = "float16", (array.view(_UINT16),)
    read.array = array
    return read


def as_bytes(tensor: Stored, name: str) -> tuple[Any, ...]:
    """The arguments for a "float32_or_q8" tensor."""
    if tensor.storage == "q16":
        raise TypeError(f"{name} must be float32, or quantised to 8 bits")
    return tensor.arguments if tensor.storage == "q8" else (tensor.array.view(np.uint8), 0.0, 0, 0)


def stored_like(given: Tensor, read: Stored, result: Array) -> Tensor:
    """A kernel's output, in the type and with the quantisation of the input that was `given`, and `read` from it."""
    if isinstance(given, Quantized):
        return Quantized(like(given.data, result.view(read.array.dtype)), given.scale, given.zero_point)
    return like(given, result.view(read.array.dtype))


def unwrapped(value: Tensor) -> Tensor:
    return value.data if isinstance(value, Quantized) else value
