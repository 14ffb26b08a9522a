"""What each class has used up so far, so that one pass in score order can stand for a pass over each class."""

from tvm_detops.kernels.class_limits import ClassLimits
from tvm_detops.kernels.function import Frame
from tvm_detops.kernels.ir import Expr, let, vectors
from tvm_detops.kernels.real import Real


class PerClassState:
    def __init__(self, classes: Expr, threshold: Real, frame: Frame, lanes: int) -> None:
        self.limits = ClassLimits(frame)
        self._seen, self._kept = (frame.scratch("int32", classes + lanes) for _ in range(2))
        self._thresholds = frame.scratch(frame.precision, classes + lanes)
        with vectors(classes, lanes) as at:
            self._seen[at], self._kept[at], self._thresholds[at] = 0, 0, threshold.expr

    def threshold(self, label: Expr) -> Real:
        return Real(self._thresholds[label])

    def admit(self, label: Expr, key: Expr) -> Expr:
        """Counts a candidate, and says whether its class has a place for it."""
        seen, kept = let(self._seen[label]), let(self._kept[label])
        self._seen[label] = seen + 1
        return self.limits.admits(seen) & self.limits.may_keep(kept, key)

    def keep(self, label: Expr) -> None:
        threshold = self.threshold(label)
        self._kept[label] += 1
        self._thresholds[label] = self.limits.after_keeping(threshold).expr
