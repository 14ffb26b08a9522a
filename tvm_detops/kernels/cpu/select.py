"""select: the candidates whose scores pass, in the order of their numbers."""

import math

from tvm_detops.kernels.candidates import score_key
from tvm_detops.kernels.cpu.primitives import CpuSchedule, each_bit
from tvm_detops.kernels.function import Frame
from tvm_detops.kernels.ir import Array, Cell, Expr, Lanes, choose, either, let, loop, spread, sweep, when
from tvm_detops.kernels.real import Real, where
from tvm_detops.kernels.sources import ClassScores, SingleScores, Source

SLACK = 128  # room on each side of a list of candidates, for whole vectors and the sort's window


class Candidates:
    """Keys and numbers, in positions [SLACK, end)."""

    def __init__(self, frame: Frame, capacity: Expr) -> None:
        self.capacity = capacity
        self.keys, self.numbers = (frame.scratch("int32", capacity + 2 * SLACK) for _ in range(2))
        self.end = Cell(SLACK)

    def put(self, key: Expr, number: Expr, lanes: int = 1) -> None:
        """Writes after the last candidate. It becomes one only when `end` moves."""
        at = Lanes(let(self.end.value), lanes)
        self.keys[at], self.numbers[at] = key, number

    def append(self, keys: Expr, numbers: Expr, passing: Expr, lanes: int, schedule: CpuSchedule) -> None:
        bits = let(schedule.primitives.lane_bits(passing))
        with when(bits > 0):
            start = let(self.end.value)
            self.put(keys, numbers, lanes)
            for all_pass in either(bits >= 2**lanes - 1):
                if all_pass:
                    self.end.value += lanes
                else:
                    with each_bit(schedule.primitives, bits) as lane:
                        self.put(self.keys[start + lane], self.numbers[start + lane])
                        self.end.value += 1


def select(source: Source, image: Expr, frame: Frame, schedule: CpuSchedule) -> Candidates:
    found, lowest = Candidates(frame, source.capacity), Real(frame.scalars["lowest_score"])
    for run in source.runs(image):
        if isinstance(run, SingleScores):
            for at in sweep(run.length, schedule.lanes):
                score = run.score(at)
                found.append(score_key(score), (at + run.first).positions, score >= lowest, at.count, schedule)
        else:
            _ClassScan(run, source.classes, lowest, found, frame, schedule).scan()
    return found


class _ClassScan:
    """Reads the classes of a vector of anchors only if some objectness passes, and scores only logits that may."""

    def __init__(
        self, run: ClassScores, classes: Expr, lowest: Real, found: Candidates, frame: Frame, schedule: CpuSchedule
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
                self.found.put(best_key.value, first_number + best_label.value)
                self.found.end.value += 1
