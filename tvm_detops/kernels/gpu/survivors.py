"""Survivors of a dense stage on a GPU: every cell has its threads, and each tests for itself."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tvm.script.ir_builder import tirx as T

from tvm_detops.kernels.dense.blocks import stage
from tvm_detops.kernels.function import Frame
from tvm_detops.kernels.ir import Array, Expr, when


class GuardedSurvivors:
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
