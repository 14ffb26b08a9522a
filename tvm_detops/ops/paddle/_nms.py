"""Paddle's nms."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np

from tvm_detops.ops import _attributes as check
from tvm_detops.ops._devices import gpu_of, kept_where_listed
from tvm_detops.ops._indices import IndexOperator, as_labels
from tvm_detops.ops._operands import as_network_floats
from tvm_detops.ops._operator import Configured
from tvm_detops.ops._precision import is_float64
from tvm_detops.runtime.tensors import FLOAT32, Shape, Tensor, shape_of


class _Pass(IndexOperator):
    _CLASSES = "category_idxs"

    def __init__(self, iou_threshold: float, limit: int | None, padded: bool) -> None:
        self.padded = padded
        self._configure(iou_threshold, limit=limit)

    def _iou_for_float64(self, threshold: float, boxes: Tensor) -> float:
        """Paddle's attributes are float32, even beside float64 tensors."""
        return check.as_stored(threshold) if is_float64(boxes) else threshold


@dataclass(frozen=True)
class Nms(Configured):
    """`nms` with its attributes checked once. Call it with `boxes` and, if any, `scores` and `category_idxs`."""

    iou_threshold: float = 0.3
    categories: Annotated[Sequence[int], check.list_of(check.whole(-(2**63), 2**63 - 1))] | None = None
    top_k: check.Count | None = None
    padded: bool = False

    @cached_property
    def _passes(self) -> tuple[_Pass, _Pass]:
        """Without categories, where Paddle ignores `top_k`, and with them."""
        return _Pass(self.iou_threshold, None, self.padded), _Pass(self.iou_threshold, self.top_k, self.padded)

    def output_shapes(
        self, boxes: Shape, scores: Shape | None = None, category_idxs: Shape | None = None
    ) -> tuple[Shape, ...]:
        """The shape of each output. Without `padded`, the number of indices is an upper bound."""
        return self._passes[scores is not None and category_idxs is not None].output_shapes(
            boxes, scores, category_idxs
        )

    def __call__(self, boxes: Tensor, scores: Tensor | None = None, category_idxs: Tensor | None = None) -> Tensor:
        if scores is not None and category_idxs is None:
            return self._passes[0](boxes, scores)
        self._check_if_large(boxes, scores, None if scores is None else category_idxs)
        gpu = gpu_of(boxes=boxes, scores=scores, category_idxs=category_idxs)
        if scores is None:  # equal scores go by index
            return self._passes[0](boxes, (gpu or np).zeros(shape_of(boxes, "boxes")[:1], FLOAT32))
        if self.categories is None:
            raise ValueError("categories must list the categories to keep, since category_idxs is given")
        values, labels = as_network_floats(scores, "scores"), as_labels(category_idxs, "category_idxs")
        if self.top_k is not None and self.top_k > values.size:
            raise ValueError(f"top_k must not exceed the number of boxes, {values.size}, but is {self.top_k}")
        if labels.shape == values.shape:
            values = kept_where_listed(gpu, values, labels, self.categories)  # NaN drops a box
        return self._passes[1](boxes, values, category_idxs if gpu else labels)


def nms(
    boxes: Tensor,
    iou_threshold: float = 0.3,
    scores: Tensor | None = None,
    category_idxs: Tensor | None = None,
    categories: Sequence[int] | None = None,
    top_k: int | None = None,
    *,
    padded: bool = False,
) -> Tensor:
    """The int64 indices of the boxes kept, best first.

    Args:
        boxes: [N, 4]: x1, y1, x2, y2.
        iou_threshold: a box is dropped if its IoU with a kept box is greater than this.
        scores: [N]. Without them an earlier box is better, and the arguments below are ignored.
        category_idxs: integers [N]. If given, only boxes of one category suppress each other.
        categories: needed with `category_idxs`. Boxes of other categories are dropped.
        top_k: the most boxes to keep, at most N. As in Paddle, it is ignored without `category_idxs`.
        padded: return `(indices, count)`, with as many rows as there could be. Unused rows are zero.
    """
    return Nms._cached(iou_threshold, categories, top_k, padded)(boxes, scores, category_idxs)
