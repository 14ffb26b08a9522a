"""What dense stages are written with."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import singledispatch
from typing import Protocol, TypeAlias

from tvm.script.ir_builder import tirx as T

from tvm_detops.kernels.function import Frame
from tvm_detops.kernels.ir import Array, Expr


@singledispatch
def dense_body(plan: object, frame: Frame) -> None:
    """Emits a plan's blocks, by the function that is registered for its class."""
    raise NotImplementedError(f"no function in kernels/dense is registered for {type(plan).__name__}")


@contextmanager
def stage(name: str, *extents: Expr) -> Iterator[list[Expr]]:
    """A block with an independent axis for each extent. The schedules reserve the names "table", "narrow", "scores"."""
    with T.grid(*extents) as loops, T.sblock(name):
        loops = loops if len(extents) > 1 else [loops]
        yield [T.axis.spatial(extent, index) for extent, index in zip(extents, loops, strict=True)]


class ActiveCells(Protocol):
    """The cells of some planes that a threshold does not drop. Each back end finds and visits them in its own way."""

    def stage(self, name: str, output: Array, *extents: Expr) -> AbstractContextManager[list[Expr]]:
        """A block over the plane and the place of each active cell, and further axes.

        It must write the active cells' rows of `output`, which is [planes, cells, values]. The other rows become zero.
        """


# From the frame, the numbers of planes, of cells and of those to visit, and whether (plane, cell) is dropped.
FindActiveCells: TypeAlias = Callable[[Frame, Expr, Expr, Expr, Callable[[Expr, Expr], Expr]], ActiveCells]
