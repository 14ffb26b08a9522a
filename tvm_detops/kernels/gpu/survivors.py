"""Survivors of a dense stage on a GPU: every cell has its threads, and each tests for itself."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tvm.script.ir_builder import tirx as T

from tvm_detops.kernels.dense.blocks import stage
from tvm_detops.kernels.function import Frame
from tvm_detops.kernels.ir import Array, Expr, when


class GuardedSurvivors:
    def __init__(self, frame: Frame, planes: Expr, cells: Expr, is_dropped: Callable[[Expr, Expr], Expr]) -> None:
        self._planes, self._cells, self._is_dropped = planes, cells, is_dropped

    @contextmanager
    def stage(self, name: str, output: Array, *extents: Expr) -> Iterator[list[Expr]]:
        with stage(f"dropped_{name}", *output.shape) as index, when(self._is_dropped(*index[:2])):
            output[tuple(index)] = 0.0
        with stage(name, self._planes, self._cells, *extents) as index, when(T.Not(self._is_dropped(*index[:2]))):
            yield index
