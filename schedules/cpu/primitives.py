"""What the CPU stages ask of a schedule. No choice here changes an answer."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Literal, NamedTuple, Protocol

from tvm.script.ir_builder import tirx as T

from tvm_detops.kernels.ir import Array, Cell, Expr, Lanes, cast, element_type, let, loop, repeat_while, vectors
from tvm_detops.kernels.real import Extremes

MOST_HITS = 64


class Primitives(Extremes, Protocol):
    """Operations across the lanes of a vector. Each takes a scalar too, as a vector of one lane."""

    has_slow_masks: bool  # `lane_bits` is dear and `highest` keeps NaN, so a scan should try a block's maximum first
    divides_vectors: bool
    flushes_subnormals: bool  # in vectors, but not in scalars
    compress_lanes: int  # 1 where vectors cannot be compressed

    def may_reach(self, codes: Expr, cut: Expr) -> Expr:
        """`codes >= cut`, but true for NaN on a target whose `highest` keeps it."""

    def any_lane(self, mask: Expr) -> Expr: ...

    def lane_bits(self, mask: Expr) -> Expr:
        """An integer whose bit i is lane i: int32 for up to 16 lanes, and else int64."""

    def lowest_bit(self, bits: Expr) -> Expr:
        """The position of the lowest set bit, as an int32. Any number, if there is none."""

    def reduce(self, operation: Literal["min", "max", "add"], vector: Expr) -> Expr: ...

    def load_fours(self, array: Array, start: Expr, lanes: int) -> list[Expr]:
        """From as many neighbouring fours as lanes: a vector of their first values, one of their second, and so on."""

    def compress(self, mask: Expr, vectors: Sequence[Expr]) -> tuple[Expr, list[Expr]]:
        """How many lanes are set, and each int32 vector with those lanes first. All have `compress_lanes` lanes."""

    def prefetch(self, array: Array, at: Lanes, bytes_on: int = 0) -> None:
        """Starts to bring those cache lines in. They may lie outside the array, since a prefetch never faults."""


class CpuSchedule(NamedTuple):
    primitives: Primitives
    vector_bytes: int
    knobs: dict[str, int]  # as `knobs.py` declares them

    @property
    def lanes(self) -> int:
        return self.knobs["lanes"]

    @property
    def batch_room(self) -> int:
        """Holds the longest batch, in whole vectors: the last one also takes the window that was held back."""
        return self.knobs["batch"] + math.ceil(self.knobs["window"] / self.lanes) * self.lanes


def low_bits(count: Expr) -> Expr:
    """From 1 to `MOST_HITS` of them."""
    return let(~(T.int64(-2) << cast(count - 1, "int64")))


def hit_bits(count: Expr, is_hit: Callable[[Expr], Expr]) -> Expr:
    """A bit for each of up to `MOST_HITS` positions, found with no branch, and no store that later loads wait for."""
    bits = Cell(T.int64(0))
    with loop(count) as position:
        bits.value |= cast(is_hit(position), "int64") << cast(position, "int64")
    return let(bits.value)


def vector_bits(schedule: CpuSchedule, count: Expr, is_hit: Callable[[Lanes], Expr]) -> Expr:
    """As `hit_bits`, in whole vectors. So the bits from `count` on may be anything."""
    bits = Cell(T.int64(0))
    with vectors(count, schedule.lanes) as at:
        bits.value |= cast(schedule.primitives.lane_bits(is_hit(at)), "int64") << cast(at.start, "int64")
    return let(bits.value)


@contextmanager
def each_bit(primitives: Primitives, bits: Expr) -> Iterator[Expr]:
    """Emits a loop over the positions of the set bits, lowest first."""
    left = Cell(bits)
    with repeat_while(T.NE(left.value, cast(0, element_type(bits)))):
        position = let(primitives.lowest_bit(left.value))
        left.value &= left.value - 1
        yield position
