"""What the CPU stages ask of a schedule. No choice here changes an answer."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal, Protocol

from tvm.script.ir_builder import tirx as T

from tvm_detops.kernels.ir import Cell, Expr, cast, element_type, let, loop, repeat_while
from tvm_detops.kernels.real import Extremes

MOST_HITS = 64


class Primitives(Extremes, Protocol):
    """Operations across the lanes of a vector. Each takes a scalar too, as a vector of one lane."""

    screens_blocks: bool  # `lane_bits` is dear and `highest` keeps NaN, so a scan should try a block's maximum first
    divides_vectors: bool
    flushes_subnormals: bool  # in vectors, but not in scalars

    def may_reach(self, codes: Expr, cut: Expr) -> Expr:
        """`codes >= cut`, but true for NaN on a target whose `highest` keeps it."""

    def any_lane(self, mask: Expr) -> Expr: ...

    def lane_bits(self, mask: Expr) -> Expr:
        """An integer whose bit i is lane i: int32 for up to 16 lanes, and else int64."""

    def lowest_bit(self, bits: Expr) -> Expr:
        """The position of the lowest set bit, as an int32. Any number, if there is none."""

    def reduce(self, operation: Literal["min", "max", "add"], vector: Expr) -> Expr: ...


@dataclass(frozen=True)
class CpuSchedule:
    primitives: Primitives
    vector_bytes: int
    lanes: int  # of scanning, sorting and decoding
    window: int  # how far a key may be from its place when bucketing stops
    batch: int  # candidates that are sorted and decoded at a time
    pair_lanes: int = 8  # kept boxes that a candidate is tested against at a time
    scan_lanes: int = 32  # finished scores that make one mask
    reserve: int = 4  # candidates that are selected at first, for each detection that may be kept
    rows_per_pass: int = 8  # classes that are scanned together, if channels come first
    top_registers: int = 1  # of anchors, likewise
    grid_after: int = 0  # kept boxes after which they are filed in a grid; 0 for no grid
    cell_percent: int = 100  # a grid cell's side, against its estimate

    @property
    def batch_room(self) -> int:
        """Holds the longest batch, in whole vectors: the last one also takes the window that was held back."""
        return self.batch + math.ceil(self.window / self.lanes) * self.lanes


def hit_bits(count: Expr, is_hit: Callable[[Expr], Expr]) -> Expr:
    """A bit for each of up to `MOST_HITS` positions, found with no branch, and no store that later loads wait for."""
    bits = Cell(T.int64(0))
    with loop(count) as position:
        bits.value |= cast(is_hit(position), "int64") << cast(position, "int64")
    return let(bits.value)


@contextmanager
def each_bit(primitives: Primitives, bits: Expr) -> Iterator[Expr]:
    """Emits a loop over the positions of the set bits, lowest first."""
    left = Cell(bits)
    with repeat_while(T.NE(left.value, cast(0, element_type(bits)))):
        position = let(primitives.lowest_bit(left.value))
        left.value &= left.value - 1
        yield position
