"""What prior generators share: they read only shapes, and are computed once for each."""

from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import Any

from numpy.typing import NDArray

from tvm_detops.ops import _attributes as check
from tvm_detops.runtime.tensors import Shape, Tensor

CACHED_RESULTS = 32
LARGEST_CACHED = 1 << 20  # elements of one output, so the cache holds at most 256 MiB

Generate = Callable[..., tuple[NDArray[Any], ...]]


def height_and_width(value: Tensor | Shape, name: str) -> tuple[int, int]:
    """Of an NCHW array or shape, or a plain (height, width)."""
    shape = getattr(value, "shape", None)
    if shape is not None and len(shape) == 4:
        return int(shape[2]), int(shape[3])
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


@lru_cache(maxsize=CACHED_RESULTS)
def _remembered(generate: Generate, *key: Hashable) -> tuple[NDArray[Any], ...]:
    return generate(*key)


def generate_once(elements: int, generate: Generate, *key: Hashable) -> list[NDArray[Any]]:
    """`generate(*key)`, from the cache where it can be. The caller gets copies, and may write to them."""
    if elements > LARGEST_CACHED:
        return list(generate(*key))
    return [array.copy() for array in _remembered(generate, *key)]
