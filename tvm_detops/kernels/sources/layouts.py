"""How finished scores lie in a tensor. `spec/plans/sources.py` describes each layout."""

from collections.abc import Callable, Iterator
from typing import Any

from tvm.script.ir_builder import tirx as T

from tvm_detops.kernels.control import break_if, loop
from tvm_detops.kernels.function import Frame
from tvm_detops.kernels.ir import Cell, Expr, choose, divide, let
from tvm_detops.kernels.sources.base import AnchorScores, Channels, FlatScores, Run, Scores
from tvm_detops.kernels.sources.scoring import Scoring
from tvm_detops.kernels.storage import open_stored
from tvm_detops.spec.plans import sources as plans


class _Layout(Scores):
    def __init__(self, frame: Frame, storage: str = "float32") -> None:
        self._frame, self.stored = frame, open_stored(frame, "scores", storage)


class _OneClass(_Layout):
    classes = 1
    group_dtype: str | None = None

    def split(self, number: Expr) -> tuple[Expr, Expr]:
        return number, 0


class OneEach(_OneClass):
    def __init__(self, plan: plans.OneEach, frame: Frame) -> None:
        super().__init__(frame)
        self.images, self.anchors, self.group_dtype = 1, frame.size("boxes"), "int64" if plan.labelled else None

    def runs(self, image: Expr) -> Iterator[Run]:
        yield FlatScores(self.stored, 0, self.anchors, keeps_nan=self._frame.scalars["keeps_nan"] > 0)

    def group(self, number: Expr) -> Expr:
        return self._frame.arrays["labels"][number]


class LastFirst(_Layout):
    group_dtype = None

    def __init__(self, plan: plans.LastFirst, frame: Frame) -> None:
        super().__init__(frame)
        self.images, self.anchors, self.classes = 1, frame.size("boxes"), frame.size("classes")

    @property
    def capacity(self) -> Expr:
        return self.anchors

    def runs(self, image: Expr) -> Iterator[Run]:
        yield FlatScores(self.stored, 0, self.anchors)

    def split(self, number: Expr) -> tuple[Expr, Expr]:
        anchor = let(self.anchors - 1 - number)
        return anchor, let(self._frame.arrays["labels"][anchor])


class ClassesFirst(_Layout):
    def __init__(self, plan: plans.ClassesFirst, frame: Frame) -> None:
        super().__init__(frame)
        self.images, self.classes, self.anchors = self.stored.array.shape

    def runs(self, image: Expr) -> Iterator[Run]:
        background = self._frame.scalars["background"]
        with loop(2) as after_background:
            first = let(after_background * T.min(background + 1, self.classes) * self.anchors)
            end = choose(after_background > 0, self.classes, background) * self.anchors
            yield FlatScores(self.stored, let(image * self.capacity + first), let(end - first), first)

    def describe(self, image: Expr, number: Expr) -> dict[str, Expr]:
        return super().describe(image, number) | {"place_of_score": image * self.capacity + number}


class ClassesApart(_OneClass):
    def __init__(self, plan: plans.ClassesApart, frame: Frame) -> None:
        super().__init__(frame)
        pictures, self._labels, self.anchors = self.stored.array.shape
        self.images = pictures * self._labels

    def runs(self, image: Expr) -> Iterator[Run]:
        yield FlatScores(self.stored, let(image * self.anchors), self.anchors)

    def describe(self, image: Expr, number: Expr) -> dict[str, Expr]:
        picture, label = divide(image, self._labels)
        return super().describe(picture, number) | {"label": label}


class ClassesLast(_Layout):
    def __init__(self, plan: plans.ClassesLast, frame: Frame) -> None:
        super().__init__(frame, plan.storage)
        self.images, self.anchors, self.classes = self.stored.array.shape

    def runs(self, image: Expr) -> Iterator[Run]:
        length, background = let(self.anchors * self.classes), self._frame.scalars["background"]
        yield FlatScores(self.stored, let(image * length), length, 0, self.classes, self.anchors, background)

    def describe(self, image: Expr, number: Expr) -> dict[str, Expr]:
        fields = super().describe(image, number)
        return fields | {"label": fields["label"] + self._frame.scalars["first_label"]}


