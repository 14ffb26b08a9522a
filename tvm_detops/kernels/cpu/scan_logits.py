"""Selects among anchors whose scores are products of sigmoids, which it computes only where they may pass."""

import math

from tvm_detops.kernels.candidates import score_key
from tvm_detops.kernels.cpu.candidates import Candidates
from tvm_detops.kernels.cpu.primitives import CpuSchedule, each_bit
from tvm_detops.kernels.function import Frame
from tvm_detops.kernels.ir import Array, Cell, Expr, Lanes, choose, either, let, loop, spread, sweep, when
from tvm_detops.kernels.real import Real, where
from tvm_detops.kernels.sources.base import ClassLogits


class LogitScan:
    """Reads the classes of a vector of anchors only if some objectness passes, and scores only logits that may."""

    def __init__(
        self, run: ClassLogits, classes: Expr, lowest: Real, found: Candidates, frame: Frame, schedule: CpuSchedule
    ) -> None:
        self.run, self.classes, self.lowest, self.found, self.schedule = run, classes, lowest, found, schedule
        # The classes that pass for some anchor of the current vector.
        self.labels, self.passing = (frame.scratch("int32", classes) for _ in range(2))
        self.keys: Array = frame.scratch("int32", classes, schedule.lanes)

    def scan(self) -> None:
        cut = self.run.cut(self.lowest)
        for at in sweep(self.run.length, self.schedule.lanes):
            logit = self.run.objectness_logit(at)
            with when(self.schedule.primitives.any_lane(logit > cut)):
                listed, anchors = self._list_classes(at, self.run.objectness(logit), where(logit > cut, cut, math.inf))
                with each_bit(self.schedule.primitives, anchors) as lane:
                    self._append_anchor(let((self.run.first + at.start + lane) * self.classes), lane, listed)

    def _list_classes(self, at: Lanes, objectness: Real, cuts: Real) -> tuple[Expr, Expr]:
        """Returns how many classes it listed, and a bit for each anchor that has one."""
        listed, anchors, primitives = Cell(0), Cell(0), self.schedule.primitives
        with loop(self.classes) as label:
            logit = self.run.class_logit(at, label)
            with when(primitives.any_lane(logit > cuts)):
                score = self.run.score(objectness, logit)
                bits, slot = let(primitives.lane_bits(score >= self.lowest)), let(listed.value)
                self.labels[slot], self.passing[slot] = label, bits
                self.keys[slot, Lanes(0, at.count)] = score_key(score)
                listed.value += choose(bits > 0, 1, 0)
                anchors.value |= bits
        return listed.value, anchors.value

    def _append_anchor(self, first_number: Expr, lane: Expr, listed: Expr) -> None:
        for multi_label in either(self.run.multi_label):
            best_key, best_label = Cell(spread(2**31 - 1, 1)), Cell(0)
            with loop(listed) as slot:
                key, passes = let(self.keys[slot, lane]), let((self.passing[slot] >> lane) & 1)
                if multi_label:
                    self.found.put(key, first_number + self.labels[slot])
                    self.found.end.value += passes
                else:
                    with when((passes > 0) & (key < best_key.value)):
                        best_key.value, best_label.value = key, self.labels[slot]
            if not multi_label:
                self.found.append(best_key.value, first_number + best_label.value)
