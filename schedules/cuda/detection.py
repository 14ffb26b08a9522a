"""Lowers a detection plan for a GPU, over the same sources, arithmetic and tables as a CPU.

One launch resets the counts, one selects, and one block for each image then orders, decodes, suppresses and emits.
Packed rows take a fourth launch, and `nms_wide.py` takes over where many boxes can be kept.
"""

from tvm.script.ir_builder import tirx as T

from tvm_detops.kernels.function import Frame
from tvm_detops.kernels.ir import Array, Cell, Expr, either, let, when
from tvm_detops.schedules.cuda import nms_wide
from tvm_detops.schedules.cuda.context import Job
from tvm_detops.schedules.cuda.decay import MatrixNms, soft_nms
from tvm_detops.schedules.cuda.emit import emit_own_rows, emit_packed
from tvm_detops.schedules.cuda.lists import Lineup, number_of, pack
from tvm_detops.schedules.cuda.nms_sweep import sweep
from tvm_detops.schedules.cuda.order import Ranker
from tvm_detops.schedules.cuda.ranks import narrow_scores
from tvm_detops.schedules.cuda.select import select
from tvm_detops.schedules.cuda.threads import Block, GpuSchedule, launch
from tvm_detops.spec.plans.detection import DetectionPlan, Greedy, Soft


def detect(plan: DetectionPlan, schedule: GpuSchedule, frame: Frame) -> Expr:
    if plan.precision == "float64":
        narrow_scores(plan, frame, schedule)
    job = Job(plan, schedule, frame)
    kept = job.lineups(job.limit)
    in_table_order = kept.codes if plan.table.order == "score" else job.lists("int64", job.limit)
    select(job)
    for is_wide in either(nms_wide.pays(job)):
        if is_wide:
            nms_wide.suppress(kept, job)
            continue
        with launch(schedule, job.images, 1, schedule.image_threads) as block:
            ranker, own, count = Ranker(block, schedule.room), kept.of(block.image), Cell(0)
            with when((job.found_counts[block.image] > 0) & (job.limit > 0)):
                count.value = _suppress(own, ranker, job, block)
                if plan.table.order != "score":
                    _arrange(own.codes, let(count.value), in_table_order.of(block.image), ranker, job, block)
            if plan.table.packed:
                with block.once():
                    job.kept_counts[block.image] = count.value
            else:
                emit_own_rows(in_table_order.of(block.image), let(count.value), job, block)
    if plan.table.packed:
        emit_packed(in_table_order, job)
    return 0


def _suppress(kept: Lineup, ranker: Ranker, job: Job, block: Block) -> Expr:
    """Leaves the image's detections in `kept.codes`, best first, and returns how many they are."""
    if isinstance(plan := job.plan.suppression, Greedy):
        return sweep(plan, kept, ranker, job, block)
    survivors = job.lists("int64", job.scores.capacity).of(block.image)
    is_soft = isinstance(plan, Soft)
    count = soft_nms(survivors, ranker, job, block) if is_soft else MatrixNms(survivors, job, block).run(ranker)
    for given, length in ranker.rounds(survivors.__getitem__, count, job.limit):
        with block.share(length) as index:
            kept.codes[given + index] = ranker.sorted[index]
    return let(T.min(count, job.limit))


def _arrange(by_score: Array, count: Expr, arranged: Array, ranker: Ranker, job: Job, block: Block) -> None:
    def code_at(place: Expr) -> Expr:
        number = number_of(by_score[place])
        return pack(job.scores.split(number)[1] if job.plan.table.order == "label_then_score" else number, place)

    for given, length in ranker.rounds(code_at, count, count):
        with block.share(length) as index:
            arranged[given + index] = by_score[number_of(ranker.sorted[index])]
