"""Raw anchor-based heads, as a source."""

from collections.abc import Iterator, Sequence
from itertools import accumulate

from tvm.script.ir_builder import tirx as T

from tvm_detops.kernels.boxes import Box, yolo_centre, yolo_side
from tvm_detops.kernels.function import Frame
from tvm_detops.kernels.ir import Array, Expr, cast, choose, divide, let, loop, pick
from tvm_detops.kernels.real import Real
from tvm_detops.kernels.sources.base import Boxes, ClassLogits, Scores
from tvm_detops.spec import plans


class YoloHeads(Scores, Boxes):
    """Anchors count over head, anchor, row and column. One anchor's grid in one head is a plane."""

    def __init__(self, frame: Frame) -> None:
        self._frame = frame
        self._heads = [frame.arrays[f"head{slot}"] for slot in range(plans.MAX_HEADS)]
        self.images, self.classes, self.raw_values = frame.size("batch0"), frame.scalars["classes"], 10
        self._planes = [T.truncdiv(head.shape[1], self.classes + 5) for head in self._heads]
        self._cells = [head.shape[2] * head.shape[3] for head in self._heads]
        anchors = [planes * cells for planes, cells in zip(self._planes, self._cells, strict=True)]
        *self._first_anchors, self.anchors = accumulate(anchors, initial=T.int32(0))
        self._first_planes = list(accumulate(self._planes[:-1], initial=T.int32(0)))

    @property
    def capacity(self) -> Expr:
        return self.anchors * choose(self._frame.scalars["multi_label"] > 0, self.classes, 1)

    def split(self, number: Expr) -> tuple[Expr, Expr]:
        return divide(number, self.classes)

    def _logits(self, image: Expr, slot: Expr, plane: Expr) -> Array:
        cells = pick(slot, self._cells)
        start = (image * pick(slot, self._planes) + plane) * (self.classes + 5) * cells
        address = pick(slot, [head.address for head in self._heads]) + cast(start, "uint64") * T.uint64(4)
        return Array.at_address(address, "float32", (self.classes + 5, cells))

    def runs(self, image: Expr) -> Iterator[ClassLogits]:
        with loop(plans.MAX_HEADS) as slot, loop(pick(slot, self._planes)) as plane:
            logits = self._logits(image, slot, plane)
            first = let(pick(slot, self._first_anchors) + plane * logits.shape[1])
            yield ClassLogits(first, logits.shape[1], logits, self._frame.scalars["multi_label"] > 0)

    def fetch(self, image: Expr, number: Expr) -> list[Expr]:
        anchor, _ = self.split(number)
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

    def decode(self, image: Expr, raw: Sequence[Real]) -> Box:
        x, y, width, height, column, row, anchor_width, anchor_height, stride, scale_x_y = raw
        x, y = yolo_centre(x, column, scale_x_y) * stride, yolo_centre(y, row, scale_x_y) * stride
        return Box.around(x, y, yolo_side(width, anchor_width), yolo_side(height, anchor_height))

    def group(self, number: Expr) -> Expr:
        return choose(self._frame.scalars["class_agnostic"] > 0, 0, self.split(number)[1])
