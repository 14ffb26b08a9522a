"""A call's tensors before a kernel has them: quantised ones, checks, and where they are. Errors name the argument.

A call runs where its tensors are. Reading a value on a GPU means waiting for it, so values there are checked only by a
call that `waits` anyway.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from tvm_detops.ops import _attributes as check
from tvm_detops.runtime.forks import delaying_forks
from tvm_detops.runtime.gpu.libraries import Gpu, GpuArray, gpu_holding
from tvm_detops.runtime.imported import imported
from tvm_detops.runtime.recording import needs_gradients
from tvm_detops.runtime.tensors import (
    INT32,
    INT64,
    Array,
    Shape,
    Tensor,
    as_array,
    as_integers,
    as_real,
    contiguous,
    shape_of,
)
from tvm_detops.spec.call import Input, Within
from tvm_detops.spec.limits import MAX_ELEMENTS, check_limit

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


class Sizes(dict[str, int]):
    """Named dimensions. The first shape that has one sets it, and the others must agree."""

    @cached_property
    def _origins(self) -> dict[str, str]:
        return {}

    def match(self, name: str, shape: Any, *pattern: str | int) -> Shape:
        shape = check.shape(name.partition(",")[0], shape)
        wanted = [self.get(extent, extent) if isinstance(extent, str) else extent for extent in pattern]
        if len(shape) != len(wanted) or any(
            size != extent for size, extent in zip(shape, wanted, strict=True) if not isinstance(extent, str)
        ):
            names, sizes = (", ".join(map(str, extents)) for extents in (pattern, wanted))
            others = " and ".join(
                dict.fromkeys(self._origins[one] for one in map(str, pattern) if one in self._origins)
            )
            reason = ("" if sizes == names else f" = ({sizes})") + (f" to fit {others}" if others else "")
            raise ValueError(f"{name} must have the shape ({names}){reason}, not {shape}")
        check_limit(f"the number of elements in {name}", math.prod(shape), MAX_ELEMENTS)
        for extent, size in zip(pattern, shape, strict=True):
            if isinstance(extent, str) and extent not in self:
                self[extent], self._origins[extent] = size, name.partition(",")[0]
        return tuple(shape)


def box_rows(array: Array, columns: int = 4) -> Array:
    """An empty list stands for no boxes."""
    return array.reshape(0, columns) if array.shape == (0,) else array


def counts_of(value: Tensor, name: str, rows: int, rows_name: str, waits: bool = False) -> Array:
    """How many of the rows each image has."""
    counts = as_integers(value, name, INT32)
    if counts.ndim != 1:
        raise ValueError(f"{name} must have one count for each image, not the shape {counts.shape}")
    if isinstance(counts, GpuArray) and not waits:
        return counts
    listed = counts.tolist()
    if listed and min(listed) < 0:
        raise ValueError(f"{name} must not be negative, but holds {min(listed)}")
    if sum(listed) != rows:
        raise ValueError(f"{name} must add up to the {rows} rows of {rows_name}, not to {sum(listed)}")
    return counts


def check_image_indices(indices: Array, name: str, images: int) -> None:
    if not isinstance(indices, GpuArray) and np.count_nonzero(indices.view(np.uint32) >= images):
        wrong = indices[(indices < 0) | (indices >= images)][0]
        raise ValueError(f"{name} must be at least 0 and under the number of images, {images}, but holds {wrong}")


def image_indices_within(indices: Input, images: int) -> tuple[Within, ...]:
    """The conditions under which `check_image_indices` passes."""
    return (Within(indices.slot, 0, min(images, MAX_ELEMENTS) - 1),) if indices.size else ()


def refuse_gradients(operator: str, **tensors: Tensor) -> None:
    for name, value in tensors.items() if imported("torch") else ():
        for tensor in value if isinstance(value, list | tuple) else [value]:
            if needs_gradients(tensor):
                raise ValueError(
                    f"{name} needs gradients, which {operator} does not compute; use torch.no_grad() or detach it"
                )


def gpu_of(**tensors: Tensor) -> Gpu | None:
    """The GPU that holds them all, or None if the CPU does. Plain lists of numbers go with either."""
    for value in tensors.values():
        if type(value) is not np.ndarray and value is not None:
            break
    else:
        return None
    places: dict[Gpu | None, str] = {}
    for name, value in tensors.items():
        is_list = isinstance(value, list | tuple)
        for tensor in value if is_list and value and hasattr(value[0], "shape") else [unwrapped(value)]:
            if not (tensor is None or isinstance(tensor, list | tuple | range | np.generic)):
                places.setdefault(gpu_holding(tensor), name)
    if len(places) > 1:
        found = " and ".join(f"{name} on {gpu or 'the CPU'}" for gpu, name in places.items())
        raise ValueError(f"a call's tensors must be on one device and, on a GPU, of one library; but it has {found}")
    return next(iter(places), None)


def refuse_gpu(operator: str, **tensors: Tensor) -> None:
    if gpu := gpu_of(**tensors):
        raise ValueError(f"{operator} runs only on the CPU, but {next(iter(tensors))} is on {gpu}")


def joined(gpu: Gpu | None, arrays: Sequence[Array]) -> Array:
    if gpu is None:
        return np.concatenate(arrays)
    return GpuArray(
        gpu, gpu.library.concatenate([*map(gpu.tensor_of, arrays)]), np.result_type(*(one.dtype for one in arrays))
    )


def image_of_each_row(gpu: Gpu | None, counts: Array, rows: int) -> Array:
    """On a GPU the counts may not add up, and the rows beyond them are then in no image."""
    if gpu is None:
        return np.arange(len(counts), dtype=INT32).repeat(counts)
    if not isinstance(counts, GpuArray):  # they may differ in each call, and an upload would wait
        filled = gpu.empty((rows,), INT32)
        for image, (start, end) in enumerate(pairwise(accumulate(counts.tolist(), initial=0))):
            filled[start:end] = image
        return filled
    library = gpu.library
    ends = library.cumsum(counts.contiguous(INT64).clip(0, rows).tensor, 0)
    images = library.searchsorted(ends, gpu.make(library.arange, rows, INT64), side="right")
    return as_integers(images, "images", INT32)


def kept_where_listed(gpu: Gpu | None, scores: Array, labels: Array, listed: Sequence[int]) -> Array:
    """The scores, with NaN for those whose labels are not listed."""
    if gpu is None:
        with delaying_forks():  # `isin` may import numpy.ma
            return np.where(np.isin(labels, listed), scores, np.float32("nan"))
    nothing = gpu.tensor_of(np.full(1, np.nan, scores.dtype))
    known, own = gpu.tensor_of(np.array(sorted(listed) or [0], INT64)), gpu.tensor_of(labels)
    nearest = known[gpu.library.searchsorted(known, own).clip(0, len(known) - 1)]  # `isin` may wait for the GPU
    return GpuArray(
        gpu, gpu.library.where((nearest == own) & bool(listed), gpu.tensor_of(scores), nothing), scores.dtype
    )
