"""What the stages ask of a source."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

from tvm_detops.kernels.boxes import Box
from tvm_detops.kernels.ir import Array, Expr, Lanes, divide
from tvm_detops.kernels.real import Real, log, sigmoid, where
from tvm_detops.kernels.storage import Stored


class FlatScores(NamedTuple):
    """Finished scores that lie side by side. A candidate's number is `first` + its offset from `start`.

    With `columns`, they are an image's only run, and a matrix whose candidates count down its columns instead:
    the number is column * `stride` + row.
    """

    scores: Stored
    start: Expr
    length: Expr
    first: Expr = 0
    columns: Expr = None
    stride: Expr = None
    skipped_column: Expr = None  # none is skipped if it is `columns`
    keeps_nan: Expr = None


class BestOfRows(NamedTuple):
    """A matrix of finished scores. A row's best from `first_column` on is a candidate: row * columns + column."""

    scores: Stored
    start: Expr
    rows: Expr
    columns: Expr
    first_column: Expr


class ClassLogits(NamedTuple):
    """Anchors whose scores are sigmoid(objectness) * sigmoid(class logit). A number is anchor * classes + class."""

    first: Expr
    length: Expr
    logits: Array  # [5 + classes, length]
    multi_label: Expr  # every passing class is a candidate, and not only the anchor's best

    def cut(self, lowest_score: Real) -> Real:
        """A logit at or under which neither factor lets a score pass. It is set low, to cover all rounding."""
        safe = lowest_score * 0.9999
        return where(safe > 1e-30, log(safe) - log(1.0 - safe) - 0.01, -math.inf)

    def objectness_logit(self, at: Lanes) -> Real:
        return Real(self.logits[4, at])

    def class_logit(self, at: Lanes, label: Expr) -> Real:
        return Real(self.logits[label + 5, at])

    def objectness(self, logit: Real) -> Real:
        return sigmoid(logit)

    def score(self, objectness: Real, class_logit: Real) -> Real:
        return objectness * sigmoid(class_logit)


Run: TypeAlias = FlatScores | BestOfRows | ClassLogits


class Scores:
    """Unless a layout says otherwise, a candidate's number is class * anchors + anchor: the lower class wins a tie."""

    images: Expr
    anchors: Expr  # the most that one image has
    classes: Expr
    group_dtype: str | None = "int32"  # None if any box may suppress any other

    @property
    def capacity(self) -> Expr:
        """The most candidates that one image can have."""
        return self.anchors * self.classes

    def runs(self, image: Expr) -> Iterator[Run]:
        """Emits a loop over the image's scores, in the order of their numbers."""
        raise NotImplementedError

    def split(self, number: Expr) -> tuple[Expr, Expr]:
        """The anchor and the class, of one candidate or a vector."""
        label, anchor = divide(number, self.anchors)
        return anchor, label

    def group(self, number: Expr) -> Expr:
        """Only candidates of one group suppress each other."""
        return self.split(number)[1]

    def describe(self, image: Expr, number: Expr) -> dict[str, Expr]:
        """The integer fields that a table may show."""
        anchor, label = self.split(number)
        return {"image": image, "label": label, "anchor": anchor, "index": image * self.anchors + anchor}


class Boxes:
    raw_values: int  # how many `fetch` returns

    def fetch(self, image: Expr, number: Expr) -> list[Expr]:
        """The scattered scalar loads that one candidate's box needs."""
        raise NotImplementedError

    def decode(self, image: Expr, raw: Sequence[Real]) -> Box:
        """The arithmetic on what was fetched, which may be vectors of several candidates."""
        raise NotImplementedError

    def admits(self, image: Expr, box: Box) -> Expr:
        """A box that is not admitted uses up its place among the best, and is then dropped."""
        return True
