"""Whether a call computes in float32 or in float64. Values on a GPU are not looked at, since that means waiting."""

from collections.abc import Iterable
from fractions import Fraction
from functools import lru_cache, partial
from typing import Any

import numpy as np

from tvm_detops.ops import _attributes as check
from tvm_detops.ops._inputs import Quantized
from tvm_detops.runtime.forks import delaying_forks
from tvm_detops.runtime.gpu.libraries import GpuArray
from tvm_detops.runtime.tensors import FLOAT32, FLOAT64, Array, Tensor, as_array, as_floats, contiguous, is_wide, like

IOU_ERROR = 2.0**-19  # twice the relative error of a float32 IoU, of `held_boxes`
SMALLEST, LARGEST = 2.0**-20, 2.0**24  # of corners whose IoU neither underflows nor overflows in float32
MOST_ROUNDING = 1e-3  # of a box's side, where the framework has only float32


def is_float64(given: Tensor) -> bool:
    """By its own type, which a list does not have."""
    dtype = getattr(given, "dtype", None)
    return dtype.kind == "f" and dtype.itemsize >= 8 if isinstance(dtype, np.dtype) else "float64" in str(dtype)


def widened_like(given: Tensor, result: Tensor) -> Tensor:
    """For an operator that computes in float32, and whose framework answers in the type that it is given."""
    return result_in(FLOAT64, result) if is_float64(given) else result


def result_in(dtype: np.dtype[Any], result: Tensor) -> Tensor:
    """A call's result in another type, on the same device."""
    return like(None, contiguous(as_array(result, "the result"), dtype))


@np.errstate(over="ignore", invalid="ignore")
def in_precision(in_float64: bool, arrays: Iterable[Array | None]) -> list[Array]:
    """With those of real numbers all in float64, or all in float32."""
    dtype = FLOAT64 if in_float64 else FLOAT32
    return [contiguous(one, dtype) if one is not None and one.dtype.kind == "f" else one for one in arrays]


@np.errstate(over="ignore", invalid="ignore")
def holds_exactly(array: Array) -> bool:
    """Whether float32 does. The array is float32 or float64."""
    if array.dtype == FLOAT32 or isinstance(array, GpuArray):
        return bool(array.dtype == FLOAT32)
    return not (abs(array.astype(FLOAT32) - array) > 0).any()


@np.errstate(over="ignore", invalid="ignore")
def _corners(boxes: Array, box_format: str) -> Array:
    if box_format == "xyxy":
        return boxes
    position, size = boxes[..., :2], boxes[..., 2:]
    sides = (position, position + size) if box_format == "xywh" else (position - size / 2, position + size / 2)
    return np.concatenate(sides, -1)


@np.errstate(over="ignore", invalid="ignore")
def held_boxes(boxes: Array, box_format: str) -> Array | None:
    """In float32, if that holds them and their corners exactly, and has the range for their areas."""
    if boxes.dtype == FLOAT32 or isinstance(boxes, GpuArray):
        return boxes if boxes.dtype == FLOAT32 else None
    if np.count_nonzero(differs := (rounded := boxes.astype(FLOAT32)) != boxes) and not np.isnan(boxes[differs]).all():
        return None
    sizes = abs(corners := rounded if box_format == "xyxy" else _corners(boxes, box_format))
    is_extreme = (sizes > LARGEST) & (sizes < np.inf) | (sizes < SMALLEST) & (sizes > 0)
    return rounded if not np.count_nonzero(is_extreme) and holds_exactly(corners) else None


@np.errstate(over="ignore", invalid="ignore")
def held_scores(scores: Array, threshold: float | None) -> Array | None:
    """In float32, if rounding makes no new tie, and takes none across the threshold."""
    if scores.dtype == FLOAT32 or isinstance(scores, GpuArray):
        return scores if scores.dtype == FLOAT32 else None
    rounded = scores.astype(FLOAT32)
    if threshold is not None and np.count_nonzero((scores > threshold) != (rounded > check.as_stored(threshold))):
        return None
    if not np.count_nonzero(rounded != scores):
        return rounded
    ties = _ties(rounded)
    return None if ties and ties > _ties(scores) else rounded


def _ties(scores: Array) -> int:
    (ordered := scores.flatten()).sort()
    return int(np.count_nonzero(ordered[1:] == ordered[:-1]))


@np.errstate(invalid="ignore")
def compares_exactly(boxes: Array, box_format: str, iou_threshold: float) -> bool:
    """Whether no IoU of these held boxes can round to the threshold, unless it is the threshold.

    With whole corners an IoU is a fraction, and two fractions differ by at least 1 over their denominators' product.
    """
    if np.count_nonzero(np.floor(corners := _corners(boxes, box_format)) != corners):
        return False
    areas = abs((corners[:, 2] - corners[:, 0]) * (corners[:, 3] - corners[:, 1]))
    return bool(2 * areas.max() * _denominator(iou_threshold) < 2**24)


@lru_cache
def _denominator(threshold: float) -> float:
    """Infinite unless the threshold is the float nearest to a simple fraction."""
    if 0 <= threshold <= 1 and float(fraction := Fraction(threshold).limit_denominator(100)) == threshold:
        return fraction.denominator
    return np.inf


def needs_float64(boxes: Array, *given: Tensor) -> bool:
    """For an operator that answers in the type of the `given` tensors. Lists and integers have no such type."""
    return any(map(is_float64, given)) or not holds_exactly(boxes)


def refuse_rounding(given: Tensor, name: str, has_sides: bool = False) -> None:
    """For an operator that has only float32. Every four values are a box's corners, or its centre and its sides."""
    if type(given) is Quantized or not is_wide((array := as_array(given, name)).dtype):
        return
    if not array.size or (isinstance(array, GpuArray) and array.gpu.is_capturing()):
        return
    wide = as_floats(given, name)
    with np.errstate(over="ignore", invalid="ignore"), delaying_forks():  # `median` imports numpy.ma
        boxes = np.asarray(wide.tolist() if isinstance(wide, GpuArray) else wide).reshape(-1, 4)
        sides = abs(boxes[:, 2:] if has_sides else boxes[:, 2:] - boxes[:, :2])
        if not (usual := sides[(sides > 0) & (sides < np.inf)]).size:
            return
        errors = abs(boxes.astype(FLOAT32) - boxes)  # a sliver among usual boxes is no reason to refuse them all
        is_moved = errors > MOST_ROUNDING * np.tile(np.maximum(sides, np.median(usual)), 2)
    if (moved := is_moved.nonzero()[0]).size:
        raise ValueError(
            f"{name} has the box {boxes[moved[0]].tolist()}, which would change shape in float32, the widest type "
            "that this operator has; measure the boxes from an origin that is near to them"
        )


refuse_rounded_centres = partial(refuse_rounding, has_sides=True)
