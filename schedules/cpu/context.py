"""What the CPU stages share: a kernel's schedule, and the context of one image."""

import math
from collections.abc import Callable
from typing import NamedTuple

from tvm.script.ir_builder import tirx as T

from tvm_detops.kernels.control import vectors
from tvm_detops.kernels.function import Frame
from tvm_detops.kernels.ir import Cell, Expr, Lanes, cast, let
from tvm_detops.kernels.overlaps import Overlap
from tvm_detops.kernels.sources import Source
from tvm_detops.schedules.cpu.select.maxima import SharedMaxima
from tvm_detops.schedules.isa.portable import Primitives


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

    def vector_bits(self, count: Expr, is_hit: Callable[[Lanes], Expr]) -> Expr:
        """As `hit_bits`, in whole vectors. So the bits from `count` on may be anything."""
        bits = Cell(T.int64(0))
        with vectors(count, self.lanes) as at:
            bits.value |= cast(self.primitives.lane_bits(is_hit(at)), "int64") << cast(at.start, "int64")
        return let(bits.value)


class Context(NamedTuple):
    source: Source
    overlap: Overlap
    image: Expr
    limit: Expr  # the most detections that this image may have; at least 1
    capacity: Expr  # the most that any image may have, which can size scratch
    frame: Frame
    schedule: CpuSchedule
    maxima: SharedMaxima | None
