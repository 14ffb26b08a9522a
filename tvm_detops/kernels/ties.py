"""Which of two equal scores comes first: the lower number or, where a source's `class_wins_ties`, the lower class."""

from tvm_detops.kernels.ir import Expr, choose, divide
from tvm_detops.kernels.sources.base import Scores


class TieOrder:
    """Candidates tie in the order of their `bucket`, and within one in the order of their anchors.

    While `is_active`, which None never is, that differs from the order of their numbers.
    """

    def __init__(self, scores: Scores) -> None:
        self._scores, self.is_active, self.buckets = scores, scores.class_wins_ties, scores.classes

    def bucket(self, number: Expr) -> Expr:
        return self._scores.split(number)[1]

    def place(self, number: Expr) -> Expr:
        """In that order, for a sort that is not stable."""
        if self.is_active is None:
            return number
        anchor, bucket = self._scores.split(number)
        return choose(self.is_active, bucket * self._scores.anchors + anchor, number)

    def number(self, place: Expr) -> Expr:
        bucket, anchor = divide(place, self._scores.anchors)
        return choose(self.is_active, anchor * self.buckets + bucket, place)
