"""suppress: greedy NMS. Kept boxes start in a list, and move to a grid once there are enough of them to pay for it."""

from collections.abc import Iterator
from functools import partial

from tvm.script.ir_builder import tirx as T

from tvm_detops.kernels.cpu.decode import Decoded
from tvm_detops.kernels.cpu.kept_grid import LOWEST_THRESHOLD, KeptGrid
from tvm_detops.kernels.cpu.kept_list import KeptList
from tvm_detops.kernels.cpu.primitives import CpuSchedule
from tvm_detops.kernels.cpu.select import SLACK
from tvm_detops.kernels.function import Frame
from tvm_detops.kernels.ir import Cell, Expr, break_if, cast, either, let, loop, when
from tvm_detops.kernels.outputs import Kept
from tvm_detops.kernels.real import Real
from tvm_detops.kernels.sources import Source

SHORT_LIST = 128  # if no more than this can be kept, a grid never pays


def suppress(
    batches: Iterator[Decoded], kept: Cell, source: Source, frame: Frame, schedule: CpuSchedule
) -> Iterator[Kept]:
    """Counts in `kept`, and ends the earlier stages as soon as the output's rows are full."""
    threshold, rows = Real(frame.scalars["iou_threshold"]), frame.size("rows")
    capacity = T.min(rows, source.capacity)
    listed = KeptList(frame, capacity, source.group_dtype, schedule)
    grid = KeptGrid(frame, capacity, source.group_dtype, threshold, schedule) if schedule.grid_after else None
    for batch in batches:
        if grid:
            _prepare_grid(grid, listed, batch, threshold, rows, schedule)
        for indexed in either(grid.is_open) if grid else [False]:
            with loop(batch.ranked.length) as index:
                candidate = batch.rivals.load(index)
                beaten = Cell(cast(grid.suppresses(index, candidate), "int32") if grid and indexed else 0)
                with when(beaten.value < 1), when(T.Not(listed.suppresses(candidate, threshold))):
                    yield Kept(kept.value, batch.ranked.key(index), batch.ranked.number(index), candidate.box)
                    kept.value += 1
                    break_if(kept.value >= rows)
                    with when((candidate.box.width() > 0.0) & (candidate.box.height() > 0.0)):  # or it overlaps nothing
                        if grid and indexed:
                            grid.file(candidate, otherwise=partial(listed.append, candidate))
                        else:
                            listed.append(candidate)
        break_if(kept.value >= rows)


def _prepare_grid(
    grid: KeptGrid, listed: KeptList, batch: Decoded, threshold: Real, rows: Expr, schedule: CpuSchedule
) -> None:
    candidates = let(batch.ranked.candidates.end.value - SLACK)
    most_kept = let(T.min(candidates, rows))
    pays = (listed.length.value >= schedule.grid_after) & (most_kept > SHORT_LIST) & (threshold >= LOWEST_THRESHOLD)
    with when(T.Not(grid.is_open) & pays):
        grid.open(listed, most_kept, candidates)
    with when(grid.is_open):
        grid.locate(batch)
