"""Paddle's generate_proposals."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tvm_detops.ops import _attributes as check
from tvm_detops.ops import _binding as binding
from tvm_detops.ops import _operands as operands
from tvm_detops.ops._binding import bind, precision_of
from tvm_detops.ops._operands import Operand
from tvm_detops.ops._operator import Operator
from tvm_detops.ops._tensor_checks import Sizes
from tvm_detops.runtime.tensors import (
    Shape,
    Tensor,
)
from tvm_detops.spec.call import Call, Input, Record
from tvm_detops.spec.registry import kernel_in


class Proposals(NamedTuple):
    rois: Tensor
    probs: Tensor
    num: Tensor | None


@dataclass(frozen=True)
class GenerateProposals(Operator):
    """`generate_proposals` with its attributes checked once. Call it with its five tensors."""

    pre_nms_top_n: int = 6000
    post_nms_top_n: int = 1000
    nms_thresh: check.Finite = 0.5
    min_size: check.Finite = 0.1
    eta: check.Finite = 1.0
    pixel_offset: bool = False
    return_rois_num: bool = False
    padded: bool = False
    _operands = (
        operands.scores("scores"),
        operands.scores("bbox_deltas"),
        Operand("img_size"),
        operands.boxes("anchors"),
        Operand("variances"),
    )

    def output_shapes(
        self, scores: Shape, bbox_deltas: Shape, img_size: Shape, anchors: Shape, variances: Shape
    ) -> tuple[Shape, ...]:
        """Of `rois`, `probs` and `num`, asked for or not. Without `padded`, the number of rows is an upper bound."""
        return replace(self, return_rois_num=True)._result_shapes(scores, bbox_deltas, img_size, anchors, variances)

    def __call__(
        self, scores: Tensor, bbox_deltas: Tensor, img_size: Tensor, anchors: Tensor, variances: Tensor
    ) -> Proposals:
        return self._run(scores, bbox_deltas, img_size, anchors, variances)

    def _bind(self, scores: Input, bbox_deltas: Input, img_size: Input, anchors: Input, variances: Input) -> Call:
        sizes = Sizes()
        images, *axes = sizes.match("scores", scores.shape, "N", "A", "H", "W")
        sizes |= {"4A": 4 * sizes["A"], "HWA": math.prod(axes)}
        sizes.match("bbox_deltas", bbox_deltas.shape, "N", "4A", "H", "W")
        sizes.match("img_size", img_size.shape, "N", 2)
        for name, shape in (("anchors", anchors.shape), ("variances", variances.shape)):
            sizes.match(name, shape, *(["HWA"] if len(shape) == 2 else "HWA"), 4)
        suppresses = check.as_stored(self.nms_thresh) > 0
        top_k = self.pre_nms_top_n if self.pre_nms_top_n > 0 else binding.NO_LIMIT
        limit = self.post_nms_top_n if suppresses and self.post_nms_top_n > 0 else binding.NO_LIMIT
        limit = min(sizes["HWA"], top_k, limit)
        steps, (rois, probs, counts) = bind(
            kernel_in(precision_of(scores), "generate_proposals"),
            {"rows": binding.batch_size(images) * max(limit, 1)},
            is_empty=not limit,
            scores=scores,
            deltas=bbox_deltas,
            priors=anchors.reshaped(sizes["HWA"], 4),
            variances=variances.reshaped(sizes["HWA"], 4),
            image_sizes=img_size,
            top_k=top_k,
            eta=check.as_stored(self.eta) if suppresses else 1.0,
            channels_first=True,
            min_size=max(check.as_stored(self.min_size), 1.0),
            pixel_offset=self.pixel_offset,
            lowest_score=-math.inf,
            iou_threshold=check.as_stored(self.nms_thresh) if suppresses else math.inf,
            limit=limit,
            padded=self.padded,
        )
        num = counts if steps else np.ones(images, np.int32)
        if not steps:  # each image has its row of zeros
            rois, probs = rois._replace(is_cut=False), probs._replace(is_cut=False)
        return Call(steps, Record(Proposals, (rois, probs, num if self.return_rois_num or self.padded else None)))


def generate_proposals(
    scores: Tensor,
    bbox_deltas: Tensor,
    img_size: Tensor,
    anchors: Tensor,
    variances: Tensor,
    pre_nms_top_n: int = 6000,
    post_nms_top_n: int = 1000,
    nms_thresh: float = 0.5,
    min_size: float = 0.1,
    eta: float = 1.0,
    pixel_offset: bool = False,
    return_rois_num: bool = False,
    name: str | None = None,
    *,
    padded: bool = False,
) -> Proposals:
    """A region proposal network's `rois` [D, 4], `probs` [D, 1] and `num` [N], by image, then descending score.

    An image with no box left gets one row of zeros.

    Args:
        scores: [N, A, H, W]. They are passed through, with no sigmoid and no threshold.
        bbox_deltas: [N, 4 * A, H, W]: dx, dy, dw, dh for each anchor.
        img_size: [N, 2]: height, width. Boxes are clipped to it.
        anchors: [H, W, A, 4] or [H * W * A, 4], as from `anchor_generator`.
        variances: likewise. They multiply the deltas.
        pre_nms_top_n: the best scores of an image that are considered; 0 or negative for all.
        post_nms_top_n: the boxes kept for an image; 0 or negative for all.
        nms_thresh: a box is dropped if its IoU with a kept box is greater than this. At 0, none is, whatever the limit.
        min_size: both sides must be at least this, and at least 1.
        eta: if under 1, it multiplies a threshold that is over 0.5 after each kept box.
        pixel_offset: sides are x2 - x1 + 1.
        return_rois_num: if false, `num` is None.
        name: ignored; it keeps Paddle's argument positions.
        padded: return as many rows as there could be, and always `num`. Unused rows are zero.
    """
    operator = GenerateProposals._cached(
        pre_nms_top_n, post_nms_top_n, nms_thresh, min_size, eta, pixel_offset, return_rois_num, padded
    )
    return operator(scores, bbox_deltas, img_size, anchors, variances)
