"""Sources: where scores and boxes lie in a kernel's inputs, and how they decode. Every back end reads them alike."""

import math
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple, Protocol

from tvm.script.ir_builder import tirx as T

from tvm_detops.kernels.boxes import Box, yolo_centre, yolo_side
from tvm_detops.kernels.function import Frame
from tvm_detops.kernels.ir import Array, Expr, Lanes, cast, choose, divide, let, loop, pick
from tvm_detops.kernels.real import Real, log, sigmoid, where
from tvm_detops.spec import plans


class SingleScores(NamedTuple):
    """A run of anchors with one finished score each."""

    first: Expr
    length: Expr
    scores: Array

    def score(self, at: Lanes) -> Real:
        return Real(self.scores[at])


class ClassScores(NamedTuple):
    """A run of anchors whose scores are sigmoid(objectness) * sigmoid(class logit)."""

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


class Source(Protocol):
    images: Expr
    anchors: Expr  # in one image
    classes: Expr  # scores for each anchor
    capacity: Expr  # the most candidates that one image can have
    raw_values: int  # how many `fetch` returns
    group_dtype: str | None  # None if any box may suppress any other

    def runs(self, image: Expr) -> Iterator[SingleScores | ClassScores]:
        """Emits a loop over the image's scores, in the order of their anchors."""

    def fetch(self, image: Expr, candidate: Expr) -> list[Expr]:
        """The scattered scalar loads that one candidate's box needs."""

    def decode(self, raw: Sequence[Real]) -> Box:
        """The arithmetic on what was fetched, which may be vectors of several candidates."""

    def group(self, candidate: Expr) -> Expr:
        """Only candidates of one group suppress each other."""


class ScoredBoxes:
    def __init__(self, plan: plans.ScoredBoxes, frame: Frame) -> None:
        self._frame = frame
        self.images, self.classes, self.raw_values = 1, 1, 4
        self.anchors = self.capacity = frame.size("boxes")
        self.group_dtype = "int64" if plan.labelled else None

    def runs(self, image: Expr) -> Iterator[SingleScores]:
        yield SingleScores(0, self.anchors, self._frame.arrays["scores"])

    def fetch(self, image: Expr, candidate: Expr) -> list[Expr]:
        return [self._frame.arrays["boxes"][candidate, side] for side in range(4)]

    def decode(self, raw: Sequence[Real]) -> Box:
        x, y, width, height = raw
        forms = {"xyxy": Box(*raw), "xywh": Box(x, y, x + width, y + height), "cxcywh": Box.around(*raw)}
        sides = zip(*(forms[name] for name in plans.BOX_FORMATS), strict=True)
        return Box(*(Real(pick(self._frame.scalars["box_format"], [form.expr for form in side])) for side in sides))

    def group(self, candidate: Expr) -> Expr:
        return self._frame.arrays["labels"][candidate]


class YoloHeads:
    """Anchors count over head, anchor, row and column. One anchor's grid in one head is a plane."""

    def __init__(self, frame: Frame) -> None:
        self._frame = frame
        self._heads = [frame.arrays[f"head{slot}"] for slot in range(plans.MAX_HEADS)]
        self.images, self.classes, self.raw_values = frame.size("batch0"), frame.scalars["classes"], 10
        self.group_dtype: str | None = "int32"
        self._planes = [T.truncdiv(head.shape[1], self.classes + 5) for head in self._heads]
        self._cells = [head.shape[2] * head.shape[3] for head in self._heads]
        anchors = [planes * cells for planes, cells in zip(self._planes, self._cells, strict=True)]
        *self._first_anchors, self.anchors = accumulate(anchors, initial=T.int32(0))
        self._first_planes = list(accumulate(self._planes[:-1], initial=T.int32(0)))
        self.capacity = self.anchors * choose(frame.scalars["multi_label"] > 0, self.classes, 1)

    def _logits(self, image: Expr, slot: Expr, plane: Expr) -> Array:
        cells = pick(slot, self._cells)
        start = (image * pick(slot, self._planes) + plane) * (self.classes + 5) * cells
        address = pick(slot, [head.address for head in self._heads]) + cast(start, "uint64") * T.uint64(4)
        return Array.at_address(address, "float32", (self.classes + 5, cells))

    def runs(self, image: Expr) -> Iterator[ClassScores]:
        with loop(plans.MAX_HEADS) as slot, loop(pick(slot, self._planes)) as plane:
            logits = self._logits(image, slot, plane)
            first = let(pick(slot, self._first_anchors) + plane * logits.shape[1])
            yield ClassScores(first, logits.shape[1], logits, self._frame.scalars["multi_label"] > 0)

    def fetch(self, image: Expr, candidate: Expr) -> list[Expr]:
        anchor, _ = divide(candidate, self.classes)
        slot = let(sum(cast(anchor >= first, "int32") for first in self._first_anchors[1:]))
        plane, cell = divide(anchor - pick(slot, self._first_anchors), pick(slot, self._cells))
        row, column = divide(cell, pick(slot, [head.shape[3] for head in self._heads]))
        logits, settings = self._logits(image, slot, plane), pick(slot, self._first_planes) + plane
        return [
            *(logits[channel, cell] for channel in range(4)),
            column,
            row,
            *(self._frame.arrays["planes"][settings, field] for field in range(4)),
        ]

    def decode(self, raw: Sequence[Real]) -> Box:
        x, y, width, height, column, row, anchor_width, anchor_height, stride, scale_x_y = raw
        x, y = yolo_centre(x, column, scale_x_y) * stride, yolo_centre(y, row, scale_x_y) * stride
        return Box.around(x, y, yolo_side(width, anchor_width), yolo_side(height, anchor_height))

    def group(self, candidate: Expr) -> Expr:
        return choose(self._frame.scalars["class_agnostic"] > 0, 0, divide(candidate, self.classes)[1])


def open_source(plan: plans.ScoredBoxes | plans.YoloHeads, frame: Frame) -> Source:
    return ScoredBoxes(plan, frame) if isinstance(plan, plans.ScoredBoxes) else YoloHeads(frame)
