"""Dense plans on a GPU: a thread for each element."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from tvm import s_tir
from tvm.script.ir_builder import tirx as T

from tvm_detops.kernels.control import when
from tvm_detops.kernels.dense.blocks import stage
from tvm_detops.kernels.function import Frame
from tvm_detops.kernels.ir import Array, Expr
from tvm_detops.schedules.spaces import Knobs

SECTOR = 8  # floats in the least that a GPU reads or writes


class PredicatedCells:
    """Every cell has its threads, and each tests for itself whether the cell is active."""

    def __init__(
        self, frame: Frame, planes: Expr, room: Expr, cells: Expr, is_dropped: Callable[[Expr, Expr], Expr]
    ) -> None:
        self._planes, self._cells, self._is_dropped = planes, cells, is_dropped

    @contextmanager
    def stage(self, name: str, output: Array, *extents: Expr) -> Iterator[list[Expr]]:
        with stage(name, self._planes, self._cells, *extents) as index:
            is_dropped = self._is_dropped(*index[:2])
            with when(is_dropped):
                for rest in [[]] if extents else [[value] for value in range(output.shape[2])]:
                    output[(*index, *rest)] = 0.0
            with when(T.Not(is_dropped)):
                yield index


def schedule_dense(knobs: Knobs, function: Any) -> Any:
    """A thread for each element, in the order of memory."""
    schedule = s_tir.Schedule(function)
    for block in schedule.get_child_blocks(schedule.get_sblock("root")):
        name, loops = schedule.get(block).name_hint, list(schedule.get_loops(block))
        if name == "narrow":
            loops.reverse()
        elif name == "scores":  # a transpose: a block's squares use whole sectors on both sides
            cells, classes = (schedule.split(loop, [None, SECTOR]) for loop in loops[1:])
            loops = [loops[0], cells[0], classes[0], cells[1], classes[1]]
        schedule.reorder(*loops)
        outer, inner = schedule.split(schedule.fuse(*loops), [None, knobs["threads"]])
        schedule.bind(outer, "blockIdx.x")
        schedule.bind(inner, "threadIdx.x")
    return schedule.mod["main"]
