"""emit on a GPU: a thread for each row, which decodes its box again."""

import operator

from tvm.script.ir_builder import tirx as T

from tvm_detops.kernels.ir import Array, Cell, Expr, choose, let, when
from tvm_detops.kernels.table import Kept
from tvm_detops.schedules.cuda.context import Job
from tvm_detops.schedules.cuda.lists import PerImage, key_of, number_of
from tvm_detops.schedules.cuda.threads import Block, launch_wide
from tvm_detops.spec.signature import RESULT


def _write(codes: Array, count: Expr, first_row: Expr, job: Job, block: Block) -> None:
    with block.crew.share(count) as index:
        code = let(codes[index])
        kept = Kept(key_of(code), number_of(code), job.decode(block.image, code).box)
        job.table.write(let(first_row + index * job.table.rows_each), block.image, kept)


def emit_own_rows(codes: Array, count: Expr, job: Job, block: Block) -> None:
    """For a table in which each image has rows of its own, by the block that found them."""
    rows, used = job.frame.size("rows"), let(count * job.table.rows_each)
    _write(codes, count, block.image * rows, job, block)
    with block.once():
        job.table.set_count(block.image, count)
    with when(job.scalars["padded"] > 0), block.share(rows - used) as unused:
        job.table.clear(block.image * rows + used + unused)


def emit_packed(chosen: PerImage, job: Job) -> None:
    """A launch of its own, since an image's first row depends on all those before it."""
    plan, table, rows = job.plan.table, job.table, job.frame.size("rows")
    with launch_wide(job.schedule, job.images, T.max(job.limit, T.truncdiv(rows, T.max(job.images, 1)))) as block:
        image, before, in_all = block.image, Cell(0), Cell(0)
        with block.share(job.images) as other:
            own = let(T.max(job.kept_counts[other], int(plan.never_empty)))
            before.value, in_all.value = before.value + choose(other < image, own, 0), in_all.value + own
        first, total = (let(T.min(block.reduce(operator.add, one.value), rows)) for one in (before, in_all))
        count = let(T.min(job.kept_counts[image], rows - first))
        _write(chosen.of(image), count, first, job, block)
        with block.once():
            table.set_count(image, T.max(count, int(plan.never_empty)))
            if plan.never_empty:
                with when((count < 1) & (first < rows)):
                    table.clear(first)
            if plan.marks_empty_batch:
                with when((total < 1) & (image < rows)):
                    table.mark_empty(image)
        if plan.marks_empty_batch:
            total = let(choose(total > 0, total, T.min(job.images, rows)))
        with block.once(), when(image < 1):
            job.frame.arrays[RESULT.name][0] = total
        everyone = block.crew._replace(
            rank=image * block.crew.size + block.crew.rank, size=job.images * block.crew.size
        )
        with when(job.scalars["padded"] > 0), everyone.share(rows - total) as unused:
            table.clear(total + unused)
