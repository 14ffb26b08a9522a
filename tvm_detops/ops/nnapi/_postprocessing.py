"""DETECTION_POSTPROCESSING."""

from dataclasses import dataclass
from typing import NamedTuple

from tvm_detops.ops import _attributes as check
from tvm_detops.ops._devices import gpu_of
from tvm_detops.ops._launch import Launch
from tvm_detops.ops._operator import Operator
from tvm_detops.ops._postprocess import postprocess_launch
from tvm_detops.ops._precision import refuse_rounding
from tvm_detops.ops._stored import stored, stored_like
from tvm_detops.ops._tensor_checks import Sizes
from tvm_detops.ops.nnapi._signatures import check_classes, in_signature, positive_in_signature, refuse_empty, same_type
from tvm_detops.runtime.tensors import Shape, Tensor, like


class Postprocessed(NamedTuple):
    scores: Tensor
    boxes: Tensor
    classes: Tensor
    count: Tensor


@dataclass(frozen=True, kw_only=True)
class DetectionPostprocessing(Operator):
    """`detection_postprocessing` with its attributes checked once. Call it with `scores`, `deltas` and `anchors`."""

    scale_y: float
    scale_x: float
    scale_h: float
    scale_w: float
    max_detections: int
    score_threshold: float
    iou_threshold: float
    use_regular_nms: bool = False
    max_classes_per_detection: int = 1
    max_detections_per_class: int = 100
    background_in_label: bool = False

    def __post_init__(self) -> None:
        check.fields(self, use_regular_nms=check.flag, background_in_label=check.flag)
        check.fields(
            self,
            max_detections=check.whole(1),
            max_classes_per_detection=check.whole() if self.use_regular_nms else check.whole(1),
            max_detections_per_class=check.whole(1) if self.use_regular_nms else check.whole(),
            **dict.fromkeys(("scale_y", "scale_x", "scale_h", "scale_w"), check.positive),
            **dict.fromkeys(("score_threshold", "iou_threshold"), check.within(0)),
        )

    def output_shapes(self, scores: Shape, deltas: Shape, anchors: Shape) -> tuple[Shape, ...]:
        return self._prepare("float32", scores, deltas, anchors).shapes

    def __call__(self, scores: Tensor, deltas: Tensor, anchors: Tensor) -> Postprocessed:
        self._check_if_large(scores, deltas, anchors)
        gpu, values = gpu_of(scores=scores, deltas=deltas, anchors=anchors), stored(scores, "scores")
        if values.storage not in ("float32", "float16"):
            raise TypeError("scores must be float32 or float16; tflite.detection_postprocess takes quantised tensors")
        moves, priors = same_type(deltas, "deltas", values, "scores"), same_type(anchors, "anchors", values, "scores")
        launch = self._launch(values.storage, values.array.shape, moves.array.shape, priors.array.shape)
        if priors.array is not anchors:
            refuse_rounding(anchors, "anchors", has_sides=True)
        (kept_scores, boxes, classes, count), _ = launch.run(
            gpu, *values.arguments, *moves.arguments, *priors.arguments
        )
        reals = stored_like(scores, values, kept_scores), stored_like(scores, values, boxes)
        return Postprocessed(*reals, like(scores, classes), like(scores, count))

    def _prepare(self, storage: str, scores: Shape, deltas: Shape, anchors: Shape) -> Launch:
        sizes = Sizes()
        refuse_empty(scores=(scores := sizes.match("scores", scores, "B", "N", "C")))
        check_classes(scores)
        if sizes.match("deltas", deltas, "B", "N", "L")[2] < 4:
            raise ValueError(f"deltas must have at least four columns, not the shape {deltas}")
        sizes.match("anchors", anchors, "N", 4)
        each = 1 if self.use_regular_nms else self.max_classes_per_detection
        labels, (lowest, iou) = (
            min(each, sizes["C"] - 1),
            in_signature(storage, self.score_threshold, self.iou_threshold),
        )
        return postprocess_launch(
            f"nnapi_postprocess_{'regular' if self.use_regular_nms else 'fast'}_{storage}",
            scores,
            self.max_detections * each,
            positive_in_signature(storage, **{f"scale_{axis}": getattr(self, f"scale_{axis}") for axis in "yxhw"}),
            self.max_detections_per_class,
            background=0,
            first_label=0 if self.background_in_label else -1,
            lowest_score=check.lowest_score_above(lowest),
            iou_threshold=check.highest_iou_below(iou),
            limit=self.max_detections,
            **dict.fromkeys(("rows_each", "labels_each", "counted_each"), labels),
        )


_operator = check.cached(DetectionPostprocessing)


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
    return _operator(*common, max_classes_per_detection, max_detections_per_class, background_in_label)(
        scores, deltas, anchors
    )
