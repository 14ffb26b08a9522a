"""Holds on to only the best candidates while a scan runs, by raising the score that the rest of it must reach."""

from collections.abc import Iterator
from contextlib import contextmanager

from tvm_detops.kernels.candidates import key_score
from tvm_detops.kernels.ir import Cell, Expr, break_if, let, repeat_while, when
from tvm_detops.kernels.real import Real
from tvm_detops.schedules.cpu.candidates import Candidates
from tvm_detops.schedules.cpu.primitives import CpuSchedule

SMALLEST_NORMAL_KEY = 1 << 23


class TopKFilter:
    """`found` always has every candidate so far that reaches `lowest`, and once that has risen, at least `wanted`."""

    def __init__(self, found: Candidates, threshold: Real, wanted: Expr, schedule: CpuSchedule) -> None:
        self.found, self.threshold, self._wanted, self._schedule = found, threshold, let(wanted), schedule
        self._lowest, self._most, self._has_risen = Cell(threshold.expr), Cell(self._wanted * 2), Cell(0)

    @property
    def lowest(self) -> Real:
        return Real(self._lowest.value)

    @property
    def has_dropped_some(self) -> Expr:
        return self._has_risen.value > 0

    @contextmanager
    def tightened(self) -> Iterator[None]:
        """Drops the worse half if there are twice too many. The body runs if `lowest` has risen."""
        with when(self.found.count > self._most.value):
            best, worst = self.found.key_range(self._schedule)
            cutoff = self._find_cutoff(best, worst)
            can_rise = cutoff < worst
            if self._schedule.primitives.flushes_subnormals:  # a scan could not tell subnormal scores apart
                can_rise &= (cutoff <= -SMALLEST_NORMAL_KEY) | (cutoff >= SMALLEST_NORMAL_KEY)
            with when(can_rise):
                self.found.take(self.found, lambda key: key <= cutoff, self._schedule.primitives)
                self._lowest.value, self._has_risen.value = key_score(cutoff).expr, 1
                yield
            self._most.value = self.found.count * 2  # ties may have kept more than is wanted

    def _find_cutoff(self, best: Expr, worst: Expr) -> Expr:
        """A key that the wanted number of candidates reach, and not many more."""
        low, high = Cell(best), Cell(worst)
        with repeat_while(low.value < high.value):
            middle = let((low.value & high.value) + ((low.value ^ high.value) >> 1))  # which cannot overflow
            reaching = self.found.count_under(middle + 1, self._schedule)
            with when(reaching < self._wanted):
                low.value = middle + 1
            with when(reaching >= self._wanted):
                high.value = middle
                break_if(reaching < self._wanted + (self._wanted >> 2))
        return let(high.value)
