"""Boxes as suppression sees them, and how they are stored."""

import math
from typing import NamedTuple

from tvm.script.ir_builder import tirx as T

from tvm_detops.kernels.boxes import Box
from tvm_detops.kernels.function import Frame
from tvm_detops.kernels.ir import Array, Expr, let
from tvm_detops.kernels.real import Real

NO_GROUP = -1


class OverlapTest(NamedTuple):
    """When one box suppresses another."""

    threshold: Real
    pixel_offset: Real | None = None  # given for Paddle's overlap, and only for it

    def holds(self, kept: Box, candidate: Box) -> Expr:
        if self.pixel_offset is None:
            return kept.iou(candidate) > self.threshold
        return T.Not(self.threshold >= kept.paddle_iou(candidate, self.pixel_offset))

    def may_hold(self, kept: Box) -> Expr:
        """False for a box that can suppress no other."""
        if self.pixel_offset is not None:
            return self.threshold < math.inf
        overlaps = (kept.width() > 0.0) & (kept.height() > 0.0) & (kept.area() < math.inf)
        return (overlaps | (self.threshold < 0.0)) & (self.threshold < 1.0)

    def sides(self, box: Box) -> tuple[Real, Real]:
        if self.pixel_offset is None:
            return box.width(), box.height()
        return box.width() + self.pixel_offset, box.height() + self.pixel_offset


def threshold_falls(threshold: Real, eta: Real) -> Expr:
    """Whether keeping a box multiplies its class's threshold by `eta`."""
    return (eta < 1.0) & (threshold > 0.5)


class GroupedBox(NamedTuple):
    """One box or a vector of boxes, with the group within which they suppress, if the source has groups."""

    box: Box
    group: Expr | None

    def suppresses(self, other: "GroupedBox", test: OverlapTest) -> Expr:
        return self.in_group_of(other, test.holds(self.box, other.box))

    def in_group_of(self, other: "GroupedBox", condition: Expr) -> Expr:
        return condition if self.group is None else condition & (self.group == other.group)


class BoxSoA:
    """Storage for blocks of boxes, side by side, so that one load takes the same side of several boxes."""

    def __init__(self, frame: Frame, blocks: Expr, block_length: Expr, group_dtype: str | None, rows: int = 4) -> None:
        self.sides = frame.scratch(frame.precision, blocks, rows, block_length)  # rows from 4 on are the owner's
        self.groups: Array | None = frame.scratch(group_dtype, blocks, block_length) if group_dtype else None

    def load(self, at: Expr, block: Expr = 0) -> GroupedBox:
        return GroupedBox(Box.load(self.sides, at, block), let(self.groups[block, at]) if self.groups else None)

    def store(self, grouped: GroupedBox, at: Expr, block: Expr = 0) -> None:
        grouped.box.store(self.sides, at, block)
        if self.groups:
            self.groups[block, at] = grouped.group

    def clear(self, at: Expr, block: Expr = 0, corner: float = math.nan) -> None:
        """Leaves boxes that suppress nothing: by their NaN or, under Paddle's rule, by their group."""
        self.store(GroupedBox(Box(*[Real(corner)] * 4), NO_GROUP), at, block)