class BestClass(ClassesLast):
    group_dtype, is_anchor_major = None, True

    @property
    def capacity(self) -> Expr:
        return self.anchors

    @property
    def first_column(self) -> Expr:
        return choose(self._frame.scalars["background"] > 0, 0, 1)

    def runs(self, image: Expr) -> Iterator[Run]:
        start = let(image * self.anchors * self.classes)
        scoring = Scoring(self.classes, let(self.first_column))
        yield AnchorScores(scoring, 0, self.anchors, Channels(self.stored, start, self.classes, 1))


class Ragged(_Layout):
    def __init__(self, plan: plans.Ragged, frame: Frame) -> None:
        super().__init__(frame, plan.storage)
        self.images, (self.anchors, self.classes) = frame.size("images"), self.stored.array.shape
        self._by, self._spans = plan.by, frame.scratch("int32", self.images, 3)  # first row, length, and number

    def prepare(self) -> None:
        """Whatever the values, the spans lie apart and within the rows."""
        given, first = self._frame.arrays[self._by], Cell(0)
        with loop(self.images) as image:
            length = Cell(0)
            if self._by == "rows_each_image":
                length.value, number = T.max(T.min(given[image], self.anchors - first.value), 0), image
            else:
                number = let(given[T.min(first.value, self.anchors - 1)])
                with loop(self.anchors - first.value) as offset:
                    break_if(T.NE(given[first.value + offset], number))
                    length.value += 1
            for field, value in enumerate((first.value, length.value, number)):
                self._spans[image, field] = value
            first.value += length.value

    def capacity_of(self, image: Expr) -> Expr:
        return self._spans[image, 1] * self.classes

    def room_for(self, each: Expr) -> Expr:
        return self.capacity

    def room_before(self, each: Expr, image: Expr) -> Expr:
        return self._spans[image, 0] * self.classes

    def runs(self, image: Expr) -> Iterator[Run]:
        start, length = (let(self._spans[image, field] * self.classes) for field in range(2))
        yield FlatScores(self.stored, start, length, 0, self.classes, self.anchors, self._frame.scalars["background"])

    def describe(self, image: Expr, number: Expr) -> dict[str, Expr]:
        fields = super().describe(image, number)
        index = (self._spans[image, 0] + fields["anchor"]) * self.classes + fields["label"]
        return fields | {"image": self._spans[image, 2], "index": index, "place_of_score": index}


class FeatureMap(_OneClass):
    def __init__(self, plan: plans.FeatureMap, frame: Frame) -> None:
        super().__init__(frame, plan.storage)
        self.images, *axes = self.stored.array.shape
        self.channels_first = frame.scalars["channels_first"] > 0
        self.per_cell = choose(self.channels_first, axes[0], axes[2])
        self.width = choose(self.channels_first, axes[2], axes[1])
        self.cells = choose(self.channels_first, axes[2], axes[0]) * axes[1]
        self.anchors = axes[0] * axes[1] * axes[2]

    def runs(self, image: Expr) -> Iterator[Run]:
        columns = choose(self.channels_first, self.cells, 1)
        yield FlatScores(self.stored, let(image * self.anchors), self.anchors, 0, columns, self.per_cell)


LAYOUTS: dict[type[plans.ScoreLayout], Callable[[Any, Frame], Scores]] = {
    plans.OneEach: OneEach,
    plans.LastFirst: LastFirst,
    plans.ClassesFirst: ClassesFirst,
    plans.ClassesApart: ClassesApart,
    plans.ClassesLast: lambda plan, frame: (BestClass if plan.best_only else ClassesLast)(plan, frame),
    plans.Ragged: Ragged,
    plans.FeatureMap: FeatureMap,
}
