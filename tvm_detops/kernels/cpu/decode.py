"""decode: the boxes of a batch of ranked candidates. Loads are gathered first, so that the arithmetic is in vectors."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from tvm import tirx

from tvm_detops.kernels.cpu.order import Ranked
from tvm_detops.kernels.cpu.primitives import CpuSchedule
from tvm_detops.kernels.function import Frame
from tvm_detops.kernels.ir import Expr, Lanes, let, loop, vectors
from tvm_detops.kernels.real import Real
from tvm_detops.kernels.rivals import Rivals
from tvm_detops.kernels.sources import Source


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
            fields = [
                Real(tirx.Shuffle([four], list(range(field, lanes * 4, 4)))) for four in mixed for field in range(4)
            ]
            source.decode(fields[: source.raw_values]).store(rivals.sides, at, 0)
        yield Decoded(ranked, rivals)
