"""What the operators share that take one image's boxes and return the indices of those kept."""

import math
import threading
from typing import Any, ClassVar, NamedTuple

import numpy as np

from tvm_detops.ops import _attributes as check
from tvm_detops.ops._devices import gpu_of
from tvm_detops.ops._launch import Launch
from tvm_detops.ops._operator import Operator
from tvm_detops.runtime.gpu.libraries import Gpu
from tvm_detops.runtime.kernel import Choice, Kernel, prepared
from tvm_detops.runtime.tensors import (
    FLOAT32,
    INT32,
    INT64,
    Array,
    Shape,
    Tensor,
    as_float32,
    as_integers,
    as_real,
    like,
)
from tvm_detops.spec.limits import MAX_BOXES, check_limit
from tvm_detops.spec.plans.sources import BOX_FORMATS
from tvm_detops.spec.registry import KERNELS

REUSED_ROWS = 8192
_AGNOSTIC, _BY_CLASS = Kernel("nms", "boxes"), Kernel("nms_classes", "boxes")


class PaddedIndices(NamedTuple):
    indices: Tensor  # int64; zero from row `count` on
    count: Tensor  # int32 []


class IndexOperator(Operator):
    _CLASSES: ClassVar[str] = "classes"  # what the framework calls that argument
    padded: bool
    _limit: int | None
    _settings: tuple[float, ...]

    def _configure(
        self,
        iou_threshold: float,
        lowest_score: float = -math.inf,
        limit: int | None = None,
        box_format: str = "xyxy",
        keeps_nan: bool = False,
    ) -> None:
        if self.padded:
            check_limit("with padded=True, max_detections or top_k", limit or 0, MAX_BOXES)
        source, most = (keeps_nan, BOX_FORMATS.index(box_format)), MAX_BOXES if limit is None else min(limit, MAX_BOXES)
        check.settle(self, _limit=limit, _settings=(*source, lowest_score, iou_threshold, MAX_BOXES, most, self.padded))

    def output_shapes(
        self, boxes: Shape, scores: Shape | None = None, classes: Shape | None = None
    ) -> tuple[Shape, ...]:
        """The shape of each output. Without `padded`, the number of indices is an upper bound."""
        boxes = check.shape("boxes", boxes)
        scores = boxes[:1] if scores is None else check.shape("scores", scores)
        rows = self._rows(self._count(boxes, scores, None if classes is None else check.shape(self._CLASSES, classes)))
        return ((rows,), ()) if self.padded else ((rows,),)

    def __call__(self, boxes: Tensor, scores: Tensor, classes: Tensor | None = None) -> Tensor:
        if (  # the usual call, for which the general path would take as long as the kernel
            type(boxes) is type(scores) is np.ndarray
            and boxes.dtype is scores.dtype is FLOAT32
            and classes is None
            and not self.padded
            and boxes.shape == (count := scores.size, 4)
            and 0 < count <= REUSED_ROWS
            and scores.ndim == boxes.flags.carray == scores.flags.carray == 1
        ):
            indices, outputs = taken = spare.pop() if (spare := _thread.spare) else _outputs_to_reuse()
            kept = indices[: _AGNOSTIC.run((count,), (scores, boxes) + self._settings + outputs)].copy()  # noqa: RUF005
            spare.append(taken)
            return kept
        self._check_if_large(boxes, scores, classes)
        corners, values = as_float32(boxes, "boxes"), as_real(scores, "scores")
        labels = None if classes is None else as_integers(classes, self._CLASSES, INT64, whole_floats=True)
        count = self._count(corners.shape, values.shape, None if labels is None else labels.shape)
        inputs = (values, corners) if labels is None else (values, labels, corners)
        if (corners is not boxes or values is not scores or labels is not classes) and (
            gpu := gpu_of(boxes=boxes, scores=scores, **{self._CLASSES: classes})
        ):
            return self._run_on(gpu, count, inputs)
        if count and (rows := self._rows(count)):
            indices, counts = np.empty(rows, INT64), np.empty((), INT32)
            kept = (_AGNOSTIC if labels is None else _BY_CLASS).run(
                (count,), (*inputs, *self._settings, indices, counts)
            )
        else:
            indices, counts, kept = np.zeros(self._rows(count), INT64), np.zeros((), INT32), 0
        if self.padded:
            return PaddedIndices(like(boxes, indices), like(boxes, counts))
        return like(boxes, indices[:kept].copy())

    def _run_on(self, gpu: Gpu, count: int, inputs: tuple[Array, ...]) -> Tensor:
        (indices, _), kept = self._launch(count, len(inputs) > 2).run(gpu, *inputs)
        return PaddedIndices(indices.tensor, kept.tensor) if self.padded else indices.tensor

    def _prepare(self, count: int, by_class: bool) -> Launch:
        kernel = (_BY_CLASS if by_class else _AGNOSTIC).name
        names = (one.name for one in KERNELS[kernel].plan.settings)
        return Launch(kernel, {"rows": self._rows(count)}, not count, **dict(zip(names, self._settings, strict=True)))

    def _rows(self, count: int) -> int:
        if self._limit is None:
            return count
        return self._limit if self.padded else min(self._limit, count)

    def _count(self, boxes: Shape, scores: Shape, classes: Shape | None) -> int:
        if (len(boxes) != 2 or boxes[1] != 4) and boxes != (0,):
            raise ValueError(f"boxes must have the shape (N, 4), not {boxes}")
        count = boxes[0]
        if scores != (count,):
            raise ValueError(f"scores must have the shape {(count,)}, one for each box, not {scores}")
        if classes is not None and classes != scores:
            raise ValueError(f"{self._CLASSES} must have the shape {(count,)}, one for each box, not {classes}")
        if count > MAX_BOXES:
            check_limit("the number of boxes", count, MAX_BOXES)
        return count

    def _choice(self, boxes: Shape, scores: Shape | None = None, classes: Shape | None = None) -> Choice:
        count = self._count(boxes, boxes[:1] if scores is None else scores, classes)
        return (_AGNOSTIC if classes is None else _BY_CLASS).choice((count,))


def _outputs_to_reuse() -> tuple[Array, tuple[Any, Any]]:
    indices = np.empty(REUSED_ROWS, INT64)
    return indices, (prepared(indices), prepared(np.empty((), INT32)))


class _Thread(threading.local):
    def __init__(self) -> None:
        self.spare: list[tuple[Array, tuple[Any, Any]]] = []  # taken out for a call, as a launch's outputs are


_thread = _Thread()
