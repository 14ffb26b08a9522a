"""torchvision's box_iou."""

import math
from dataclasses import dataclass

import numpy as np

from tvm_detops.ops import _attributes as check
from tvm_detops.ops._binding import bind
from tvm_detops.ops._operator import Operator
from tvm_detops.ops._precision import held_boxes, holds_exactly, in_precision, is_float64, result_in
from tvm_detops.ops._tensor_checks import Sizes, box_rows, refuse_gradients
from tvm_detops.runtime.gpu.libraries import Gpu
from tvm_detops.runtime.tensors import FLOAT32, Array, Shape, Tensor, as_floats, like
from tvm_detops.spec.call import Call, Input
from tvm_detops.spec.limits import MAX_BOXES, MAX_ELEMENTS, check_limit
from tvm_detops.spec.plans.sources import BOX_FORMATS
from tvm_detops.spec.registry import kernel_in
from tvm_detops.spec.signature import Precision


@dataclass(frozen=True)
class BoxIou(Operator):
    """`box_iou` with its format checked once. Call it with `boxes1` and `boxes2`."""

    _INPUTS, _BOX_LISTS = ("boxes1", "boxes2"), (0, 1)
    fmt: str = "xyxy"

    def __post_init__(self) -> None:
        check.fields(self, fmt=check.among(*BOX_FORMATS))

    def output_shapes(self, boxes1: Shape, boxes2: Shape) -> tuple[Shape, ...]:
        boxes1, boxes2 = check.shape("boxes1", boxes1), check.shape("boxes2", boxes2)
        (pairs,) = self._result_shapes(boxes1[-2:], boxes2[-2:])
        try:
            shape = *np.broadcast_shapes(boxes1[:-2], boxes2[:-2]), *pairs
        except ValueError:
            raise ValueError(f"the leading axes of boxes1 {boxes1} and boxes2 {boxes2} do not broadcast") from None
        check_limit("the number of pairs of boxes1 and boxes2", math.prod(shape), MAX_ELEMENTS)
        check_limit("the product of the leading axes of boxes1 and boxes2", math.prod(shape[:-2]), MAX_BOXES)
        return (shape,)

    def __call__(self, boxes1: Tensor, boxes2: Tensor) -> Tensor:
        return self._run(boxes1, boxes2)

    def _convert(self, gpu: Gpu | None, boxes1: Tensor, boxes2: Tensor) -> Tensor:
        refuse_gradients("box_iou", boxes1=boxes1, boxes2=boxes2)
        first = box_rows(as_floats(boxes1, "boxes1", has_sides=self.fmt != "xyxy"))
        second = box_rows(as_floats(boxes2, "boxes2", has_sides=self.fmt != "xyxy"))
        if first.dtype is second.dtype is FLOAT32:
            return self._run_each(gpu, first, second)
        self._check_shapes(first.shape, second.shape)
        gives_float64 = _gives_float64(boxes1, first) or _gives_float64(boxes2, second)
        if not gives_float64 and all(held_boxes(one, self.fmt) is not None for one in (first, second)):
            return self._run_each(gpu, in_precision("float32", first), in_precision("float32", second))
        ious = self._run_each(gpu, in_precision("float64", first), in_precision("float64", second), "float64")
        return ious if gives_float64 else result_in(FLOAT32, ious)

    def _run_each(self, gpu: Gpu | None, first: Array, second: Array, *precision: Precision) -> Tensor:
        if first.ndim <= 2 and second.ndim <= 2:
            return self._runner(gpu, (first, second), *precision)(first, second)
        (shape,) = self.output_shapes(first.shape, second.shape)
        ious = like(None, (gpu or np).empty(shape, first.dtype))
        for index in np.ndindex(shape[:-2]) if math.prod(shape) else ():
            ious[index] = self._run_each(gpu, _broadcast_item(first, index), _broadcast_item(second, index), *precision)
        return ious

    def _bind(self, boxes1: Input, boxes2: Input, precision: Precision = "float32") -> Call:
        Sizes().match("boxes1", boxes1.shape, "rows", 4)
        Sizes().match("boxes2", boxes2.shape, "columns", 4)
        kernel = kernel_in(precision, "box_iou")
        return bind(kernel, {}, first=boxes1, second=boxes2, box_format=BOX_FORMATS.index(self.fmt)).call()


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
