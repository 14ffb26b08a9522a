"""What the operators share that take one image's boxes and return the indices of those kept."""

import threading
from typing import Any, ClassVar, NamedTuple, TypeAlias

import numpy as np

from tvm_detops.ops import _attributes as check
from tvm_detops.ops._devices import gpu_of
from tvm_detops.ops._launch import Launch
from tvm_detops.ops._operator import Operator
from tvm_detops.ops._precision import IOU_ERROR, compares_exactly, held_boxes, held_scores
from tvm_detops.runtime.kernel import Choice, Kernel, prepared
from tvm_detops.runtime.tensors import (
    FLOAT32,
    INT32,
    INT64,
    Array,
    Shape,
    Tensor,
    as_float64,
    as_floats,
    as_integers,
    as_real,
    like,
)
from tvm_detops.spec.limits import MAX_BOXES, check_limit
from tvm_detops.spec.plans.sources import BOX_FORMATS
from tvm_detops.spec.registry import KERNELS
from tvm_detops.spec.signature import Precision

REUSED_ROWS = 8192
_AGNOSTIC, _BY_CLASS, _WIDE = (Kernel(name, "boxes") for name in ("nms", "nms_classes", "nms_float64"))


class PaddedIndices(NamedTuple):
    indices: Tensor  # int64; zero from row `count` on
    count: Tensor  # int32 []


class _Rules(NamedTuple):
    iou_threshold: float
    score_threshold: float | None
    box_format: str
    keeps_nan: bool


_Kept: TypeAlias = tuple[Array, Array, int]  # room for the indices, and their number as an array and as itself


class IndexOperator(Operator):
    _CLASSES: ClassVar[str] = "classes"  # what the framework calls that argument
    padded: bool
    _limit: int | None
    _settings: tuple[float, ...]
    _rules: _Rules

    def _configure(
        self,
        iou_threshold: float,
        score_threshold: float | None = None,
        limit: int | None = None,
        box_format: str = "xyxy",
        keeps_nan: bool = False,
    ) -> None:
        if self.padded:
            check_limit("with padded=True, max_detections or top_k", limit or 0, MAX_BOXES)
        check.settle(self, _limit=limit, _rules=_Rules(iou_threshold, score_threshold, box_format, keeps_nan))
        lowest_score = check.lowest_score_above(score_threshold)
        check.settle(self, _settings=self._settings_with(lowest_score, self._iou_for_float32(iou_threshold)))

    def _settings_with(self, lowest_score: float, iou_threshold: float) -> tuple[float, ...]:
        source = self._rules.keeps_nan, BOX_FORMATS.index(self._rules.box_format)
        most = MAX_BOXES if self._limit is None else min(self._limit, MAX_BOXES)
        return *source, lowest_score, iou_threshold, MAX_BOXES, most, self.padded

    def _iou_for_float32(self, threshold: float) -> float:
        return threshold

    def _iou_for_float64(self, threshold: float, boxes: Tensor) -> float:
        return threshold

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
        corners = as_floats(boxes, "boxes", has_sides=self._rules.box_format != "xyxy")
        values = as_floats(scores, "scores", as_real)
        labels = None if classes is None else as_integers(classes, self._CLASSES, INT64, whole_floats=True)
        count, gpu = self._count(corners.shape, values.shape, None if labels is None else labels.shape), None
        if corners is not boxes or values is not scores or labels is not classes:
            gpu = gpu_of(boxes=boxes, scores=scores, **{self._CLASSES: classes})
        inputs = (values, corners) if labels is None else (values, labels, corners)
        kernel, settings, found = _AGNOSTIC if labels is None else _BY_CLASS, self._settings, None
        if count and not corners.dtype is values.dtype is FLOAT32:
            iou = self._iou_for_float64(self._rules.iou_threshold, boxes)
            # Proving float32 right for 64-bit boxes takes longer than `_WIDE` does. float32 boxes need no proof.
            if not gpu and (corners.dtype is FLOAT32 or not _WIDE.is_built()):
                found = self._run_if_float32_is_right(kernel, inputs, iou)
            if not found:
                precision: Precision = "float32" if values.dtype is FLOAT32 else "float64"
                lowest_score = check.lowest_score_above(self._rules.score_threshold, precision)
                labels = (gpu or np).zeros((count,), INT64) if labels is None else labels
                kernel, settings = _WIDE, self._settings_with(lowest_score, iou)
                inputs = as_float64(values), labels, as_float64(corners)
        if gpu:
            (indices, _), total = self._launch(count, kernel.name, settings).run(gpu, *inputs)
            return PaddedIndices(indices.tensor, total.tensor) if self.padded else indices.tensor
        indices, total, length = found or self._run(kernel, count, inputs, settings)
        if self.padded:
            return PaddedIndices(like(boxes, indices), like(boxes, total))
        return like(boxes, indices[:length].copy())

    def _run(self, kernel: Kernel, count: int, inputs: tuple[Array, ...], settings: tuple[float, ...]) -> _Kept:
        if not (count and (rows := self._rows(count))):
            return np.zeros(self._rows(count), INT64), np.zeros((), INT32), 0
        indices, total = np.empty(rows, INT64), np.empty((), INT32)
        return indices, total, kernel.run((count,), (*inputs, *settings, indices, total))

    def _run_if_float32_is_right(self, kernel: Kernel, inputs: tuple[Array, ...], iou: float) -> _Kept | None:
        """A bundle may have only the float32 kernels, which answer for all the 64-bit input that they can."""
        (scores, *labels, boxes), (_, score_threshold, box_format, _) = inputs, self._rules
        corners = held_boxes(boxes, box_format)
        if corners is None or (values := held_scores(scores, score_threshold)) is None:
            return None
        inputs = values, *labels, corners
        if boxes.dtype == FLOAT32:
            return self._run(kernel, len(boxes), inputs, self._settings)

        def run_at(threshold: float) -> _Kept:
            settings = self._settings_with(check.lowest_score_above(score_threshold), threshold)
            return self._run(kernel, len(boxes), inputs, settings)

        if compares_exactly(boxes, box_format, iou):
            return run_at(iou)
        # If the same boxes are kept on both sides of the threshold, no rounding has decided anything.
        (under, _, under_length), (over, total, length) = (run_at(iou * (1 + side * IOU_ERROR)) for side in (-1, 1))
        return (over, total, length) if np.array_equal(under[:under_length], over[:length]) else None

    def _prepare(self, count: int, kernel: str, settings: tuple[float, ...]) -> Launch:
        names = (one.name for one in KERNELS[kernel].plan.settings)
        return Launch(kernel, {"rows": self._rows(count)}, not count, **dict(zip(names, settings, strict=True)))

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
