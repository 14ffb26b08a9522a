"""decode: the boxes of a batch of ranked candidates. Loads are gathered first, so that the arithmetic is in vectors."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from tvm_detops.kernels.ir import Expr, Lanes, cast, lane_count, let, loop, vectors
from tvm_detops.kernels.overlaps import GroupedBox
from tvm_detops.kernels.real import Real
from tvm_detops.kernels.table import Kept
from tvm_detops.schedules.cpu.box_soa import BoxSoA
from tvm_detops.schedules.cpu.candidates import Batch
from tvm_detops.schedules.cpu.context import Context


class Decoded(NamedTuple):
    ranked: Batch
    boxes: BoxSoA

    def kept(self, index: Expr) -> Kept:
        return Kept(self.ranked.key(index), self.ranked.number(index), self.boxes.load(index).box)


def decode(batches: Iterator[Batch], ctx: Context, groups: str | None = None) -> Iterator[Decoded]:
    """With a dtype for `groups`, each box comes with its group."""
    source, image, frame, schedule = ctx.source, ctx.image, ctx.frame, ctx.schedule
    # Fetched values lie in fours, so that four which are neighbours in the input move as one vector.
    fours, room, lanes = math.ceil(source.boxes.raw_values / 4), schedule.batch_room, schedule.lanes
    raw, boxes = frame.scratch(frame.precision, fours, room * 4), BoxSoA(frame, ctx.overlap, 1, room, groups)
    for ranked in batches:
        with loop(ranked.length) as index:
            candidate = let(ranked.number(index))
            field = 0
            for value in [let(value) for value in source.boxes.fetch(image, candidate)]:
                raw[field // 4, Lanes(index * 4 + field % 4, lane_count(value))] = value
                field += lane_count(value)
            if boxes.groups:
                boxes.groups[0, index] = source.scores.group(candidate)
        with vectors(ranked.length, lanes) as at:
            starts = ((cast(at.start, "int64") + four * room) * 4 for four in range(fours))
            fields = [Real(field) for start in starts for field in schedule.primitives.load_fours(raw, start, lanes)]
            boxes.store(GroupedBox(source.boxes.decode(image, fields[: source.boxes.raw_values]), None), at)
        yield Decoded(ranked, boxes)
