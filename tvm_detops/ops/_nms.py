"""Greedy non-maximum suppression, in this package's own conventions."""

from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from tvm_detops.ops import _attributes as check
from tvm_detops.runtime.kernel import Choice, Kernel, prepared
from tvm_detops.runtime.tensors import INT32, INT64, Shape, Tensor, as_float32, as_integers, like
from tvm_detops.spec.limits import MAX_BOXES, check_limit
from tvm_detops.spec.plans import BOX_FORMATS

_AGNOSTIC, _BY_CLASS = Kernel("nms", "boxes"), Kernel("nms_classes", "boxes")


class PaddedIndices(NamedTuple):
    indices: Tensor  # int64 [rows]; zero from `count` on
    count: Tensor  # int32 []


@dataclass(frozen=True)
class Nms:
    """`nms` with its attributes checked once. Call it with boxes, scores and, optionally, classes."""

    iou_threshold: float = 0.5
    score_threshold: float | None = None
    max_detections: int | None = None
    box_format: str = "xyxy"
    padded: bool = False

    def __post_init__(self) -> None:
        score, limit, padded = self.score_threshold, self.max_detections, check.flag("padded", self.padded)
        check.settle(
            self,
            iou_threshold=check.number("iou_threshold", self.iou_threshold, 0, 1),
            score_threshold=None if score is None else check.number("score_threshold", score),
            max_detections=None if limit is None else check.integer("max_detections", limit),
            box_format=check.one_of("box_format", self.box_format, BOX_FORMATS),
            padded=padded,
        )
        if padded:
            check_limit("with padded=True, max_detections", self.max_detections or 0, MAX_BOXES)
        lowest = check.lowest_score_above(self.score_threshold)
        self._settings: tuple[float, ...]
        check.settle(
            self, _settings=(BOX_FORMATS.index(self.box_format), lowest, self.iou_threshold, MAX_BOXES, padded)
        )

    def output_shapes(self, boxes: Shape, scores: Shape, classes: Shape | None = None) -> tuple[Shape, ...]:
        """The shape of each output. Without `padded`, the number of indices is an upper bound."""
        boxes, scores = check.shape("boxes", boxes), check.shape("scores", scores)
        rows = self._rows(_count(boxes, scores, None if classes is None else check.shape("classes", classes)))
        return ((rows,), ()) if self.padded else ((rows,),)

    def __call__(self, boxes: Tensor, scores: Tensor, classes: Tensor | None = None) -> Tensor:
        corners, values = as_float32(boxes, "boxes"), as_float32(scores, "scores")
        labels = None if classes is None else as_integers(classes, "classes", INT64, whole_floats=True)
        count = _count(corners.shape, values.shape, None if labels is None else labels.shape)
        rows = self._rows(count)
        if count and rows:
            indices, counts = np.empty(rows, INT64), np.empty((), INT32) if self.padded else _ignored_count()
            if labels is None:
                kept = _AGNOSTIC.run((count,), (corners, values, *self._settings, indices, counts))
            else:
                kept = _BY_CLASS.run((count,), (corners, values, labels, *self._settings, indices, counts))
        else:
            indices, counts, kept = np.zeros(rows, INT64), np.zeros((), INT32), 0
        if self.padded:
            return PaddedIndices(like(boxes, indices), like(boxes, counts))
        return indices[:kept].copy() if corners is boxes else like(boxes, indices[:kept].copy())

    def _rows(self, count: int) -> int:
        if self.max_detections is None:
            return count
        return self.max_detections if self.padded else min(self.max_detections, count)

    def _choice(self, boxes: Shape, scores: Shape | None = None, classes: Shape | None = None) -> Choice:
        count = _count(boxes, boxes[:1] if scores is None else scores, classes)
        return (_AGNOSTIC if classes is None else _BY_CLASS).choice((count,))


@cache
def _ignored_count() -> Any:
    """Where every call that has no use for the count tensor lets the kernel write it. Nothing reads it."""
    return prepared(np.empty((), INT32))


def _count(boxes: Shape, scores: Shape, classes: Shape | None) -> int:
    if (len(boxes) != 2 or boxes[1] != 4) and boxes != (0,):
        raise ValueError(f"boxes must have the shape (N, 4), not {boxes}")
    count = boxes[0]
    if scores != (count,):
        raise ValueError(f"scores must have the shape {(count,)}, one for each box, not {scores}")
    if classes is not None and classes != scores:
        raise ValueError(f"classes must have the shape {(count,)}, one for each box, not {classes}")
    if count > MAX_BOXES:
        check_limit("the number of boxes", count, MAX_BOXES)
    return count


_operator = check.cached(Nms)


def nms(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float = 0.5,
    classes: Tensor | None = None,
    score_threshold: float | None = None,
    max_detections: int | None = None,
    box_format: str = "xyxy",
    *,
    padded: bool = False,
) -> Tensor:
    """The indices of the boxes that greedy non-maximum suppression keeps: int64, best first, lower index on a tie.

    Args:
        boxes: [N, 4]. A flipped, empty, infinite or NaN box overlaps nothing.
        scores: [N]. A NaN score drops its box.
        iou_threshold: a box is dropped if its IoU with a kept box is greater than this.
        classes: [N] integers. If given, only boxes of one class suppress each other.
        score_threshold: if given, a box needs a score greater than this.
        max_detections: if given, stop after keeping this many.
        box_format: "xyxy" (corners), "xywh" (top left and size) or "cxcywh" (centre and size).
        padded: return `(indices, count)`, with `max_detections` rows, or else N. Unused rows are zero.
    """
    return _operator(iou_threshold, score_threshold, max_detections, box_format, padded)(boxes, scores, classes)
