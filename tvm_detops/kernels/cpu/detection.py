"""Lowers a detection plan for a CPU.

A stage is a Python generator that emits TIR, and its consumer's code lands where it yields. So greedy suppression and
the stages before it make one loop nest, with no buffer between them longer than a batch.
"""

from collections.abc import Iterator

from tvm.script.ir_builder import tirx as T

from tvm_detops.kernels.cpu.candidates import SLACK, Candidates, collect, in_turn
from tvm_detops.kernels.cpu.decay import matrix_nms, soft_nms
from tvm_detops.kernels.cpu.decode import decode
from tvm_detops.kernels.cpu.job import Job
from tvm_detops.kernels.cpu.order import order
from tvm_detops.kernels.cpu.primitives import CpuSchedule
from tvm_detops.kernels.cpu.select import ranked, sort_by_label, sort_by_number
from tvm_detops.kernels.cpu.suppress import suppress
from tvm_detops.kernels.function import Frame
from tvm_detops.kernels.ir import Cell, Expr, let, loop, when
from tvm_detops.kernels.sources import open_source
from tvm_detops.kernels.table import Kept, Table
from tvm_detops.spec.plans.detection import DetectionPlan, Greedy, Matrix, Soft


def detect(plan: DetectionPlan, schedule: CpuSchedule, frame: Frame) -> Expr:
    source, rows, total = open_source(plan.source, frame), frame.size("rows"), Cell(0)
    table, counts = Table(plan.table, frame, source), frame.arrays["counts"]
    if plan.table.counts_labels:
        with loop(source.scores.classes) as label:
            counts[label] = 0
    source.scores.prepare()
    with loop(source.scores.images) as image:
        first = let(total.value if plan.table.packed else image * rows)
        end, count = let(rows if plan.table.packed else first + rows), Cell(0)
        limit = let(T.min(T.truncdiv(end - first, table.rows_each), table.capacity))
        with when((limit > 0) & (source.scores.capacity_of(image) >= int(not plan.table.never_empty))):
            for kept in _detections(plan, Job(source, image, limit, table.capacity, frame, schedule)):
                table.write(let(first + count.value * table.rows_each), image, kept)
                count.value += 1
                if plan.table.counts_labels:
                    counts[source.scores.split(kept.number)[1]] += 1
            if plan.table.never_empty:
                with when(count.value < 1):
                    table.clear(first)
                    count.value = 1
        table.set_count(image, count.value)
        total.value += count.value * table.rows_each
        if not plan.table.packed:
            _pad(table, let(first + count.value * table.rows_each), end, frame)
    if plan.table.marks_empty_batch:
        with when(total.value < 1), loop(T.min(source.scores.images, rows)) as image:
            table.mark_empty(image)
            total.value += 1
    if plan.table.packed:
        _pad(table, let(total.value), rows, frame)
    return total.value


def _pad(table: Table, start: Expr, end: Expr, frame: Frame) -> None:
    with when(frame.scalars["padded"] > 0), loop(end - start) as unused:
        table.clear(start + unused)


def _detections(plan: DetectionPlan, job: Job) -> Iterator[Kept]:
    """One image's, in the table's order."""
    source, image, limit, capacity, frame, schedule = job
    if isinstance(plan.suppression, Greedy):
        if plan.table.order == "score":
            yield from suppress(plan.suppression, job)
            return
        chosen = Candidates(frame, capacity)
        for kept in suppress(plan.suppression, job):
            chosen.append(kept.key, kept.number)
    elif isinstance(plan.suppression, Soft | Matrix):
        survivors = (soft_nms if isinstance(plan.suppression, Soft) else matrix_nms)(job)
        sort_by_number(survivors, job)  # which decides ties
        chosen = collect(order(survivors, limit, frame, schedule), capacity, frame)
    else:
        chosen = collect(ranked(job, limit), capacity, frame)
    if plan.table.order != "score":
        (sort_by_label if plan.table.order == "label_then_score" else sort_by_number)(chosen, job)
    for batch in decode(in_turn(chosen, SLACK, let(chosen.end.value), schedule), source, image, frame, schedule):
        with loop(batch.ranked.length) as index:
            yield batch.kept(index)
