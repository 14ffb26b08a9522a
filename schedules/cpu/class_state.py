"""What each class has used up so far, so that one pass in score order can stand for a pass over each class."""

from tvm_detops.kernels.candidates import exact_score
from tvm_detops.kernels.function import Frame
from tvm_detops.kernels.ir import Expr, let, vectors
from tvm_detops.kernels.real import Real, where
from tvm_detops.kernels.rivals import Rule, threshold_falls


class Ledger:
    def __init__(self, classes: Expr, rule: Rule, frame: Frame, lanes: int) -> None:
        self._scalars, self._rule, self._eta = frame.scalars, rule, Real(frame.scalars["eta"])
        self._ranks = frame.ranks
        self._seen, self._kept = (frame.scratch("int32", classes + lanes) for _ in range(2))
        self._thresholds = frame.scratch(frame.precision, classes + lanes)
        with vectors(classes, lanes) as at:
            self._seen[at], self._kept[at], self._thresholds[at] = 0, 0, rule.threshold.expr

    def loosest_rule(self) -> Rule:
        """No class's threshold falls under this one's."""
        return self._rule._replace(
            threshold=where(threshold_falls(self._rule.threshold, self._eta), self._eta * 0.5, self._rule.threshold)
        )

    def rule(self, label: Expr) -> Rule:
        return self._rule._replace(threshold=Real(self._thresholds[label]))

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
