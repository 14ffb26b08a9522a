"""Android's NNAPI detection operators, as its CPU kernels compute them.

A call's tensors are all float32, all float16, or all `Quantized`, and its results are of the same kind. Quantised
scores and deltas are uint8 or int8; quantised coordinates are 16-bit, with the scale 0.125 and the zero point 0.
"""

import math
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

import numpy as np

from tvm_detops.ops import _attributes as check
from tvm_detops.ops import _nnapi_signatures as signatures
from tvm_detops.ops._binding import (
    NO_LIMIT,
    batch_size,
    bind,
    bind_postprocess,
    order_check,
    stored_like,
    unless_negative,
)
from tvm_detops.ops._inputs import Sizes, check_image_indices, image_indices_within
from tvm_detops.ops._operator import Operand, Operator
from tvm_detops.ops._precision import refuse_rounded_centres, refuse_rounding
from tvm_detops.runtime.gpu.libraries import GpuArray
from tvm_detops.runtime.tensors import Array, Shape, Tensor
from tvm_detops.spec.call import Call, Input, Record, Total
from tvm_detops.spec.plans.detection import SOFT_DECAYS
from tvm_detops.spec.registry import kernel_in

__all__ = [
    "AxisAlignedBboxTransform",
    "BoxWithNmsLimit",
    "DetectionPostprocessing",
    "GenerateProposals",
    "KeptBoxes",
    "PaddedKeptBoxes",
    "PaddedProposals",
    "Postprocessed",
    "Proposals",
    "axis_aligned_bbox_transform",
    "box_with_nms_limit",
    "detection_postprocessing",
    "generate_proposals",
]


class Postprocessed(NamedTuple):
    scores: Tensor
    boxes: Tensor
    classes: Tensor
    count: Tensor


