"""decode: the boxes of a batch of ranked candidates. Loads are gathered first, so that the arithmetic is in vectors."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from tvm import tirx

from tvm_detops.kernels.boxes import Box
from tvm_detops.kernels.cpu.order import Ranked
from tvm_detops.kernels.cpu.primitives import CpuSchedule
from tvm_detops.kernels.function import Frame
from tvm_detops.kernels.ir import Array, Expr, Lanes, let, loop, vectors
from tvm_detops.kernels.real import Real
from tvm_detops.kernels.sources import Source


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


class Decoded(NamedTuple):
    ranked: Ranked
    rivals: Rivals


def decode(
    batches: Iterator[Ranked], source: Source, image: Expr, frame: Frame, schedule: CpuSchedule
) -> Iterator[Decoded]:
    # Fetched values lie in fours, so that four which are neighbours in the input move as one vector.
    fours, room, lanes = math.ceil(source.raw_values / 4), schedule.batch_room, schedule.lanes
    raw, rivals = frame.scratch("float32", fours, room * 4), Rivals(frame, 1, room, source.group_dtype)
    for ranked in batches:
        with loop(ranked.length) as index:
            candidate = let(ranked.number(index))
            for field, value in enumerate([let(value) for value in source.fetch(image, candidate)]):
                raw[field // 4, index * 4 + field % 4] = value
            if rivals.groups:
                rivals.groups[0, index] = source.group(candidate)
        with vectors(ranked.length, lanes) as at:
            mixed = [let(raw[four, Lanes(at.start * 4, lanes * 4)]) for four in range(fours)]
            fields = [Real(tirx.Shuffle([four], list(range(field, lanes * 4, 4)))) for four in mixed for field in range(4)]
            source.decode(fields[: source.raw_values]).store(rivals.sides, at, 0)
        yield Decoded(ranked, rivals)
