"""emit on a GPU: a thread for each row, which decodes its box again."""

import operator

from tvm.script.ir_builder import tirx as T

from tvm_detops.kernels.ir import Array, Cell, Expr, choose, let, when
from tvm_detops.kernels.table import Kept
from tvm_detops.schedules.cuda.context import Context
from tvm_detops.schedules.cuda.lists import PerImage, key_of, number_of
from tvm_detops.schedules.cuda.threads import Block, ThreadGroup, launch_wide
from tvm_detops.spec.signature import RESULT


def _write(codes: Array, count: Expr, first_row: Expr, ctx: Context, block: Block) -> None:
    with block.image_group.strided(count) as index:
        code = let(codes[index])
        kept = Kept(key_of(code), number_of(code), ctx.decode(block.image, code).box)
        ctx.table.write(let(first_row + index * ctx.table.rows_each), block.image, kept)


def emit_own_rows(codes: Array, count: Expr, ctx: Context, block: Block) -> None:
    """For a table in which each image has rows of its own, by the block that found them."""
    table, rows = ctx.table, ctx.frame.size("rows")
    first = block.image * rows
    _write(codes, count, first, ctx, block)
    with block.once():
        table.finish_image(block.image, first, count, ctx.limit)
    table.pad(let(first + table.counted(count, ctx.limit) * table.rows_each), first + rows, block.strided)


def emit_packed(chosen: PerImage, ctx: Context) -> None:
    """A launch of its own, since an image's first row depends on all those before it."""
    table, rows = ctx.table, ctx.frame.size("rows")
    with launch_wide(ctx.knobs, ctx.images, T.max(ctx.limit, T.truncdiv(rows, T.max(ctx.images, 1)))) as block:
        image, before, in_all = block.image, Cell(0), Cell(0)
        with block.strided(ctx.images) as other:
            own = let(table.counted(ctx.kept_counts[other], ctx.limit))
            before.value, in_all.value = before.value + choose(other < image, own, 0), in_all.value + own
        first, total = (Cell(T.min(block.reduce(operator.add, one.value), rows)) for one in (before, in_all))
        room = let(T.min(rows - first.value, ctx.limit))
        count = let(T.min(ctx.kept_counts[image], room))
        _write(chosen.of(image), count, first.value, ctx, block)
        with block.once():
            table.finish_image(image, first.value, count, room)
        rank, size = block.image_group
        table.finish_packed(total, ThreadGroup(image * size + rank, ctx.images * size).strided)
        with block.once(), when(image < 1):
            ctx.frame.arrays[RESULT.name][0] = total.value
