"""The emit stage: how a kept candidate is written. Every back end writes alike."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from tvm.script.ir_builder import tirx as T

from tvm_detops.kernels.boxes import Box
from tvm_detops.kernels.candidates import key_score, score_key
from tvm_detops.kernels.function import Frame
from tvm_detops.kernels.ir import Cell, Expr, cast, choose, either, let, loop, when
from tvm_detops.kernels.real import Real, clamp, where
from tvm_detops.kernels.sources.base import Scores
from tvm_detops.kernels.sources.layouts import BestClass
from tvm_detops.kernels.storage import open_stored
from tvm_detops.spec.plans import detection as plans


class Kept(NamedTuple):
    key: Expr
    number: Expr
    box: Box


class Table:
    """Rows count over the whole batch."""

    def __init__(self, plan: plans.Table, frame: Frame, scores: Scores) -> None:
        self._plan, self._frame, self._scores = plan, frame, scores
        self.rows_each = frame.scalars.get("rows_each", 1)
        # The most detections that one image can have.
        self.capacity = T.min(T.min(frame.scalars["limit"], frame.size("rows")), scores.capacity)

    def write(self, row: Expr, image: Expr, kept: Kept) -> None:
        box = self._in_picture(image, kept.box) if self._plan.maps_to_picture else kept.box
        corners = {name: value.expr for name, value in box._asdict().items()}
        self._store(row, {**self._scores.describe(image, kept.number), **corners, "score": key_score(kept.key).expr})
        if self._plan.runners_up:
            self._write_runners_up(row, image, kept, corners)

    def clear(self, row: Expr) -> None:
        self._store(row, None)

    def set_count(self, image: Expr, detections: Expr) -> None:
        if not self._plan.counts_labels:
            self._frame.arrays["counts"][image] = detections * self._frame.scalars.get("counted_each", 1)

    def _store(self, row: Expr, values: Mapping[str, Expr] | None) -> None:
        for name, fields, storage, like in self._plan.columns:
            fields = fields if isinstance(fields, tuple) else (fields,)
            array = self._frame.arrays[name].reshape(1, len(fields))
            for position, field in enumerate(fields):
                if values is None or storage.startswith("int"):
                    array[row, position] = values[field] if values else 0
                else:
                    array[row, position] = open_stored(self._frame, name, storage, like).encode(Real(values[field]))

    def _in_picture(self, image: Expr, box: Box) -> Box:
        pictures, is_wanted = self._frame.arrays["pictures"], self._frame.scalars["to_picture"] > 0
        picture, corners = let(T.min(image, pictures.shape[0] - 1)), []
        for side, value in enumerate(box):
            padding, scale, size = (Real(pictures[picture, field, side % 2]) for field in range(3))
            corners.append(where(is_wanted, clamp((value - padding) / scale, 0.0, size), value))
        return Box(*corners)

    def _write_runners_up(self, row: Expr, image: Expr, kept: Kept, corners: Mapping[str, Expr]) -> None:
        """The anchor's next best classes: each is the least (key, class) above the one before. NaN comes last."""
        scores = self._scores
        assert isinstance(scores, BestClass)
        anchor, label = scores.split(kept.number)
        last = Cell((cast(kept.key, "int64") << 32) + label)
        with loop(self.rows_each - 1) as extra:
            for is_used in either(extra + 1 < self._frame.scalars["labels_each"]):
                if not is_used:
                    self.clear(row + extra + 1)
                    continue
                best = Cell(T.int64(2**63 - 1))
                with loop(scores.classes - scores.first_column) as offset:
                    column = let(scores.first_column + offset)
                    score = scores.stored[image, anchor, column]
                    key = choose(score >= -math.inf, score_key(score), 2**31 - 2)
                    rank = let((cast(key, "int64") << 32) + column)
                    with when(rank > last.value):
                        best.value = T.min(best.value, rank)
                last.value, column = best.value, let(cast(best.value, "int32"))
                fields = scores.describe(image, anchor * scores.classes + column)
                self._store(row + extra + 1, {**fields, **corners, "score": scores.stored[image, anchor, column].expr})
