"""Boxes as a structure of arrays, so that one load takes the same value of several boxes."""

import math

from tvm_detops.kernels.function import Frame
from tvm_detops.kernels.ir import Expr, let
from tvm_detops.kernels.overlaps import GroupedBox, Overlap
from tvm_detops.kernels.real import Real

NO_GROUP = -1


class BoxSoA:
    """Blocks of `length` boxes. With `has_extra`, each box has one more value, which is the owner's to use."""

    def __init__(
        self, frame: Frame, overlap: Overlap, blocks: Expr, length: Expr, groups: str | None, has_extra: bool = False
    ) -> None:
        self._box_type, self._width = overlap.box_type, overlap.width
        self.rows = overlap.width + 1 if has_extra else overlap.width
        self.values = frame.scratch(frame.precision, blocks, self.rows, length)
        self.groups = frame.scratch(groups, blocks, length) if groups else None

    def load(self, at: Expr, block: Expr = 0) -> GroupedBox:
        box = self._box_type(*(Real(self.values[block, row, at]) for row in range(self._width)))
        return GroupedBox(box, let(self.groups[block, at]) if self.groups else None)

    def store(self, grouped: GroupedBox, at: Expr, block: Expr = 0) -> None:
        for row, value in zip(range(self._width), grouped.box, strict=True):
            self.values[block, row, at] = value.expr
        if self.groups and grouped.group is not None:
            self.groups[block, at] = grouped.group

    def load_extra(self, at: Expr, block: Expr = 0) -> Real:
        return Real(self.values[block, self._width, at])

    def store_extra(self, value: Expr, at: Expr, block: Expr = 0) -> None:
        self.values[block, self._width, at] = value

    def clear(self, at: Expr, block: Expr = 0, value: float = math.nan) -> None:
        """Leaves boxes that suppress nothing: by their values, or else by their group."""
        self.store(GroupedBox([Real(value)] * self._width, NO_GROUP), at, block)
