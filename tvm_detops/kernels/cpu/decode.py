"""decode: the boxes of a batch of ranked candidates. Loads are gathered first, so that the arithmetic is in vectors."""

from collections.abc import Iterator
from typing import NamedTuple

from tvm_detops.kernels.boxes import Box
from tvm_detops.kernels.cpu.order import Ranked
from tvm_detops.kernels.cpu.primitives import CpuSchedule
from tvm_detops.kernels.function import Frame
from tvm_detops.kernels.ir import Array, Expr, let, loop, vectors
from tvm_detops.kernels.real import Real
from tvm_detops.kernels.sources import Source


class Rival(NamedTuple):
    """One box or a vector of boxes, with the group within which they suppress, if the source has groups."""

    box: Box
    group: Expr | None

    def suppresses(self, other: "Rival", threshold: Real) -> Expr:
        overlaps = self.box.iou(other.box) > threshold
        return overlaps if self.group is None else overlaps & (self.group == other.group).asobject()


class Rivals:
    """Storage for blocks of boxes, side by side, so that one load takes the same side of several boxes."""

    def __init__(self, frame: Frame, blocks: Expr, block_length: Expr, group_dtype: str | None) -> None:
        self.sides = frame.scratch("float32", blocks, 4, block_length)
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


class Decoded(NamedTuple):
    ranked: Ranked
    rivals: Rivals


def decode(
    batches: Iterator[Ranked], source: Source, image: Expr, frame: Frame, schedule: CpuSchedule
) -> Iterator[Decoded]:
    room = schedule.batch_room
    raw, rivals = frame.scratch("float32", source.raw_values, room), Rivals(frame, 1, room, source.group_dtype)
    for ranked in batches:
        with loop(ranked.length) as index:
            candidate = let(ranked.number(index))
            for field, value in enumerate(source.fetch(image, candidate)):
                raw[field, index] = value
            if rivals.groups:
                rivals.groups[0, index] = source.group(candidate)
        with vectors(ranked.length, schedule.lanes) as at:
            source.decode([Real(raw[field, at]) for field in range(source.raw_values)]).store(rivals.sides, at, 0)
        yield Decoded(ranked, rivals)
