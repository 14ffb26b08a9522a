"""DETECTION_POSTPROCESSING."""

from dataclasses import dataclass
from typing import Annotated, NamedTuple

from tvm_detops.ops import _attributes as check
from tvm_detops.ops import _operands as operands
from tvm_detops.ops._binding import bind_postprocess, stored_like
from tvm_detops.ops._operator import Operator
from tvm_detops.ops._precision import refuse_rounded_centres
from tvm_detops.ops._tensor_checks import Sizes
from tvm_detops.ops.nnapi._signatures import (
    check_classes,
    check_same_type,
    in_signature,
    positive_in_signature,
    refuse_empty,
)
from tvm_detops.runtime.tensors import Shape, Tensor
from tvm_detops.spec.call import Call, Input, Record
from tvm_detops.spec.registry import kernel_in

__all__ = ["DetectionPostprocessing", "Postprocessed", "detection_postprocessing"]


class Postprocessed(NamedTuple):
    scores: Tensor
    boxes: Tensor
    classes: Tensor
    count: Tensor


@dataclass(frozen=True, kw_only=True)
class DetectionPostprocessing(Operator):
    """`detection_postprocessing` with its attributes checked once. Call it with `scores`, `deltas` and `anchors`."""

    _operands = (
        operands.stored("scores"),
        operands.stored("deltas"),
        operands.stored("anchors", refuse_rounded_centres),
    )
    scale_y: check.Positive
    scale_x: check.Positive
    scale_h: check.Positive
    scale_w: check.Positive
    max_detections: check.PositiveCount
    score_threshold: Annotated[float, check.within(0)]
    iou_threshold: Annotated[float, check.within(0)]
    use_regular_nms: bool = False
    max_classes_per_detection: int = 1
    max_detections_per_class: int = 100
    background_in_label: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        used = "max_detections_per_class" if self.use_regular_nms else "max_classes_per_detection"
        check.integer(used, getattr(self, used), 1)

    def output_shapes(self, scores: Shape, deltas: Shape, anchors: Shape) -> tuple[Shape, ...]:
        return self._result_shapes(scores, deltas, anchors)

    def __call__(self, scores: Tensor, deltas: Tensor, anchors: Tensor) -> Postprocessed:
        return self._run(scores, deltas, anchors)

    def _bind(self, scores: Input, deltas: Input, anchors: Input) -> Call:
        if scores.scale:
            raise TypeError("scores must be float32 or float16; tflite.detection_postprocess takes quantised tensors")
        check_same_type(deltas, "deltas", scores, "scores")
        check_same_type(anchors, "anchors", scores, "scores")
        sizes, storage = Sizes(), scores.storage
        refuse_empty(scores=sizes.match("scores", scores.shape, "B", "N", "C"))
        check_classes(scores.shape)
        if sizes.match("deltas", deltas.shape, "B", "N", "L")[2] < 4:
            raise ValueError(f"deltas must have at least four columns, not the shape {deltas.shape}")
        sizes.match("anchors", anchors.shape, "N", 4)
        each = 1 if self.use_regular_nms else self.max_classes_per_detection
        labels, (lowest, iou) = (
            min(each, sizes["C"] - 1),
            in_signature(storage, self.score_threshold, self.iou_threshold),
        )
        steps, (kept_scores, boxes, *others) = bind_postprocess(
            kernel_in(storage, "nnapi_postprocess_regular" if self.use_regular_nms else "nnapi_postprocess_fast"),
            self.max_detections * each,
            positive_in_signature(storage, **{f"scale_{axis}": getattr(self, f"scale_{axis}") for axis in "yxhw"}),
            self.max_detections_per_class,
            scores=scores,
            deltas=deltas,
            priors=anchors,
            background=0,
            first_label=0 if self.background_in_label else -1,
            lowest_score=check.lowest_score_above(lowest),
            iou_threshold=check.highest_iou_below(iou),
            limit=self.max_detections,
            **dict.fromkeys(("rows_each", "labels_each", "counted_each"), labels),
        )
        return Call(
            steps, Record(Postprocessed, (stored_like(scores, kept_scores), stored_like(scores, boxes), *others))
        )


def detection_postprocessing(
    scores: Tensor,
    deltas: Tensor,
    anchors: Tensor,
    *,
    scale_y: float,
    scale_x: float,
    scale_h: float,
    scale_w: float,
    max_detections: int,
    score_threshold: float,
    iou_threshold: float,
    use_regular_nms: bool = False,
    max_classes_per_detection: int = 1,
    max_detections_per_class: int = 100,
    background_in_label: bool = False,
) -> Postprocessed:
    """SSD's `scores` [B, M], `boxes` [B, M, 4] (y1, x1, y2, x2), `classes` [B, M] and `count` [B].

    M is `max_detections`, times `max_classes_per_detection` in fast mode. Unused rows are zero.

    Args:
        scores: [B, N, C]. Column 0 is the background.
        deltas: [B, N, 4 or more]: dy, dx, dh, dw.
        anchors: [N, 4]: centre y, centre x, height, width.
        scale_y, scale_x, scale_h, scale_w: divide the deltas.
        max_detections: for each image.
        score_threshold: a candidate needs a score greater than this.
        iou_threshold: a box is dropped if its IoU with a kept box is at least this.
        use_regular_nms: suppress within each class. In fast mode an anchor has its best score, and suppresses any.
        max_classes_per_detection: in fast mode, each kept anchor gives a row for this many of its best classes.
        max_detections_per_class: in regular mode.
        background_in_label: number the classes from 1, and not from 0.
    """
    common = scale_y, scale_x, scale_h, scale_w, max_detections, score_threshold, iou_threshold, use_regular_nms
    return DetectionPostprocessing._cached(
        *common, max_classes_per_detection, max_detections_per_class, background_in_label
    )(scores, deltas, anchors)