@dataclass(frozen=True, kw_only=True)
class DetectionPostprocessing(Operator):
    """`detection_postprocessing` with its attributes checked once. Call it with `scores`, `deltas` and `anchors`."""

    _operands = (
        Operand.stored("scores"),
        Operand.stored("deltas"),
        Operand.stored("anchors", refuse_rounded_centres),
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
        signatures.check_same_type(deltas, "deltas", scores, "scores")
        signatures.check_same_type(anchors, "anchors", scores, "scores")
        sizes, storage = Sizes(), scores.storage
        signatures.refuse_empty("scores", sizes.match("scores", scores.shape, "B", "N", "C"))
        signatures.check_classes(scores.shape)
        if sizes.match("deltas", deltas.shape, "B", "N", "L")[2] < 4:
            raise ValueError(f"deltas must have at least four columns, not the shape {deltas.shape}")
        sizes.match("anchors", anchors.shape, "N", 4)
        each = 1 if self.use_regular_nms else self.max_classes_per_detection
        labels = min(each, sizes["C"] - 1)
        lowest, iou = signatures.rounded(storage, self.score_threshold, self.iou_threshold)
        scales = {f"scale_{axis}": getattr(self, f"scale_{axis}") for axis in "yxhw"}
        steps, (kept_scores, boxes, *others) = bind_postprocess(
            kernel_in(storage, "nnapi_postprocess_regular" if self.use_regular_nms else "nnapi_postprocess_fast"),
            self.max_detections * each,
            signatures.rounded_positive(storage, **scales),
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


class Proposals(NamedTuple):
    scores: Tensor
    rois: Tensor
    batch_index: Tensor


class PaddedProposals(NamedTuple):
    scores: Tensor
    rois: Tensor
    batch_index: Tensor
    count: Tensor  # int32 []


def _layout(name: str, value: Any) -> Any:
    return ("nchw" if value else "nhwc") if check.plain(value) in (False, True) else value


@dataclass(frozen=True, kw_only=True)
class GenerateProposals(Operator):
    """`generate_proposals` with its attributes checked once. Call it with its four tensors."""

    _operands = (
        Operand.stored("scores"),
        Operand.stored("deltas"),
        Operand.stored("anchors", refuse_rounding),
        Operand.stored("image_size"),
    )
    stride_h: check.Finite
    stride_w: check.Finite
    iou_threshold: float
    pre_nms_top_n: int = -1
    post_nms_top_n: int = -1
    min_size: float = 0.0
    layout: Annotated[str | bool, _layout, check.among("nhwc", "nchw")] = "nhwc"
    padded: bool = False

    def output_shapes(self, scores: Shape, deltas: Shape, anchors: Shape, image_size: Shape) -> tuple[Shape, ...]:
        """Without `padded`, the number of rows is an upper bound."""
        return self._result_shapes(scores, deltas, anchors, image_size)

    def __call__(self, scores: Tensor, deltas: Tensor, anchors: Tensor, image_size: Tensor) -> Any:
        return self._run(scores, deltas, anchors, image_size)

    def _bind(self, scores: Input, deltas: Input, anchors: Input, image_size: Input) -> Call:
        signatures.check_leading(scores, "scores")
        signatures.check_same_type(deltas, "deltas", scores, "scores")
        signatures.check_coordinates(anchors, "anchors", scores, "scores", "int16")
        signatures.check_coordinates(image_size, "image_size", scores, "scores")
        sizes, axes, storage = Sizes(), "BAHW" if self.layout == "nchw" else "BHWA", scores.storage
        signatures.refuse_empty("scores", sizes.match("scores", scores.shape, *axes))
        sizes["4A"] = 4 * sizes["A"]
        sizes.match(f"deltas, in the layout {self.layout},", deltas.shape, *("4A" if n == "A" else n for n in axes))
        sizes.match("anchors", anchors.shape, "A", 4)
        sizes.match("image_size", image_size.shape, "B", 2)
        top_k = self.pre_nms_top_n if self.pre_nms_top_n > 0 else NO_LIMIT
        limit = min(math.prod(scores.shape[1:]), top_k, unless_negative(self.post_nms_top_n))
        stride_y, stride_x, iou, min_size = signatures.rounded(
            storage, self.stride_h, self.stride_w, self.iou_threshold, self.min_size
        )
        steps, (kept_scores, boxes, image_of, _) = bind(
            kernel_in(storage, "nnapi_proposals"),
            {"rows": batch_size(sizes["B"]) * limit},
            names={"stride_y": f"stride_h in {storage}", "stride_x": f"stride_w in {storage}"},
            scores=scores,
            deltas=deltas,
            priors=anchors,
            image_sizes=image_size,
            channels_first=self.layout == "nchw",
            stride_y=stride_y,
            stride_x=stride_x,
            min_size=min_size,
            iou_threshold=check.highest_iou_below(iou),
            top_k=top_k,
            limit=limit,
            padded=self.padded,
        )
        kept = stored_like(scores, kept_scores), stored_like(image_size, boxes), image_of
        result = Record(PaddedProposals, (*kept, Total())) if self.padded else Record(Proposals, kept)
        return Call((*order_check(anchors, "anchors", not self.padded), *steps), result)


def generate_proposals(
    scores: Tensor,
    deltas: Tensor,
    anchors: Tensor,
    image_size: Tensor,
    *,
    stride_h: float,
    stride_w: float,
    iou_threshold: float,
    pre_nms_top_n: int = -1,
    post_nms_top_n: int = -1,
    min_size: float = 0.0,
    layout: str | bool = "nhwc",
    padded: bool = False,
) -> Any:
    """A region proposal network's `scores` [K], `rois` [K, 4] and `batch_index` [K], by image, then descending score.

    Args:
        scores: [B, H, W, A], or [B, A, H, W]. They are passed through, with no sigmoid and no threshold.
        deltas: likewise with 4 * A channels: dx, dy, dw, dh for each anchor.
        anchors: the first cell's [A, 4], with x1 <= x2 and y1 <= y2; int16 if quantised.
        image_size: [B, 2]: height, width. Boxes are clipped to it.
        stride_h, stride_w: pixels for each cell.
        iou_threshold: a box is dropped if its IoU with a kept box is at least this.
        pre_nms_top_n: the best scores of an image that are considered; 0 or negative for all.
        post_nms_top_n: the boxes kept for an image; negative for all, and 0 for none.
        min_size: both sides must be greater than this. A smaller box still uses up one of `pre_nms_top_n`.
        layout: "nhwc" or "nchw"; or False or True.
        padded: return as many rows as there could be, and then their `count`. Unused rows are zero.
    """
    operator = GenerateProposals._cached(
        stride_h, stride_w, iou_threshold, pre_nms_top_n, post_nms_top_n, min_size, layout, padded
    )
    return operator(scores, deltas, anchors, image_size)


@dataclass(frozen=True)
class AxisAlignedBboxTransform(Operator):
    """`axis_aligned_bbox_transform` as an object. It has no attributes."""

    _operands = (
        Operand.stored("rois", refuse_rounding),
        Operand.stored("deltas"),
        Operand.integers("batch_index"),
        Operand.stored("image_size"),
    )

    def output_shapes(self, rois: Shape, deltas: Shape, batch_index: Shape, image_size: Shape) -> tuple[Shape, ...]:
        return self._result_shapes(rois, deltas, batch_index, image_size)

    def __call__(self, rois: Tensor, deltas: Tensor, batch_index: Tensor, image_size: Tensor) -> Tensor:
        return self._run(rois, deltas, batch_index, image_size)

    def _check_values(self, rois: Any, deltas: Any, batch_index: Any, image_size: Any) -> None:
        check_image_indices(batch_index, "batch_index", image_size.shape[0])

    def _bind(self, rois: Input, deltas: Input, batch_index: Input, image_size: Input) -> Call:
        signatures.check_leading(deltas, "deltas")
        signatures.check_coordinates(rois, "rois", deltas, "deltas")
        signatures.check_coordinates(image_size, "image_size", deltas, "deltas")
        sizes = Sizes()
        sizes.match("rois", rois.shape, "R", 4)
        if not (values := sizes.match("deltas", deltas.shape, "R", "4C")[1]) or values % 4:
            raise ValueError(f"deltas must have four columns for each class, not {values}")
        sizes.match("batch_index", batch_index.shape, "R")
        signatures.refuse_empty("image_size", sizes.match("image_size", image_size.shape, "B", 2))
        kernel = kernel_in(deltas.storage, "nnapi_transform")
        steps, (moved,) = bind(kernel, {}, priors=rois, deltas=deltas, image_of=batch_index, image_sizes=image_size)
        steps = *order_check(rois, "rois", waits_for_gpu=False), *steps
        return Call(steps, stored_like(rois, moved), conditions=image_indices_within(batch_index, sizes["B"]))


_transform = AxisAlignedBboxTransform()


def axis_aligned_bbox_transform(rois: Tensor, deltas: Tensor, batch_index: Tensor, image_size: Tensor) -> Tensor:
    """Each roi moved by each class's deltas and clipped to its image: [R, 4 * C], in the type of `rois`.

    Args:
        rois: [R, 4], with x1 <= x2 and y1 <= y2. R may be 0.
        deltas: [R, 4 * C]: dx, dy, dw, dh for each class.
        batch_index: integers [R], each a row of `image_size`, in any order.
        image_size: [B, 2]: height, width.
    """
    return _transform(rois, deltas, batch_index, image_size)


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
        Operand.stored("scores"),
        Operand.stored("rois", refuse_rounding),
        Operand.integers("batch_index"),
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
        if np.count_nonzero(labels < 0):
            raise ValueError(f"batch_index must not be negative, but holds {labels.min()}")
        return (int(np.count_nonzero(labels[1:] != labels[:-1])) + bool(len(labels)),)

    def _bind(self, scores: Input, rois: Input, batch_index: Input, images: int = 1) -> Call:
        signatures.check_leading(scores, "scores")
        signatures.check_coordinates(rois, "rois", scores, "scores")
        sizes, storage = Sizes(), scores.storage
        rows, classes = sizes.match("scores", scores.shape, "R", "C")
        signatures.check_classes((rows, classes))
        sizes.match("rois", rois.shape, "R", 4 * classes)
        sizes.match("batch_index", batch_index.shape, "R")
        limit = min(rows * classes, unless_negative(self.max_detections))
        lowest, iou, later, sigma = signatures.rounded(
            storage, self.score_threshold, self.iou_threshold, self.nms_score_threshold, self.sigma
        )
        if self.kernel == "gaussian":
            signatures.rounded_positive(storage, sigma=self.sigma)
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
