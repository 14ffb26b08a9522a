"""Paddle's matrix_nms."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from tvm_detops.ops import _attributes as check
from tvm_detops.ops import _binding as binding
from tvm_detops.ops import _operands as operands
from tvm_detops.ops._binding import bind, precision_of
from tvm_detops.ops._operator import Operator
from tvm_detops.ops._tensor_checks import Sizes
from tvm_detops.runtime.tensors import (
    Shape,
    Tensor,
)
from tvm_detops.spec.call import Call, Input, Record
from tvm_detops.spec.registry import kernel_in


class MatrixNmsResult(NamedTuple):
    out: Tensor
    num: Tensor | None
    index: Tensor  # None unless asked for


@dataclass(frozen=True)
class MatrixNms(Operator):
    """`matrix_nms` with its attributes checked once. Call it with `bboxes` and `scores`."""

    score_threshold: float
    post_threshold: float
    nms_top_k: int
    keep_top_k: int
    use_gaussian: bool = False
    gaussian_sigma: check.Finite = 2.0
    background_label: int = 0
    normalized: bool = True
    return_index: bool = False
    return_rois_num: bool = True
    padded: bool = False
    _operands = operands.boxes("bboxes"), operands.scores("scores")

    def output_shapes(self, bboxes: Shape, scores: Shape) -> tuple[Shape, ...]:
        """Of `out`, `num` and `index`, asked for or not. Without `padded`, the number of rows is an upper bound."""
        return replace(self, return_index=True, return_rois_num=True)._result_shapes(bboxes, scores)

    def __call__(self, bboxes: Tensor, scores: Tensor) -> MatrixNmsResult:
        return self._run(bboxes, scores)

    def _bind(self, bboxes: Input, scores: Input) -> Call:
        sizes, precision, top_k = Sizes(), precision_of(bboxes), binding.unless_negative(self.nms_top_k)
        sizes.match("bboxes", bboxes.shape, "N", "M", 4)
        images, classes, count = sizes.match("scores", scores.shape, "N", "K", "M")
        limit = min(classes * count, binding.unless_negative(self.keep_top_k), top_k * classes)
        # A positive score never rises, so one that is not over post_threshold need not be looked at.
        threshold = (
            max(self.score_threshold, self.post_threshold) if self.score_threshold >= 0 else self.score_threshold
        )
        steps, (out, index, num) = bind(
            kernel_in(precision, "matrix_nms"),
            {"rows": binding.batch_size(images) * limit},
            boxes=bboxes,
            scores=scores,
            background=binding.background_column(self.background_label, classes),
            lowest_score=check.lowest_score_above(check.as_stored(threshold), precision),
            later_score=check.lowest_score_above(check.as_stored(self.post_threshold), precision),
            pixel_offset=not self.normalized,
            sigma=check.as_stored(self.gaussian_sigma),
            class_top_k=top_k,
            gaussian=self.use_gaussian,
            limit=limit,
            padded=self.padded,
        )
        asked = out, num if self.return_rois_num or self.padded else None, index if self.return_index else None
        return Call(steps, Record(MatrixNmsResult, asked))


def matrix_nms(
    bboxes: Tensor,
    scores: Tensor,
    score_threshold: float,
    post_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    use_gaussian: bool = False,
    gaussian_sigma: float = 2.0,
    background_label: int = 0,
    normalized: bool = True,
    return_index: bool = False,
    return_rois_num: bool = True,
    name: str | None = None,
    *,
    padded: bool = False,
) -> MatrixNmsResult:
    """Decays each score by its overlaps: `out` [D, 6] (label, new score, x1, y1, x2, y2), `num` [N], `index` [D, 1].

    Rows go by image, and then by descending new score over all classes.

    Args:
        bboxes: [N, M, 4], shared by all classes.
        scores: [N, K, M].
        score_threshold: a candidate needs a score greater than this.
        post_threshold: a detection needs a new score greater than this.
        nms_top_k: the best candidates of each class that are decayed; -1 for all.
        keep_top_k: the best detections of each image; -1 for all.
        use_gaussian: decay by exp(-IoU² * gaussian_sigma), and not by 1 - IoU.
        gaussian_sigma: it multiplies, so a greater one decays more.
        background_label: a class to leave out; -1 for none.
        normalized: if false, sides are x2 - x1 + 1.
        return_index: if false, `index` is None.
        return_rois_num: if false, `num` is None.
        name: ignored; it keeps Paddle's argument positions.
        padded: return as many rows as there could be, and always `num`. Unused rows are zero.
    """
    limits, decay = (score_threshold, post_threshold, nms_top_k, keep_top_k), (use_gaussian, gaussian_sigma)
    return MatrixNms._cached(*limits, *decay, background_label, normalized, return_index, return_rois_num, padded)(
        bboxes, scores
    )
