"""Paddle's generate_proposals."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tvm_detops.ops import _attributes as check
from tvm_detops.ops import _launch as plan
from tvm_detops.ops._launch import Launch
from tvm_detops.ops._operator import PackedOperator
from tvm_detops.ops._precision import precision_for
from tvm_detops.ops._tensor_checks import Sizes
from tvm_detops.runtime.tensors import Array, Shape, Tensor, as_float32, as_real, like
from tvm_detops.spec.registry import kernel_in
from tvm_detops.spec.signature import Precision


class Proposals(NamedTuple):
    rois: Tensor
    probs: Tensor
    num: Tensor | None


@dataclass(frozen=True)
class GenerateProposals(PackedOperator):
    """`generate_proposals` with its attributes checked once. Call it with its five tensors."""

    pre_nms_top_n: int = 6000
    post_nms_top_n: int = 1000
    nms_thresh: float = 0.5
    min_size: float = 0.1
    eta: float = 1.0
    pixel_offset: bool = False
    return_rois_num: bool = False
    padded: bool = False
    _READERS = (
        ("scores", as_real),
        ("bbox_deltas", as_real),
        *((name, as_float32) for name in ("img_size", "anchors", "variances")),
    )

    def __post_init__(self) -> None:
        check.fields(
            self,
            **dict.fromkeys(("pre_nms_top_n", "post_nms_top_n"), check.whole()),
            **dict.fromkeys(("nms_thresh", "min_size", "eta"), check.finite),
            **dict.fromkeys(("pixel_offset", "return_rois_num", "padded"), check.flag),
        )

    def output_shapes(
        self, scores: Shape, bbox_deltas: Shape, img_size: Shape, anchors: Shape, variances: Shape
    ) -> tuple[Shape, ...]:
        """Of `rois`, `probs` and `num`, asked for or not. Without `padded`, the number of rows is an upper bound."""
        return self._prepare(scores, bbox_deltas, img_size, anchors, variances).shapes

    def __call__(
        self, scores: Tensor, bbox_deltas: Tensor, img_size: Tensor, anchors: Tensor, variances: Tensor
    ) -> Proposals:
        launch, gpu, arrays, is_plain = self._read(scores, bbox_deltas, img_size, anchors, variances)
        values, deltas, sizes, priors, spreads = arrays
        rows = priors.size // 4, 4
        results, _ = launch.run(gpu, values, deltas, priors.reshape(*rows), spreads.reshape(*rows), sizes)
        if launch.is_empty:
            results[-1][:] = 1
        rois, probs, num = results if is_plain else [like(scores, one) for one in results]
        return tuple.__new__(Proposals, (rois, probs, num if self.return_rois_num or self.padded else None))

    def _key_in_float64(self, tensors: Sequence[Tensor], arrays: Sequence[Array]) -> tuple[Hashable, ...]:
        return ("float64",) if precision_for(arrays[3], *tensors[:2], tensors[3]) == "float64" else ()

    def _prepare(
        self,
        scores: Shape,
        bbox_deltas: Shape,
        img_size: Shape,
        anchors: Shape,
        variances: Shape,
        precision: Precision = "float32",
    ) -> Launch:
        sizes = Sizes()
        images, *axes = sizes.match("scores", scores, "N", "A", "H", "W")
        sizes |= {"4A": 4 * sizes["A"], "HWA": math.prod(axes)}
        sizes.match("bbox_deltas", bbox_deltas, "N", "4A", "H", "W")
        sizes.match("img_size", img_size, "N", 2)
        for name, shape in (("anchors", anchors), ("variances", variances)):
            sizes.match(name, shape, *(["HWA"] if len(check.shape(name, shape)) == 2 else "HWA"), 4)
        suppresses = check.as_stored(self.nms_thresh) > 0
        top_k = self.pre_nms_top_n if self.pre_nms_top_n > 0 else plan.NO_LIMIT
        limit = self.post_nms_top_n if suppresses and self.post_nms_top_n > 0 else plan.NO_LIMIT
        limit = plan.rows_for_each_image("scores", sizes["HWA"], top_k, limit)
        return Launch(
            kernel_in(precision, "generate_proposals"),
            {"images": plan.batch_size(images), "rows": images * max(limit, 1)},
            not limit,
            **plan.GREEDY_DEFAULTS | {"top_k": top_k, "eta": check.as_stored(self.eta) if suppresses else 1.0},
            channels_first=True,
            min_size=max(check.as_stored(self.min_size), 1.0),
            pixel_offset=self.pixel_offset,
            lowest_score=-math.inf,
            iou_threshold=check.as_stored(self.nms_thresh) if suppresses else math.inf,
            limit=limit,
            padded=self.padded,
        )


_operator = check.cached(GenerateProposals)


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
    operator = _operator(
        pre_nms_top_n, post_nms_top_n, nms_thresh, min_size, eta, pixel_offset, return_rois_num, padded
    )
    return operator(scores, bbox_deltas, img_size, anchors, variances)
