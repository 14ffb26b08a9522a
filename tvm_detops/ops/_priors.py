"""What prior generators share: they read only shapes, and are computed once for each."""

from collections.abc import Hashable
from typing import Any, TypeAlias

from numpy.typing import NDArray

from tvm_detops.ops import _attributes as check
from tvm_detops.ops._memo import Memo
from tvm_detops.runtime.tensors import Shape, Tensor

Outputs: TypeAlias = tuple[NDArray[Any], ...]

CACHE: Memo[Hashable, Outputs] = Memo(capacity=32)
LARGEST_CACHED = 1 << 20  # elements of one output, so the cache holds at most 256 MiB


def height_and_width(value: Tensor | Shape, name: str) -> tuple[int, int]:
    """Of an NCHW array or shape, or a plain (height, width)."""
    shape = getattr(value, "shape", None)
    if shape is not None and len(shape) == 4:
        return shape[2], shape[3]
    if shape is None and isinstance(value, list | tuple):
        if len(value) in (2, 4) and all(type(size) is int and size >= 0 for size in value):
            return value[-2], value[-1]
        shape = _nested_shape(value) if value and isinstance(value[0], list | tuple) else check.shape(name, value)
        if len(shape) == 4 or (len(shape) == 2 and not isinstance(value[0], list | tuple)):
            return shape[-2], shape[-1]
    if shape is None:
        raise TypeError(f"{name} must be an NCHW array or a shape, not {type(value).__name__}")
    raise ValueError(f"{name} must be an NCHW array, its shape, or (height, width), not of the shape {tuple(shape)}")


def _nested_shape(value: Any) -> Shape:
    return (len(value), *(_nested_shape(value[0]) if value else ())) if isinstance(value, list | tuple) else ()


def remember_priors(key: Hashable, priors: Outputs) -> Outputs:
    """The key must hold every attribute and shape that the priors depend on. Callers hand out only copies."""
    return CACHE.keep(key, priors) if priors[0].size <= LARGEST_CACHED else priors
