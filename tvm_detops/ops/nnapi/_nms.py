"""BOX_WITH_NMS_LIMIT."""

from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

import numpy as np

from tvm_detops.ops import _attributes as check
from tvm_detops.ops import _binding as binding
from tvm_detops.ops import _operands as operands
from tvm_detops.ops._binding import bind, order_check, stored_like
from tvm_detops.ops._operator import Operator
from tvm_detops.ops._precision import refuse_rounding
from tvm_detops.ops._tensor_checks import Sizes
from tvm_detops.ops.nnapi._signatures import (
    check_classes,
    check_coordinates,
    check_leading,
    in_signature,
    positive_in_signature,
)
from tvm_detops.runtime.gpu.arrays import GpuArray
from tvm_detops.runtime.tensors import Array, Shape, Tensor
from tvm_detops.spec.call import Call, Input, Record, Total
from tvm_detops.spec.plans.detection import SOFT_DECAYS
from tvm_detops.spec.registry import kernel_in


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


def _decay(name: str, value: Any) -> str:
    return value if isinstance(value, str) else SOFT_DECAYS[check.integer(name, value, 0, 2)]


@dataclass(frozen=True, kw_only=True)
class BoxWithNmsLimit(Operator):
    """`box_with_nms_limit` with its attributes checked once. Call it with `scores`, `rois` and `batch_index`."""

    _operands = (
        operands.stored("scores"),
        operands.stored("rois", refuse_rounding),
        operands.integers("batch_index"),
    )
    score_threshold: float
    iou_threshold: float
    nms_score_threshold: float
    max_detections: int = -1
    kernel: Annotated[str | int, _decay, check.among(*SOFT_DECAYS)] = "hard"
    sigma: float = 1.0
    padded: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.kernel == "gaussian":
            check.positive("sigma", self.sigma)

    def output_shapes(self, scores: Shape, rois: Shape, batch_index: Shape) -> tuple[Shape, ...]:
        """Without `padded`, the number of rows is an upper bound."""
        return self._result_shapes(scores, rois, batch_index)

    def __call__(self, scores: Tensor, rois: Tensor, batch_index: Tensor) -> Any:
        return self._run_converted(scores, rois, batch_index)

    def _options(self, scores: Any, rois: Any, batch_index: Array) -> tuple[int]:
        """The number of images, each a run of equal labels. Where those cannot be read, each row may be one."""
        labels = batch_index.ravel()
        if isinstance(labels, GpuArray):
            if self.padded:
                return (len(labels),)
            labels = np.array(labels.tolist())
        if len(labels) and (lowest := labels.min()) < 0:
            raise ValueError(f"batch_index must not be negative, but holds {lowest}")
        return (int(np.count_nonzero(labels[1:] != labels[:-1])) + bool(len(labels)),)

    def _bind(self, scores: Input, rois: Input, batch_index: Input, images: int = 1) -> Call:
        check_leading(scores, "scores")
        check_coordinates(rois, "rois", scores, "scores")
        sizes, storage = Sizes(), scores.storage
        rows, classes = sizes.match("scores", scores.shape, "R", "C")
        check_classes((rows, classes))
        sizes.match("rois", rois.shape, "R", 4 * classes)
        sizes.match("batch_index", batch_index.shape, "R")
        limit = min(rows * classes, binding.unless_negative(self.max_detections))
        lowest, iou, later, sigma = in_signature(
            storage, self.score_threshold, self.iou_threshold, self.nms_score_threshold, self.sigma
        )
        if self.kernel == "gaussian":
            positive_in_signature(storage, sigma=self.sigma)
        # Only then is a box that "hard" sets to 0 always dropped, and never one that it does not overlap.
        is_greedy = self.kernel == "hard" and iou > 0 and later > 0
        steps, (kept_scores, boxes, labels, image_of, _) = bind(
            kernel_in(storage, "nnapi_hard_nms" if is_greedy else "nnapi_soft_nms"),
            {"images": images, "rows": rows * min(classes - 1, limit)},  # each row may be an image of its own
            scores=scores,
            image_of_row=batch_index,
            boxes=rois.reshaped(rows, classes, 4),
            later_score=later,
            background=0,
            lowest_score=check.lowest_score_above(lowest),
            iou_threshold=check.highest_iou_below(iou),
            sigma=sigma,
            decay=SOFT_DECAYS.index(str(self.kernel)),
            limit=limit,
            padded=self.padded,
        )
        kept = stored_like(scores, kept_scores), stored_like(rois, boxes), labels, image_of
        result = Record(PaddedKeptBoxes, (*kept, Total())) if self.padded else Record(KeptBoxes, kept)
        return Call((*order_check(rois, "rois", not self.padded), *steps), result)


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
    operator = BoxWithNmsLimit._cached(
        score_threshold, iou_threshold, nms_score_threshold, max_detections, kernel, sigma, padded
    )
    return operator(scores, rois, batch_index)
