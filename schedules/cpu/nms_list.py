"""Kept boxes as a plain list, all of which a candidate is tested against."""

from tvm.script.ir_builder import tirx as T

from tvm_detops.kernels.function import Frame
from tvm_detops.kernels.ir import Cell, Expr, Lanes, cast, choose, let, loop, round_up, spread, vectors, when
from tvm_detops.kernels.overlaps import BoxSoA, GroupedBox, OverlapTest
from tvm_detops.kernels.real import larger
from tvm_detops.schedules.cpu.decode import Decoded
from tvm_detops.schedules.cpu.margins import LOWEST_ESTIMATED, MARGIN, clear_factor, share_factor, shared_area
from tvm_detops.schedules.cpu.primitives import CpuSchedule, vector_bits


class KeptList:
    def __init__(self, frame: Frame, capacity: Expr, group_dtype: str | None, schedule: CpuSchedule) -> None:
        self.boxes = BoxSoA(frame, 1, round_up(capacity, schedule.pair_lanes), group_dtype)
        self.length, self._schedule = Cell(0), schedule

    def append(self, grouped: GroupedBox) -> None:
        slot, lanes = let(self.length.value), self._schedule.pair_lanes
        with when((slot & (lanes - 1)) < 1):
            self.boxes.clear(Lanes(slot, lanes))
        self.boxes.store(grouped, slot)
        self.length.value += 1

    def suppresses(self, candidate: GroupedBox, test: OverlapTest) -> Expr:
        """Tests them all: the list is short, and leaving at the first hit would cost a mispredicted branch."""
        if self._schedule.primitives.divides_vectors or test.pixel_offset is not None:
            return self._divides(candidate, test)
        is_suppressed, is_close = self._estimate(candidate, test)
        is_hit = Cell(cast(is_suppressed, "int32"))
        with when(T.Not(test.threshold >= LOWEST_ESTIMATED) | (is_close & T.Not(is_suppressed))):
            is_hit.value = self._divides(candidate, test)
        return is_hit.value > 0

    def surely_suppresses(self, batch: Decoded, test: OverlapTest) -> Expr:
        """A bit for each candidate of the batch. Here a vector holds candidates, and not kept boxes."""
        assert test.pixel_offset is None
        factor = clear_factor(test.threshold)

        def is_suppressed(at: Lanes) -> Expr:
            candidates, clear = batch.boxes.load(at), Cell(spread(0, at.count))
            area = candidates.box.area()
            with loop(self.length.value) as index:
                kept = self.boxes.load(index)
                needed = larger(0.0, area + kept.box.area()) * factor
                is_clear = shared_area(candidates.box, kept.box, test, self._schedule.primitives) > needed
                clear.value |= choose(candidates.in_group_of(kept, is_clear), -1, 0)
            return clear.value < 0

        return vector_bits(self._schedule, batch.ranked.length, is_suppressed)

    def _divides(self, candidate: GroupedBox, test: OverlapTest) -> Expr:
        primitives, lanes = self._schedule.primitives, self._schedule.pair_lanes
        hits = Cell(spread(0, lanes if primitives.has_slow_masks else 1))
        with vectors(self.length.value, lanes) as at:
            mask = self.boxes.load(at).suppresses(candidate, test)
            hits.value |= choose(mask, -1, 0) if primitives.has_slow_masks else primitives.lane_bits(mask)
        return primitives.any_lane(hits.value < 0) if primitives.has_slow_masks else hits.value > 0

    def _estimate(self, candidate: GroupedBox, test: OverlapTest) -> tuple[Expr, Expr]:
        """Whether some box is clearly over the threshold, and whether some box may be."""
        primitives, lanes = self._schedule.primitives, self._schedule.pair_lanes
        factor, area = share_factor(test.threshold), candidate.box.area()
        clear, close = Cell(spread(0, lanes)), Cell(spread(0, lanes))
        with vectors(self.length.value, lanes) as at:
            kept = self.boxes.load(at)
            shared = shared_area(kept.box, candidate.box, test, primitives)
            needed = larger(0.0, kept.box.area() + area) * factor
            clear.value |= choose(kept.in_group_of(candidate, shared > needed * (1 + 2 * MARGIN)), -1, 0)
            close.value |= choose(kept.in_group_of(candidate, shared > needed), -1, 0)
        return let(primitives.any_lane(clear.value < 0)), let(primitives.any_lane(close.value < 0))
