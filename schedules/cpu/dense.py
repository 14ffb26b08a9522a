"""Dense plans on a CPU: which loops become vectors, and how the cells that a threshold drops are skipped."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from tvm import s_tir
from tvm.script.ir_builder import tirx as T

from tvm_detops.kernels.control import loop, vectors_and_tail, when
from tvm_detops.kernels.function import Frame
from tvm_detops.kernels.ir import Array, Cell, Expr, let
from tvm_detops.schedules.cpu.context import CpuSchedule
from tvm_detops.schedules.spaces import Knobs


class CompactedCells:
    """Lists the active cells first, so that later loops have no branch and skip the rest."""

    def __init__(
        self,
        schedule: CpuSchedule,
        frame: Frame,
        planes: Expr,
        room: Expr,
        cells: Expr,
        is_dropped: Callable[[Expr, Expr], Expr],
    ) -> None:
        self._planes, self._cells, primitives = planes, cells, schedule.primitives
        self._tiles = {"boxes": 256, "scores": schedule.knobs["tile"]}
        self._counts, self._listed = frame.scratch("int32", planes), frame.scratch("int32", planes, room)
        with loop(planes) as plane:
            count = Cell(0)
            for at in vectors_and_tail(cells, schedule.lanes):
                with primitives.each_bit(primitives.lane_bits(is_dropped(plane, at)) ^ (2**at.count - 1)) as lane:
                    self._listed[plane, count.value] = at.start + lane
                    count.value += 1
            self._counts[plane] = count.value

    @contextmanager
    def stage(self, name: str, output: Array, *extents: Expr) -> Iterator[list[Expr]]:
        """Zeroes and computes a tile at a time, so that writing zeros overlaps with waiting for scattered loads."""
        tile = self._tiles[name]
        with loop(self._planes) as plane, loop(T.truncdiv(self._counts[plane], tile) + 1) as step:
            plane, first = T.Bind(plane), T.Bind(step * tile)  # a block may not use an outer loop variable
            count = let(T.min(self._counts[plane] - first, tile))
            self._zero_gaps(output, plane, first, count, tile)
            with T.grid(count, *extents) as inner, T.sblock(name):
                loops = zip((count, *extents), inner if extents else [inner], strict=True)
                slot, *others = (T.axis.spatial(extent, index) for extent, index in loops)
                yield [plane, let(self._listed[plane, first + slot]), *others]

    def _zero_gaps(self, output: Array, plane: Expr, first: Expr, count: Expr, tile: int) -> None:
        """From after the last tile to the end of this one, unless none of it is dropped. LLVM makes it a memset."""
        start = let(T.if_then_else(first > 0, self._listed[plane, first - 1] + 1, 0))
        end = let(T.if_then_else(count < tile, self._cells, self._listed[plane, first + (tile - 1)] + 1))
        with when(end - start > count), loop((end - start) * output.shape[2]) as index:
            output[plane, start, index] = 0.0


def _loops(schedule: s_tir.Schedule, block: str) -> Any:
    return schedule.get_loops(schedule.get_sblock(block))


def _vectorise(schedule: s_tir.Schedule, loop: Any, lanes: int) -> tuple[Any, Any]:
    outer, inner = schedule.split(loop, [None, lanes])
    schedule.vectorize(inner)
    # Splits off the tail. Without it, the bounds check on a symbolic extent makes the whole loop scalar.
    schedule.annotate(outer, "pragma_loop_partition_hint", 1)
    return outer, inner


def schedule_yolo_decode(knobs: Knobs, function: Any) -> Any:
    """Scores are a transpose: the head runs along the cells, and the output along the classes.

    With many classes a vector gathers one cell's logits and stores them whole. With few, it holds one class of
    several cells, and scatters them.
    """
    schedule = s_tir.Schedule(function)
    for block in ("confidences", "boxes"):
        _vectorise(schedule, _loops(schedule, block)[-1], knobs["lanes"])
    *_, cells, classes = _loops(schedule, "scores")
    if "class_lanes" in knobs:
        class_vectors, _ = _vectorise(schedule, classes, knobs["class_lanes"])
        if knobs["classes_outside"]:
            schedule.reorder(class_vectors, cells)
    else:
        cell_vectors, cell_lanes = _vectorise(schedule, cells, knobs["lanes"])
        order = (classes, cell_vectors) if knobs["classes_outside"] else (cell_vectors, classes)
        schedule.reorder(*order, cell_lanes)
    return schedule.mod["main"]


def schedule_dense(lanes: int, function: Any) -> Any:
    """Vectors run along each block's last axis. One that is named "table" is small, and stays scalar."""
    schedule = s_tir.Schedule(function)
    for block in schedule.get_child_blocks(schedule.get_sblock("root")):
        if schedule.get(block).name_hint != "table":
            _vectorise(schedule, schedule.get_loops(block)[-1], lanes)
    return schedule.mod["main"]
