"""What each class has used up so far, so that one pass in score order can stand for a pass over each class."""

from tvm_detops.kernels.candidates import exact_score
from tvm_detops.kernels.function import Frame
from tvm_detops.kernels.ir import Expr, let, vectors
from tvm_detops.kernels.overlaps import OverlapTest, threshold_falls
from tvm_detops.kernels.real import Real, where


class PerClassState:
    def __init__(self, classes: Expr, test: OverlapTest, frame: Frame, lanes: int) -> None:
        self._scalars, self._test, self._eta = frame.scalars, test, Real(frame.scalars["eta"])
        self._ranks = frame.ranks
        self._seen, self._kept = (frame.scratch("int32", classes + lanes) for _ in range(2))
        self._thresholds = frame.scratch(frame.precision, classes + lanes)
        with vectors(classes, lanes) as at:
            self._seen[at], self._kept[at], self._thresholds[at] = 0, 0, test.threshold.expr

    def loosest_test(self) -> OverlapTest:
        """No class's threshold falls under this one's."""
        return self._test._replace(
            threshold=where(threshold_falls(self._test.threshold, self._eta), self._eta * 0.5, self._test.threshold)
        )

    def test(self, label: Expr) -> OverlapTest:
        return self._test._replace(threshold=Real(self._thresholds[label]))

    def admit(self, label: Expr, key: Expr) -> Expr:
        """Counts a candidate, and says whether its class has a place for it."""
        seen, kept = let(self._seen[label]), let(self._kept[label])
        self._seen[label] = seen + 1
        is_high_enough = (kept < 1) | (exact_score(key, self._ranks) >= Real(self._scalars["later_score"]))
        return (seen < self._scalars["class_top_k"]) & (kept < self._scalars["class_limit"]) & is_high_enough

    def keep(self, label: Expr) -> None:
        threshold = Real(self._thresholds[label])
        self._kept[label] += 1
        self._thresholds[label] = where(threshold_falls(threshold, self._eta), threshold * self._eta, threshold).expr
