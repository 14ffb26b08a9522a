"""torchvision's nms and batched_nms."""

import math
from dataclasses import dataclass

import numpy as np

from tvm_detops.ops import _attributes as check
from tvm_detops.ops._indices import IndexOperator
from tvm_detops.runtime.tensors import Shape, Tensor


@dataclass(frozen=True)
class Nms(IndexOperator):
    """`nms` with its threshold checked once. Call it with `boxes` and `scores`."""

    iou_threshold: float
    padded: bool = False

    def __post_init__(self) -> None:
        check.fields(self, iou_threshold=check.lone)
        check.fields(self, iou_threshold=check.number, padded=check.flag)
        self._configure(self.iou_threshold, keeps_nan=True)

    def _iou_for_float32(self, threshold: float) -> float:
        """torchvision compares a float32 IoU with the double. So it is rounded down, and not to the nearest."""
        stored = check.as_stored(threshold)
        return float(np.nextafter(np.float32(stored), np.float32(-math.inf))) if stored > threshold else stored


@dataclass(frozen=True)
class BatchedNms(Nms):
    """`batched_nms` with its threshold checked once. Call it with `boxes`, `scores` and `idxs`."""

    _INPUTS = ("boxes", "scores", "idxs")

    def output_shapes(self, boxes: Shape, scores: Shape | None = None, idxs: Shape | None = None) -> tuple[Shape, ...]:
        return super().output_shapes(boxes, scores, idxs)

    def __call__(self, boxes: Tensor, scores: Tensor, idxs: Tensor = None) -> Tensor:
        if idxs is None:
            raise TypeError("idxs must give the class of each box, not None")
        return super().__call__(boxes, scores, idxs)


_nms, _batched = check.cached(Nms), check.cached(BatchedNms)


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float, *, padded: bool = False) -> Tensor:
    """The int64 indices of the boxes kept, best first.

    Args:
        boxes: [N, 4]: x1, y1, x2, y2. A flipped box overlaps nothing.
        scores: [N]. NaN is the best score, as in torch's sort.
        iou_threshold: a box is dropped if its IoU with a kept box is greater than this.
        padded: return `(indices, count)`, with N rows. Unused rows are zero.
    """
    return _nms(iou_threshold, padded)(boxes, scores)


def batched_nms(boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float, *, padded: bool = False) -> Tensor:
    """As `nms`, but only boxes with the same integer in `idxs` [N] suppress each other."""
    return _batched(iou_threshold, padded)(boxes, scores, idxs)
