"""GENERATE_PROPOSALS."""

import math
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

from tvm_detops.ops import _attributes as check
from tvm_detops.ops import _binding as binding
from tvm_detops.ops import _operands as operands
from tvm_detops.ops._binding import bind, order_check, stored_like
from tvm_detops.ops._operator import Operator
from tvm_detops.ops._precision import refuse_rounding
from tvm_detops.ops._tensor_checks import Sizes
from tvm_detops.ops.nnapi._signatures import (
    check_coordinates,
    check_leading,
    check_same_type,
    in_signature,
    refuse_empty,
)
from tvm_detops.runtime.tensors import Shape, Tensor
from tvm_detops.spec.call import Call, Input, Record, Total
from tvm_detops.spec.registry import kernel_in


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
        operands.stored("scores"),
        operands.stored("deltas"),
        operands.stored("anchors", refuse_rounding),
        operands.stored("image_size"),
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
        check_leading(scores, "scores")
        check_same_type(deltas, "deltas", scores, "scores")
        check_coordinates(anchors, "anchors", scores, "scores", "int16")
        check_coordinates(image_size, "image_size", scores, "scores")
        sizes, axes, storage = Sizes(), "BAHW" if self.layout == "nchw" else "BHWA", scores.storage
        refuse_empty(scores=sizes.match("scores", scores.shape, *axes))
        sizes["4A"] = 4 * sizes["A"]
        sizes.match(f"deltas, in the layout {self.layout},", deltas.shape, *("4A" if n == "A" else n for n in axes))
        sizes.match("anchors", anchors.shape, "A", 4)
        sizes.match("image_size", image_size.shape, "B", 2)
        top_k = self.pre_nms_top_n if self.pre_nms_top_n > 0 else binding.NO_LIMIT
        limit = min(math.prod(scores.shape[1:]), top_k, binding.unless_negative(self.post_nms_top_n))
        stride_y, stride_x, iou, min_size = in_signature(
            storage, self.stride_h, self.stride_w, self.iou_threshold, self.min_size
        )
        steps, (kept_scores, boxes, image_of, _) = bind(
            kernel_in(storage, "nnapi_proposals"),
            {"rows": binding.batch_size(sizes["B"]) * limit},
            names={"stride_y": f"stride_h in {storage}", "stride_x": f"stride_w in {storage}"},
            scores=scores,
            deltas=deltas,
            priors=anchors,
            image_sizes=image_size,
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
