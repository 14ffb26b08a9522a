"""Selects each row's best finished score."""

import numpy as np
from tvm.script.ir_builder import tirx as T

from tvm_detops.kernels.candidates import score_key
from tvm_detops.kernels.cpu.candidates import Candidates
from tvm_detops.kernels.cpu.primitives import CpuSchedule
from tvm_detops.kernels.ir import Cell, Expr, Lanes, choose, let, loop, spread, when
from tvm_detops.kernels.real import Real
from tvm_detops.kernels.sources.base import BestOfRows


def scan_rows(run: BestOfRows, lowest: Real, found: Candidates, schedule: CpuSchedule) -> None:
    """With the widest of a few vectors that fits in a row."""
    cut, length = run.scores.cut(lowest), let(run.columns - run.first_column)
    widest = schedule.vector_bytes // np.dtype(run.scores.array.dtype).itemsize
    widths = sorted({1, max(widest // 4, 4), widest})
    for lanes, next_lanes in zip(widths, [*widths[1:], 2**31 - 1], strict=True):
        with when(cut.exists & (length >= lanes) & (length < next_lanes)), loop(run.rows) as row:
            first = let(row * run.columns + run.first_column)
            _scan_row(run, first, length, lanes, cut.code, found, schedule)


def _scan_row(
    run: BestOfRows, first: Expr, length: Expr, lanes: int, cut: Expr, found: Candidates, schedule: CpuSchedule
) -> None:
    """The last vector overlaps the one before it, and so ends with the row."""
    primitives, blocks = schedule.primitives, let(T.truncdiv(length - 1, lanes))

    def codes(column: Expr) -> Expr:
        return run.scores.codes(Lanes(run.start + first + column, lanes))

    highest = Cell(run.scores.lowest_code(lanes))

    def include(column: Expr) -> None:
        values = codes(column)
        highest.value = choose(values > highest.value, values, highest.value)  # which leaves NaN out

    with loop(blocks) as block:
        include(block * lanes)
    include(length - lanes)
    with when(primitives.any_lane(highest.value >= spread(cut, lanes))):
        best, place = spread(let(primitives.reduce("max", highest.value)), lanes), Cell(-1)
        with loop(blocks + 1) as backwards:
            column = let(T.min((blocks - backwards) * lanes, length - lanes))
            is_best = codes(column) >= best
            lane = primitives.lowest_bit(primitives.lane_bits(is_best))
            place.value = choose(primitives.any_lane(is_best), column + lane, place.value)
        with when(place.value >= 0):  # or the row is all NaN
            number = let(first + place.value)
            found.append(score_key(run.scores[run.start + number]), number)
