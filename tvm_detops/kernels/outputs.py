"""The emit stage: how a kept candidate is written. Every back end writes alike."""

from typing import NamedTuple, Protocol

from tvm.script.ir_builder import tirx as T

from tvm_detops.kernels.boxes import Box
from tvm_detops.kernels.candidates import key_score
from tvm_detops.kernels.function import Frame
from tvm_detops.kernels.ir import Expr, divide, let
from tvm_detops.kernels.real import Real, clamp, where
from tvm_detops.kernels.sources import Source
from tvm_detops.spec import plans


class Kept(NamedTuple):
    row: Expr
    key: Expr
    candidate: Expr
    box: Box


class Output(Protocol):
    def write(self, image: Expr, kept: Kept) -> None: ...

    def clear(self, image: Expr, row: Expr) -> None:
        """Zeroes an unused row."""


class Indices:
    def __init__(self, frame: Frame) -> None:
        self._indices = frame.arrays["kept"]

    def write(self, image: Expr, kept: Kept) -> None:
        self._indices[kept.row] = kept.candidate

    def clear(self, image: Expr, row: Expr) -> None:
        self._indices[row] = 0


class DetectionRows:
    def __init__(self, frame: Frame, source: Source) -> None:
        self._frame, self._source = frame, source

    def write(self, image: Expr, kept: Kept) -> None:
        anchor, label = divide(kept.candidate, self._source.classes)
        box = [self._in_picture(image, value, side % 2).expr for side, value in enumerate(kept.box)]
        self._store(image, kept.row, box, key_score(kept.key).expr, label, anchor)

    def clear(self, image: Expr, row: Expr) -> None:
        self._store(image, row, [0.0] * 4, 0.0, 0, 0)

    def _in_picture(self, image: Expr, coordinate: Real, axis: int) -> Real:
        pictures = self._frame.arrays["pictures"]
        picture = let(T.min(image, pictures.shape[0] - 1))
        padding, scale, size = (Real(pictures[picture, field, axis]) for field in range(3))
        return where(
            self._frame.scalars["to_picture"] > 0, clamp((coordinate - padding) / scale, 0.0, size), coordinate
        )

    def _store(self, image: Expr, row: Expr, box: list[Expr], score: Expr, label: Expr, anchor: Expr) -> None:
        arrays = self._frame.arrays
        for side, value in enumerate(box):
            arrays["kept_boxes"][image, row, side] = value
        arrays["kept_scores"][image, row] = score
        arrays["kept_classes"][image, row] = label
        arrays["kept_indices"][image, row] = anchor


def open_output(plan: plans.Indices | plans.DetectionRows, frame: Frame, source: Source) -> Output:
    return Indices(frame) if isinstance(plan, plans.Indices) else DetectionRows(frame, source)
