"""How an anchor's scores follow from its class values, and bounds that spare most anchors that arithmetic.

Float addition does not reassociate, so every back end adds softmax's denominator in the order that is set here.
"""

import math
import operator
from collections.abc import Callable
from typing import NamedTuple

from tvm_detops.kernels.control import loop, vectors
from tvm_detops.kernels.ir import Array, Cell, Expr, fold_halves, spread
from tvm_detops.kernels.real import Real, exp, larger, log, power, sigmoid, where

TINY = 1e-30  # under it a product may be subnormal, and no relative margin holds
PARTS = 8  # of a `RowSum`


class Weight(NamedTuple):
    """What all classes of one anchor, or of a vector of anchors, share."""

    objectness: Real | None = None
    peak: Real | None = None  # for softmax: the highest value, and the sum of exp(value - peak)
    total: Real | None = None


class Scoring(NamedTuple):
    """A condition that is None never holds, and no code is made for it."""

    columns: Expr
    first_column: Expr  # those before it are background
    is_channels_first: Expr = None
    is_multi_label: Expr = None  # every passing class is a candidate, and not only the anchor's best
    is_sigmoid: Expr = None  # of the objectness too
    is_softmax: Expr = None
    has_objectness: Expr = None
    iou_factor: Expr = None  # how much a predicted IoU weighs in the objectness
    objectness_is_score: Expr = None  # it is read as the only class too, and so does not multiply that
    allowed: Array | None = None  # 1 for each column that may be reported, and else 0

    def activated(self, value: Real) -> Real:
        return value if self.is_sigmoid is None else where(self.is_sigmoid, sigmoid(value), value)

    def with_iou(self, objectness: Real, iou: Real) -> Real:
        factor = Real(self.iou_factor)
        return power(objectness, 1.0 - factor) * power(self.activated(iou), factor)

    def score(self, value: Real, weight: Weight) -> Real:
        score = self.activated(value)
        if weight.peak and weight.total:
            score = where(self.is_softmax, exp(value - weight.peak) / weight.total, score)
        return weight.objectness * score if weight.objectness else score

    def class_bound(self, lowest: Real) -> Real:
        """No class value under it gives a score of `lowest`. For softmax, it counts from the anchor's peak."""
        bound = lowest if self.is_sigmoid is None else where(self.is_sigmoid, _logit_under(lowest), lowest)
        if self.is_softmax is None:
            return bound
        return where(self.is_softmax, where(lowest > TINY, log(lowest) - 0.01, -math.inf), bound)

    def objectness_bound(self, lowest: Real, threshold: Real) -> Real:
        """A ready class score may exceed 1, so there only the `threshold` that the caller gave bounds objectness."""
        if self.is_sigmoid is None:
            return threshold
        if self.iou_factor is not None:
            lowest = where(self.iou_factor > 0.0, exp(log(lowest * 0.9999) / (1.0 - Real(self.iou_factor))), lowest)
            threshold = where(self.iou_factor > 0.0, -math.inf, threshold)
        return where(self.is_sigmoid, _logit_under(lowest), threshold)

    def anchor_bound(self, class_bound: Real, weight: Weight) -> Real:
        """The class bound, for an anchor of this weight."""
        bound = class_bound
        if weight.objectness:
            ready = where(class_bound > TINY, class_bound * 0.9999 / weight.objectness, -math.inf)
            bound = ready if self.is_sigmoid is None else where(self.is_sigmoid, bound, ready)
        return where(self.is_softmax, weight.peak + class_bound, bound) if weight.peak else bound

    def tie_bound(self, top: Real, score: Real, weight: Weight) -> Real:
        """No class value under it gives the `score` that the highest, `top`, does."""
        if self.is_sigmoid is None and not weight.objectness:
            return top
        slack = (abs(top) + abs(weight.peak or top) + 1.0) * 1e-6
        if self.is_sigmoid is not None:
            slack += where(self.is_sigmoid, 1e-6 / (1.0 - sigmoid(top)), 0.0)
        return larger(top - where((score > TINY) & (score < math.inf), slack, math.inf), -math.inf)


def _logit_under(score: Real) -> Real:
    """Set low, to cover all rounding."""
    safe = score * 0.9999
    return where(safe > TINY, log(safe) - log(1.0 - safe) - 0.01, -math.inf)


class PlaneSum:
    """Softmax's denominator where channels come first: class after class. Each lane is an anchor."""

    def __init__(self, lanes: int) -> None:
        self._total = Cell(spread(0.0, lanes))

    def add(self, columns: Expr, read: Callable[[Expr], Real], peak: Cell) -> None:
        with loop(columns) as column:
            self._total.value = (self.total() + exp(read(column) - Real(peak.value))).expr

    def total(self) -> Real:
        return Real(self._total.value)


class RowSum:
    """Where channels come last: every eighth class in one part, and then half of the parts against the other half.

    Each lane is a part. `read` gives that many lanes from a column on, with minus infinity past the last one.
    """

    def __init__(self, lanes: int) -> None:
        self._parts = {first: Cell(spread(0.0, lanes)) for first in range(0, PARTS, lanes)}

    def add(self, columns: Expr, read: Callable[[Expr], Real], peak: Cell) -> None:
        with vectors(columns, PARTS) as at:
            for first, part in self._parts.items():
                part.value = (Real(part.value) + exp(read(at.start + first) - Real(peak.value))).expr

    def total(self) -> Real:
        parts = [part.value for part in self._parts.values()]
        while half := len(parts) // 2:
            parts = [(Real(low) + Real(high)).expr for low, high in zip(parts[:half], parts[half:], strict=True)]
        return Real(fold_halves(operator.add, parts[0]))
