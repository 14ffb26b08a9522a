"""Checks of a call's tensors. Each error names the argument.

Reading a value on a GPU means waiting for it, so values there are checked only by a call that `waits` anyway.
"""

import math
import sys
from functools import cached_property
from typing import Any

import numpy as np

from tvm_detops.ops import _attributes as check
from tvm_detops.runtime.gpu.arrays import GpuArray
from tvm_detops.runtime.tensors import INT32, Array, Shape, Tensor, as_integers, is_torch
from tvm_detops.spec.call import Input, Within
from tvm_detops.spec.limits import MAX_ELEMENTS, check_limit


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
    if min(listed, default=0) < 0:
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
    for name, value in tensors.items() if "torch" in sys.modules else ():
        for tensor in value if isinstance(value, list | tuple) else [value]:
            if is_torch(tensor) and tensor.requires_grad and sys.modules["torch"].is_grad_enabled():
                raise ValueError(
                    f"{name} needs gradients, which {operator} does not compute; use torch.no_grad() or detach it"
                )
