"""Quantised tensors, which kernels read as they are stored."""

from dataclasses import dataclass

import numpy as np

from tvm_detops.ops import _attributes as check
from tvm_detops.runtime.tensors import Array, Shape, Tensor, as_array, as_real, contiguous, shape_of

_RANGES = {np.dtype(name): (np.iinfo(name).min, np.iinfo(name).max) for name in ("uint8", "int8", "uint16", "int16")}


@dataclass(frozen=True, eq=False)
class Quantized:
    """A tensor of 8- or 16-bit integers that stand for `(data - zero_point) * scale`. The data is not copied."""

    data: Tensor
    scale: float
    zero_point: int = 0

    def __post_init__(self) -> None:
        dtype = (self.data if type(self.data) is np.ndarray else as_array(self.data, "data")).dtype
        if dtype not in _RANGES:
            raise TypeError(f"data must hold uint8, int8, uint16 or int16, not {dtype}")
        lowest, highest = _RANGES[dtype]
        if type(self.scale) is not float or not 1e-30 < self.scale < 1e30:
            check.settle(self, scale=check.positive("scale", check.lone("scale", self.scale)))
        if type(self.zero_point) is not int or not lowest <= self.zero_point <= highest:
            zero_point = check.lone("zero_point", self.zero_point)
            check.settle(self, zero_point=check.integer("zero_point", zero_point, lowest, highest))

    @property
    def shape(self) -> Shape:
        return shape_of(self.data, "data")


def in_storage(value: Tensor, name: str, keeps_float16: bool = True) -> Array | Quantized:
    """Contiguous, and as it is stored: in float32, in float16, or quantised."""
    if not isinstance(value, Quantized):
        return as_real(value, name, keeps_float16)
    if type(value) is Quantized and type(value.data) is np.ndarray and value.data.flags.carray:
        return value
    array = as_array(value.data, name)
    return Quantized(contiguous(array, array.dtype), value.scale, value.zero_point)


def unwrapped(value: Tensor) -> Tensor:
    return value.data if isinstance(value, Quantized) else value
