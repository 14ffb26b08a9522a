"""Boxes as suppression sees them, and how they are stored."""

from typing import NamedTuple

from tvm_detops.kernels.boxes import Box
from tvm_detops.kernels.function import Frame
from tvm_detops.kernels.ir import Array, Expr, let
from tvm_detops.kernels.real import Real


class Rival(NamedTuple):
    """One box or a vector of boxes, with the group within which they suppress, if the source has groups."""

    box: Box
    group: Expr | None

    def suppresses(self, other: "Rival", threshold: Real) -> Expr:
        return self.in_group_of(other, self.box.iou(other.box) > threshold)

    def in_group_of(self, other: "Rival", condition: Expr) -> Expr:
        return condition if self.group is None else condition & (self.group == other.group)


class Rivals:
    """Storage for blocks of boxes, side by side, so that one load takes the same side of several boxes."""

    def __init__(self, frame: Frame, blocks: Expr, block_length: Expr, group_dtype: str | None, rows: int = 4) -> None:
        self.sides = frame.scratch("float32", blocks, rows, block_length)  # rows after the fourth are the owner's
        self.groups: Array | None = frame.scratch(group_dtype, blocks, block_length) if group_dtype else None

    def load(self, at: Expr, block: Expr = 0) -> Rival:
        return Rival(Box.load(self.sides, at, block), let(self.groups[block, at]) if self.groups else None)

    def store(self, rival: Rival, at: Expr, block: Expr = 0) -> None:
        rival.box.store(self.sides, at, block)
        if self.groups:
            self.groups[block, at] = rival.group

    def clear(self, at: Expr, block: Expr = 0) -> None:
        """Leaves empty boxes, which suppress nothing."""
        self.store(Rival(Box(*[Real(0.0)] * 4), 0), at, block)
