"""Paddle's multiclass_nms3."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple

from tvm_detops.ops import _attributes as check
from tvm_detops.ops import _binding as binding
from tvm_detops.ops import _operands as operands
from tvm_detops.ops._binding import bind, precision_of
from tvm_detops.ops._operator import Operator
from tvm_detops.ops._tensor_checks import Sizes, counts_of
from tvm_detops.runtime.tensors import (
    Array,
    Shape,
    Tensor,
)
from tvm_detops.spec.call import Call, Input
from tvm_detops.spec.registry import kernel_in


class MulticlassNmsResult(NamedTuple):
    out: Tensor
    index: Tensor
    num: Tensor


@dataclass(frozen=True)
class MulticlassNms(Operator):
    """`multiclass_nms` with its attributes checked once. Call it with `bboxes`, `scores` and, for rois, `rois_num`."""

    score_threshold: float = 0.0
    nms_top_k: int = -1
    keep_top_k: int = -1
    nms_threshold: check.Finite = 0.3
    normalized: bool = True
    nms_eta: check.Finite = 1.0
    background_label: int = 0
    padded: bool = False
    _operands = operands.boxes("bboxes"), operands.scores("scores"), operands.integers("rois_num", is_optional=True)

    def output_shapes(self, bboxes: Shape, scores: Shape, rois_num: Shape | None = None) -> tuple[Shape, ...]:
        """Without `padded`, the number of rows is an upper bound."""
        return self._result_shapes(bboxes, scores, rois_num)

    def __call__(self, bboxes: Tensor, scores: Tensor, rois_num: Tensor | None = None) -> MulticlassNmsResult:
        return self._run(bboxes, scores, rois_num)

    def _options(self, bboxes: Array, scores: Array, rois_num: Array | None) -> tuple[Hashable, ...]:
        return () if rois_num is None else ("counted",)  # so that each call's counts are checked

    def _check_values(self, bboxes: Array, scores: Array, rois_num: Array | None) -> None:
        if rois_num is not None:
            counts_of(rois_num, "rois_num", len(scores), "scores", waits=not self.padded)

    def _bind(self, bboxes: Input, scores: Input, rois_num: Input | None, *_: Hashable) -> Call:
        sizes, precision, top_k = Sizes(), precision_of(bboxes), binding.unless_negative(self.nms_top_k)
        if rois_num is None:
            sizes.match("scores, without rois_num,", scores.shape, "N", "K", "M")
            sizes.match("bboxes", bboxes.shape, "N", "M", 4)
        else:
            sizes["M"] = sizes.match("scores, with rois_num,", scores.shape, "R", "K")[0]
            sizes.match("bboxes", bboxes.shape, "R", "K", 4)
            sizes.match("rois_num", rois_num.shape, "N")
        count = sizes["K"] * sizes["M"]
        limit = min(count, binding.unless_negative(self.keep_top_k), top_k * sizes["K"])
        rows = binding.batch_size(sizes["N"]) * limit
        return bind(
            kernel_in(precision, "multiclass_nms" if rois_num is None else "multiclass_nms_per_class"),
            {"rows": rows if rois_num is None else min(rows, count)},
            boxes=bboxes,
            scores=scores,
            rows_each_image=rois_num,
            class_top_k=top_k,
            eta=check.as_stored(self.nms_eta),
            background=binding.background_column(self.background_label, sizes["K"]),
            lowest_score=check.lowest_score_above(check.as_stored(self.score_threshold), precision),
            iou_threshold=check.as_stored(self.nms_threshold),
            pixel_offset=not self.normalized,
            limit=limit,
            padded=self.padded,
        ).call(MulticlassNmsResult)


def multiclass_nms(
    bboxes: Tensor,
    scores: Tensor,
    rois_num: Tensor | None = None,
    score_threshold: float = 0.0,
    nms_top_k: int = -1,
    keep_top_k: int = -1,
    nms_threshold: float = 0.3,
    normalized: bool = True,
    nms_eta: float = 1.0,
    background_label: int = 0,
    *,
    padded: bool = False,
) -> MulticlassNmsResult:
    """NMS for each class: `out` [D, 6] (label, score, x1, y1, x2, y2), `index` [D, 1] into the flat boxes, `num` [N].

    Rows go by image, then class, and then by descending score or, with `rois_num`, by roi.

    Args:
        bboxes: [N, M, 4], shared by all classes; or [R, K, 4], with `rois_num`.
        scores: [N, K, M]; or [R, K], with `rois_num`.
        rois_num: integers [N], the rois of each image.
        score_threshold: a candidate needs a score greater than this.
        nms_top_k: the best candidates of each class that reach suppression; -1 for all.
        keep_top_k: the best detections of each image; -1 for all.
        nms_threshold: a box is dropped if its IoU with a kept box of its class is greater than this, or NaN.
        normalized: if false, sides are x2 - x1 + 1.
        nms_eta: if under 1, it multiplies a threshold that is over 0.5 after each kept box.
        background_label: a class to leave out; -1 for none.
        padded: return as many rows as there could be. Unused rows are zero.
    """
    operator = MulticlassNms._cached(
        score_threshold, nms_top_k, keep_top_k, nms_threshold, normalized, nms_eta, background_label, padded
    )
    return operator(bboxes, scores, rois_num)
