"""emit on a GPU: a thread for each row, which decodes its box again."""

import operator

from tvm.script.ir_builder import tirx as T

from tvm_detops.kernels.ir import Array, Cell, Expr, choose, let, when
from tvm_detops.kernels.table import Kept
from tvm_detops.schedules.cuda.context import Context
from tvm_detops.schedules.cuda.lists import PerImage, key_of, number_of
from tvm_detops.schedules.cuda.threads import Block, launch_wide
from tvm_detops.spec.signature import RESULT


def _write(codes: Array, count: Expr, first_row: Expr, ctx: Context, block: Block) -> None:
    with block.image_group.strided(count) as index:
        code = let(codes[index])
        kept = Kept(key_of(code), number_of(code), ctx.decode(block.image, code).box)
        ctx.table.write(let(first_row + index * ctx.table.rows_each), block.image, kept)


def emit_own_rows(codes: Array, count: Expr, ctx: Context, block: Block) -> None:
    """For a table in which each image has rows of its own, by the block that found them."""
    rows, used = ctx.frame.size("rows"), let(count * ctx.table.rows_each)
    _write(codes, count, block.image * rows, ctx, block)
    with block.once():
        ctx.table.set_count(block.image, count)
    with when(ctx.scalars["padded"] > 0), block.strided(rows - used) as unused:
        ctx.table.clear(block.image * rows + used + unused)


def emit_packed(chosen: PerImage, ctx: Context) -> None:
    """A launch of its own, since an image's first row depends on all those before it."""
    plan, table, rows = ctx.plan.table, ctx.table, ctx.frame.size("rows")
    with launch_wide(ctx.schedule, ctx.images, T.max(ctx.limit, T.truncdiv(rows, T.max(ctx.images, 1)))) as block:
        image, before, in_all = block.image, Cell(0), Cell(0)
        with block.strided(ctx.images) as other:
            own = let(T.max(ctx.kept_counts[other], int(plan.never_empty)))
            before.value, in_all.value = before.value + choose(other < image, own, 0), in_all.value + own
        first, total = (let(T.min(block.reduce(operator.add, one.value), rows)) for one in (before, in_all))
        count = let(T.min(ctx.kept_counts[image], rows - first))
        _write(chosen.of(image), count, first, ctx, block)
        with block.once():
            table.set_count(image, T.max(count, int(plan.never_empty)))
            if plan.never_empty:
                with when((count < 1) & (first < rows)):
                    table.clear(first)
            if plan.marks_empty_batch:
                with when((total < 1) & (image < rows)):
                    table.mark_empty(image)
        if plan.marks_empty_batch:
            total = let(choose(total > 0, total, T.min(ctx.images, rows)))
        with block.once(), when(image < 1):
            ctx.frame.arrays[RESULT.name][0] = total
        everyone = block.image_group._replace(
            rank=image * block.image_group.size + block.image_group.rank, size=ctx.images * block.image_group.size
        )
        with when(ctx.scalars["padded"] > 0), everyone.strided(rows - total) as unused:
            table.clear(total + unused)
