"""Kept boxes as a plain list, all of which a candidate is tested against."""

from tvm_detops.kernels.cpu.primitives import CpuSchedule
from tvm_detops.kernels.function import Frame
from tvm_detops.kernels.ir import Cell, Expr, Lanes, let, round_up, vectors, when
from tvm_detops.kernels.rivals import Rival, Rivals, Rule


class KeptList:
    def __init__(self, frame: Frame, capacity: Expr, group_dtype: str | None, schedule: CpuSchedule) -> None:
        self.rivals = Rivals(frame, 1, round_up(capacity, schedule.pair_lanes), group_dtype)
        self.length, self._schedule = Cell(0), schedule

    def append(self, rival: Rival) -> None:
        slot, lanes = let(self.length.value), self._schedule.pair_lanes
        with when((slot & (lanes - 1)) < 1):
            self.rivals.clear(Lanes(slot, lanes))
        self.rivals.store(rival, slot)
        self.length.value += 1

    def suppresses(self, candidate: Rival, rule: Rule) -> Expr:
        """Tests them all: the list is short, and leaving at the first hit would cost a mispredicted branch."""
        hits = Cell(0)
        with vectors(self.length.value, self._schedule.pair_lanes) as at:
            hits.value |= self._schedule.primitives.lane_bits(self.rivals.load(at).suppresses(candidate, rule))
        return hits.value > 0
