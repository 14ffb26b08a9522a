"""BOX_WITH_NMS_LIMIT."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tvm_detops.ops import _attributes as check
from tvm_detops.ops import _launch as plan
from tvm_detops.ops._devices import gpu_of
from tvm_detops.ops._launch import Launch, total_like
from tvm_detops.ops._operator import PackedOperator
from tvm_detops.ops._precision import refuse_rounding
from tvm_detops.ops._stored import stored_like, unwrapped
from tvm_detops.ops._tensor_checks import Sizes, check_ordered
from tvm_detops.ops.nnapi._signatures import check_classes, coordinates, in_signature, leading, positive_in_signature
from tvm_detops.runtime.gpu.arrays import GpuArray
from tvm_detops.runtime.tensors import INT32, Array, Shape, Tensor, as_integers, like
from tvm_detops.spec.plans.detection import SOFT_DECAYS


class KeptBoxes(NamedTuple):
    scores: Tensor
    rois: Tensor
    classes: Tensor
    batch_index: Tensor


class PaddedKeptBoxes(NamedTuple):
    scores: Tensor
    rois: Tensor
    classes: Tensor
    batch_index: Tensor
    count: Tensor  # int32 []


@dataclass(frozen=True, kw_only=True)
class BoxWithNmsLimit(PackedOperator):
    """`box_with_nms_limit` with its attributes checked once. Call it with `scores`, `rois` and `batch_index`."""

    score_threshold: float
    iou_threshold: float
    nms_score_threshold: float
    max_detections: int = -1
    kernel: str | int = "hard"
    sigma: float = 1.0
    padded: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.kernel, str):
            check.settle(self, kernel=SOFT_DECAYS[check.integer("kernel", self.kernel, 0, 2)])
        check.fields(
            self,
            kernel=check.among(*SOFT_DECAYS),
            max_detections=check.whole(),
            sigma=check.positive if self.kernel == "gaussian" else check.number,
            padded=check.flag,
            **dict.fromkeys(("score_threshold", "iou_threshold", "nms_score_threshold"), check.number),
        )

    def output_shapes(self, scores: Shape, rois: Shape, batch_index: Shape) -> tuple[Shape, ...]:
        """Without `padded`, the number of rows is an upper bound."""
        return self._shapes(self._prepare("float32", scores, rois, batch_index, 1))

    def __call__(self, scores: Tensor, rois: Tensor, batch_index: Tensor) -> Any:
        self._check_if_large(scores, rois, batch_index)
        gpu = gpu_of(scores=scores, rois=rois, batch_index=batch_index)
        values, labels = leading(scores, "scores"), as_integers(batch_index, "batch_index", INT32)
        boxes, runs = coordinates(rois, "rois", values, "scores"), _count_runs(labels.ravel(), waits=not self.padded)
        launch = self._launch(values.storage, values.array.shape, boxes.array.shape, labels.shape, runs)
        if boxes.array is not rois:
            refuse_rounding(rois, "rois")
        check_ordered(gpu, boxes, "rois", waits=not self.padded)
        corners, *quantisation = boxes.arguments
        outputs, total = launch.run(
            gpu, *values.arguments, labels, corners.reshape(*values.array.shape, 4), *quantisation
        )
        kept_scores, kept_boxes, classes, images, _ = outputs
        given, reals = (
            unwrapped(scores),
            (stored_like(scores, values, kept_scores), stored_like(rois, boxes, kept_boxes)),
        )
        kept = KeptBoxes(*reals, like(given, classes), like(given, images))
        return PaddedKeptBoxes(*kept, total_like(given, total)) if self.padded else kept

    def _prepare(self, storage: str, scores: Shape, rois: Shape, batch_index: Shape, images: int) -> Launch:
        sizes = Sizes()
        rows, classes = sizes.match("scores", scores, "R", "C")
        check_classes((rows, classes))
        sizes.match("rois", rois, "R", 4 * classes)
        sizes.match("batch_index", batch_index, "R")
        limit = plan.rows_for_each_image("scores", rows * classes, plan.unless_negative(self.max_detections))
        lowest, iou, later, sigma = in_signature(
            storage, self.score_threshold, self.iou_threshold, self.nms_score_threshold, self.sigma
        )
        if self.kernel == "gaussian":
            positive_in_signature(storage, sigma=self.sigma)
        # Only then is a box that "hard" sets to 0 always dropped, and never one that it does not overlap.
        is_greedy = self.kernel == "hard" and iou > 0 and later > 0
        return Launch(
            f"nnapi_{'hard' if is_greedy else 'soft'}_nms_{storage}",
            {"images": images, "rows": rows * min(classes - 1, limit)},  # each row may be an image of its own
            False,
            **plan.GREEDY_DEFAULTS | {"later_score": later},
            background=0,
            lowest_score=check.lowest_score_above(lowest),
            iou_threshold=check.highest_iou_below(iou),
            sigma=sigma,
            decay=SOFT_DECAYS.index(str(self.kernel)),
            limit=limit,
            padded=self.padded,
        )


def _count_runs(labels: Array, waits: bool) -> int:
    """Of equal labels. Where they cannot be read, each row may be one."""
    if isinstance(labels, GpuArray):
        if not waits:
            return len(labels)
        labels = np.array(labels.tolist())
    if len(labels) and (lowest := labels.min()) < 0:
        raise ValueError(f"batch_index must not be negative, but holds {lowest}")
    return int(np.count_nonzero(labels[1:] != labels[:-1])) + bool(len(labels))


_operator = check.cached(BoxWithNmsLimit)


def box_with_nms_limit(
    scores: Tensor,
    rois: Tensor,
    batch_index: Tensor,
    *,
    score_threshold: float,
    iou_threshold: float,
    nms_score_threshold: float,
    max_detections: int = -1,
    kernel: str | int = "hard",
    sigma: float = 1.0,
    padded: bool = False,
) -> Any:
    """Hard or soft NMS for each class: decayed `scores` [K], `rois` [K, 4], `classes` [K] and `batch_index` [K].

    Rows go by image, then class, then descending score.

    Args:
        scores: [R, C]. Column 0 is the background. R may be 0.
        rois: [R, 4 * C], a box for each class, with x1 <= x2 and y1 <= y2.
        batch_index: integers [R], not negative. Each run of equal values is one image.
        score_threshold: a candidate needs a score greater than this.
        iou_threshold: "hard" and "linear" decay a box whose IoU with a kept box is at least this.
        nms_score_threshold: after each kept box, scores under this are dropped. At 0, "hard" drops nothing.
        max_detections: for each image; negative for no limit.
        kernel: a score is multiplied by 0 ("hard"), 1 - IoU ("linear") or exp(-IoU² / sigma) ("gaussian"); or 0, 1, 2.
        sigma: of "gaussian".
        padded: return R * (C - 1) rows at most, since each roi could be an image, and then the `count` of those used.
    """
    operator = _operator(score_threshold, iou_threshold, nms_score_threshold, max_detections, kernel, sigma, padded)
    return operator(scores, rois, batch_index)
