"""What the CPU stages ask of a schedule. No choice here changes an answer."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal, Protocol

from tvm_detops.kernels.ir import Cell, Expr, let, repeat_while


class Primitives(Protocol):
    """Operations across the lanes of a vector. Each takes a scalar too, as a vector of one lane."""

    def any_lane(self, mask: Expr) -> Expr: ...

    def lane_bits(self, mask: Expr) -> Expr:
        """An int32 whose bit i is lane i."""

    def lowest_bit(self, bits: Expr) -> Expr:
        """The position of the lowest set bit."""

    def reduce(self, operation: Literal["min", "max", "add"], vector: Expr) -> Expr: ...


@dataclass(frozen=True)
class CpuSchedule:
    primitives: Primitives
    lanes: int  # of scanning, sorting and decoding
    window: int  # how far a key may be from its place when bucketing stops
    bucket_load: int  # keys for each bucket, on average
    batch: int  # candidates that are sorted and decoded at a time
    pair_lanes: int  # kept boxes that a candidate is tested against at a time
    grid_after: int = 0  # kept boxes after which they are filed in a grid; 0 for no grid
    cell_percent: int = 100  # a grid cell's side, against its estimate

    @property
    def batch_room(self) -> int:
        """Holds the longest batch, in whole vectors: the last one also takes the window that was held back."""
        return self.batch + math.ceil(self.window / self.lanes) * self.lanes


@contextmanager
def each_bit(primitives: Primitives, bits: Expr) -> Iterator[Expr]:
    """Emits a loop over the positions of the set bits, lowest first."""
    left = Cell(bits)
    with repeat_while(left.value > 0):
        position = let(primitives.lowest_bit(left.value))
        left.value &= left.value - 1
        yield position
