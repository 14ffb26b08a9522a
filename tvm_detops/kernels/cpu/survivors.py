"""Survivors of a dense stage on a CPU: listed first, so that later loops have no branch and skip the rest."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from tvm.script.ir_builder import tirx as T

from tvm_detops.kernels.cpu.primitives import Primitives, each_bit
from tvm_detops.kernels.function import Frame
from tvm_detops.kernels.ir import Array, Cell, Expr, let, loop, sweep, when


class ListedSurvivors:
    def __init__(
        self,
        primitives: Primitives,
        lanes: int,
        tiles: Mapping[str, int],
        frame: Frame,
        planes: Expr,
        room: Expr,
        cells: Expr,
        is_dropped: Callable[[Expr, Expr], Expr],
    ) -> None:
        self._planes, self._cells, self._tiles = planes, cells, tiles
        self._counts, self._listed = frame.scratch("int32", planes), frame.scratch("int32", planes, room)
        with loop(planes) as plane:
            count = Cell(0)
            for at in sweep(cells, lanes):
                with each_bit(primitives, primitives.lane_bits(is_dropped(plane, at)) ^ (2**at.count - 1)) as lane:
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
