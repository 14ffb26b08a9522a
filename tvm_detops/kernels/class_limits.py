"""The rules of `Greedy(per_class=True)`. A back end only counts each class's candidates, and stores its threshold."""

from tvm.script.ir_builder import tirx as T

from tvm_detops.kernels.candidates import exact_score
from tvm_detops.kernels.function import Frame
from tvm_detops.kernels.ir import Expr
from tvm_detops.kernels.real import Real, where


class ClassLimits:
    def __init__(self, frame: Frame) -> None:
        self._scalars, self._ranks, self._eta = frame.scalars, frame.ranks, Real(frame.scalars["eta"])

    def admits(self, seen: Expr) -> Expr:
        """Whether a class looks at a candidate that comes after `seen` others."""
        return seen < self._scalars["class_top_k"]

    def may_keep(self, kept: Expr, key: Expr) -> Expr:
        """Whether a class that has `kept` boxes takes another with this key."""
        is_high_enough = (kept < 1) | (exact_score(key, self._ranks) >= Real(self._scalars["later_score"]))
        return (kept < self._scalars["class_limit"]) & is_high_enough

    def falls(self, threshold: Real) -> Expr:
        """Whether keeping a box lowers its class's threshold."""
        return (self._eta < 1.0) & (threshold > 0.5)

    def after_keeping(self, threshold: Real) -> Real:
        return where(self.falls(threshold), threshold * self._eta, threshold)

    def lowest(self, threshold: Real) -> Real:
        """No class's threshold falls under it."""
        return where(self.falls(threshold), self._eta * 0.5, threshold)

    def change_nothing(self, candidates: Expr) -> Expr:
        """For an image with at most so many. A GPU's host evaluates this, where TVM cannot print an infinity."""
        are_unlimited = T.min(self._scalars["class_top_k"], self._scalars["class_limit"]) >= candidates
        return are_unlimited & (self._scalars["eta"] >= 1.0) & (self._scalars["later_score"] < -3.4e38)
