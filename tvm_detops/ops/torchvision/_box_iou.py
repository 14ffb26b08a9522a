"""torchvision's box_iou."""

import math
from dataclasses import dataclass

import numpy as np

from tvm_detops.ops import _attributes as check
from tvm_detops.ops._devices import gpu_of
from tvm_detops.ops._launch import Launch
from tvm_detops.ops._operator import Operator
from tvm_detops.ops._precision import held_boxes, holds_exactly, in_precision, is_float64
from tvm_detops.ops._tensor_checks import Sizes, box_rows, refuse_gradients
from tvm_detops.runtime.gpu.libraries import Gpu
from tvm_detops.runtime.tensors import FLOAT32, Array, Shape, Tensor, as_floats, like
from tvm_detops.spec.limits import MAX_BOXES, MAX_ELEMENTS, check_limit
from tvm_detops.spec.plans.sources import BOX_FORMATS
from tvm_detops.spec.registry import kernel_in
from tvm_detops.spec.signature import Precision


@dataclass(frozen=True)
class BoxIou(Operator):
    """`box_iou` with its format checked once. Call it with `boxes1` and `boxes2`."""

    _BOX_LISTS = (0, 1)
    fmt: str = "xyxy"

    def __post_init__(self) -> None:
        check.fields(self, fmt=check.among(*BOX_FORMATS))

    def output_shapes(self, boxes1: Shape, boxes2: Shape) -> tuple[Shape, ...]:
        boxes1, boxes2 = check.shape("boxes1", boxes1), check.shape("boxes2", boxes2)
        (pairs,) = self._prepare(boxes1[-2:], boxes2[-2:]).shapes
        try:
            shape = *np.broadcast_shapes(boxes1[:-2], boxes2[:-2]), *pairs
        except ValueError:
            raise ValueError(f"the leading axes of boxes1 {boxes1} and boxes2 {boxes2} do not broadcast") from None
        check_limit("the number of pairs of boxes1 and boxes2", math.prod(shape), MAX_ELEMENTS)
        check_limit("the product of the leading axes of boxes1 and boxes2", math.prod(shape[:-2]), MAX_BOXES)
        return (shape,)

    def __call__(self, boxes1: Tensor, boxes2: Tensor) -> Tensor:
        self._check_if_large(boxes1, boxes2)
        refuse_gradients("box_iou", boxes1=boxes1, boxes2=boxes2)
        first = box_rows(as_floats(boxes1, "boxes1", has_sides=self.fmt != "xyxy"))
        second = box_rows(as_floats(boxes2, "boxes2", has_sides=self.fmt != "xyxy"))
        gpu, launch = gpu_of(boxes1=boxes1, boxes2=boxes2), self._launch(first.shape[-2:], second.shape[-2:])
        if first.dtype is second.dtype is FLOAT32:
            return like(boxes1, self._run(launch, gpu, first, second))
        gives_float64 = _gives_float64(boxes1, first) or _gives_float64(boxes2, second)
        is_held = not gives_float64 and all(held_boxes(one, self.fmt) is not None for one in (first, second))
        precision: Precision = "float32" if is_held else "float64"
        launch = self._launch(first.shape[-2:], second.shape[-2:], precision)
        ious = self._run(launch, gpu, in_precision(precision, first), in_precision(precision, second))
        return like(boxes1, ious if gives_float64 else in_precision("float32", ious))

    def _run(self, launch: Launch, gpu: Gpu | None, first: Array, second: Array) -> Array:
        if first.ndim == second.ndim == 2:
            return launch.run(gpu, first, second)[0][0]
        (shape,) = self.output_shapes(first.shape, second.shape)
        ious = (gpu or np).empty(shape, first.dtype)
        for index in np.ndindex(shape[:-2]) if math.prod(shape) else ():
            ious[index] = launch.run(gpu, _broadcast_item(first, index), _broadcast_item(second, index))[0][0]
        return ious

    def _prepare(self, boxes1: Shape, boxes2: Shape, precision: Precision = "float32") -> Launch:
        sizes = Sizes()
        sizes.match("boxes1", boxes1, "rows", 4)
        sizes.match("boxes2", boxes2, "columns", 4)
        return Launch(kernel_in(precision, "box_iou"), sizes, False, box_format=BOX_FORMATS.index(self.fmt))


def _gives_float64(given: Tensor, read: Array) -> bool:
    """As in torchvision, integers give float32. A list has no type, and does so if float32 holds it."""
    return is_float64(given) if hasattr(given, "dtype") else not holds_exactly(read)


def _broadcast_item(batch: Array, index: Shape) -> Array:
    leading = batch.shape[:-2]
    return batch[tuple(place % size for place, size in zip(index[len(index) - len(leading) :], leading, strict=True))]


_operator = check.cached(BoxIou)


def box_iou(boxes1: Tensor, boxes2: Tensor, fmt: str = "xyxy") -> Tensor:
    """The IoU of every pair, [..., N, M], in float64 if either is and otherwise in float32. Two empty boxes give NaN.

    Args:
        boxes1: [..., N, 4].
        boxes2: [..., M, 4].
        fmt: "xyxy", "xywh" or "cxcywh".
    """
    return _operator(fmt)(boxes1, boxes2)
