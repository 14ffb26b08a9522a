"""Greedy non-maximum suppression, in this package's own conventions."""

from dataclasses import dataclass
from typing import Annotated

from tvm_detops.ops import _attributes as check
from tvm_detops.ops._indices import IndexOperator
from tvm_detops.runtime.tensors import Tensor
from tvm_detops.spec.plans.sources import BOX_FORMATS


@dataclass(frozen=True)
class Nms(IndexOperator):
    """`nms` with its attributes checked once. Call it with boxes, scores and, optionally, classes."""

    iou_threshold: check.Fraction = 0.5
    score_threshold: float | None = None
    max_detections: check.Count | None = None
    box_format: Annotated[str, check.among(*BOX_FORMATS)] = "xyxy"
    padded: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._configure(self.iou_threshold, self.score_threshold, self.max_detections, self.box_format)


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
    return Nms._cached(iou_threshold, score_threshold, max_detections, box_format, padded)(boxes, scores, classes)
