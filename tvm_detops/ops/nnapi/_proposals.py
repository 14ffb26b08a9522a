"""GENERATE_PROPOSALS."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from tvm_detops.ops import _attributes as check
from tvm_detops.ops import _launch as plan
from tvm_detops.ops._devices import gpu_of
from tvm_detops.ops._launch import Launch, total_like
from tvm_detops.ops._operator import PackedOperator
from tvm_detops.ops._precision import refuse_rounding
from tvm_detops.ops._stored import stored_like, unwrapped
from tvm_detops.ops._tensor_checks import Sizes, check_ordered
from tvm_detops.ops.nnapi._signatures import coordinates, in_signature, leading, refuse_empty, same_type
from tvm_detops.runtime.tensors import Shape, Tensor, like


class Proposals(NamedTuple):
    scores: Tensor
    rois: Tensor
    batch_index: Tensor


class PaddedProposals(NamedTuple):
    scores: Tensor
    rois: Tensor
    batch_index: Tensor
    count: Tensor  # int32 []


@dataclass(frozen=True, kw_only=True)
class GenerateProposals(PackedOperator):
    """`generate_proposals` with its attributes checked once. Call it with its four tensors."""

    stride_h: float
    stride_w: float
    iou_threshold: float
    pre_nms_top_n: int = -1
    post_nms_top_n: int = -1
    min_size: float = 0.0
    layout: str | bool = "nhwc"
    padded: bool = False

    def __post_init__(self) -> None:
        if check.plain(self.layout) in (False, True):
            check.settle(self, layout="nchw" if self.layout else "nhwc")
        check.fields(
            self,
            layout=check.among("nhwc", "nchw"),
            padded=check.flag,
            **dict.fromkeys(("stride_h", "stride_w"), check.finite),
            **dict.fromkeys(("iou_threshold", "min_size"), check.number),
            **dict.fromkeys(("pre_nms_top_n", "post_nms_top_n"), check.whole()),
        )

    def output_shapes(self, scores: Shape, deltas: Shape, anchors: Shape, image_size: Shape) -> tuple[Shape, ...]:
        """Without `padded`, the number of rows is an upper bound."""
        return self._shapes(self._prepare("float32", scores, deltas, anchors, image_size))

    def __call__(self, scores: Tensor, deltas: Tensor, anchors: Tensor, image_size: Tensor) -> Any:
        self._check_if_large(scores, deltas, anchors, image_size)
        gpu = gpu_of(scores=scores, deltas=deltas, anchors=anchors, image_size=image_size)
        values = leading(scores, "scores")
        moves, priors = (
            same_type(deltas, "deltas", values, "scores"),
            coordinates(anchors, "anchors", values, "scores", "int16"),
        )
        sizes = coordinates(image_size, "image_size", values, "scores")
        launch = self._launch(values.storage, *(one.array.shape for one in (values, moves, priors, sizes)))
        if priors.array is not anchors:
            refuse_rounding(anchors, "anchors")
        check_ordered(gpu, priors, "anchors", waits=not self.padded)
        outputs, total = launch.run(gpu, *values.arguments, *moves.arguments, *priors.arguments, *sizes.arguments)
        (kept_scores, boxes, images, _), given = outputs, unwrapped(scores)
        kept = Proposals(
            stored_like(scores, values, kept_scores), stored_like(image_size, sizes, boxes), like(given, images)
        )
        return PaddedProposals(*kept, total_like(given, total)) if self.padded else kept

    def _prepare(self, storage: str, scores: Shape, deltas: Shape, anchors: Shape, image_size: Shape) -> Launch:
        sizes, axes = Sizes(), "BAHW" if self.layout == "nchw" else "BHWA"
        refuse_empty(scores=(scores := sizes.match("scores", scores, *axes)))
        sizes["4A"] = 4 * sizes["A"]
        sizes.match(f"deltas, in the layout {self.layout},", deltas, *("4A" if axis == "A" else axis for axis in axes))
        sizes.match("anchors", anchors, "A", 4)
        sizes.match("image_size", image_size, "B", 2)
        top_k = self.pre_nms_top_n if self.pre_nms_top_n > 0 else plan.NO_LIMIT
        limit = plan.rows_for_each_image(
            "scores", math.prod(scores[1:]), top_k, plan.unless_negative(self.post_nms_top_n)
        )
        stride_y, stride_x, iou, min_size = in_signature(
            storage, self.stride_h, self.stride_w, self.iou_threshold, self.min_size
        )
        return Launch(
            f"nnapi_proposals_{storage}",
            {"images": plan.batch_size(sizes["B"]), "rows": sizes["B"] * limit},
            False,
            channels_first=self.layout == "nchw",
            stride_y=stride_y,
            stride_x=stride_x,
            min_size=min_size,
            lowest_score=-math.inf,
            iou_threshold=check.highest_iou_below(iou),
            top_k=top_k,
            limit=limit,
            padded=self.padded,
        )


_operator = check.cached(GenerateProposals)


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
    operator = _operator(stride_h, stride_w, iou_threshold, pre_nms_top_n, post_nms_top_n, min_size, layout, padded)
    return operator(scores, deltas, anchors, image_size)
