"""Lowers a detection plan for a GPU, over the same sources, arithmetic and tables as a CPU.

One launch resets the counts, one selects, and one block for each image then orders, decodes, suppresses and emits.
Packed rows take a fourth launch, and `nms_wide.py` takes over where many boxes can be kept.
"""

from tvm.script.ir_builder import tirx as T

from tvm_detops.kernels.function import Frame
from tvm_detops.kernels.ir import Array, Cell, Expr, either, let, when
from tvm_detops.schedules.cuda import nms_block, nms_wide
from tvm_detops.schedules.cuda.context import Context
from tvm_detops.schedules.cuda.decay import MatrixNms, soft_nms
from tvm_detops.schedules.cuda.emit import emit_own_rows, emit_packed
from tvm_detops.schedules.cuda.lists import CandidateSoA, number_of, pack
from tvm_detops.schedules.cuda.order import BlockSorter
from tvm_detops.schedules.cuda.ranks import narrow_scores
from tvm_detops.schedules.cuda.select import select
from tvm_detops.schedules.cuda.threads import Block, launch
from tvm_detops.schedules.spaces import Knobs
from tvm_detops.spec.plans.detection import DetectionPlan, Greedy, Matrix, Soft


def detect(plan: DetectionPlan, knobs: Knobs, frame: Frame) -> None:
    if plan.table.counts_labels:
        raise NotImplementedError("CUDA cannot count the detections of each label")
    if plan.precision == "float64":
        narrow_scores(plan, frame, knobs)
    ctx = Context(plan, knobs, frame)
    kept = ctx.candidate_lists(ctx.limit)
    in_table_order = kept.codes if plan.table.order == "score" else ctx.lists("int64", ctx.limit)
    select(ctx)
    for is_wide in either(nms_wide.pays(ctx)):
        if is_wide:
            nms_wide.suppress(kept, ctx)
            continue
        with launch(ctx.images, 1, knobs["image_threads"]) as block:
            sorter, own, count = BlockSorter(block, knobs["room"]), kept.of(block.image), Cell(0)
            with when((ctx.found_counts[block.image] > 0) & (ctx.limit > 0)):
                count.value = _suppress(own, sorter, ctx, block)
                if plan.table.order != "score":
                    _arrange(own.codes, let(count.value), in_table_order.of(block.image), sorter, ctx, block)
            if plan.table.packed:
                with block.once():
                    ctx.kept_counts[block.image] = count.value
            else:
                emit_own_rows(in_table_order.of(block.image), let(count.value), ctx, block)
    if plan.table.packed:
        emit_packed(in_table_order, ctx)


def _suppress(kept: CandidateSoA, sorter: BlockSorter, ctx: Context, block: Block) -> Expr:
    """Leaves the image's detections in `kept.codes`, best first, and returns how many they are."""
    plan = ctx.plan.suppression
    if isinstance(plan, Greedy):
        return nms_block.suppress(plan, kept, sorter, ctx, block)
    rescored = ctx.lists("int64", ctx.scores.capacity).of(block.image)
    match plan:
        case Soft():
            count = soft_nms(rescored, sorter, ctx, block)
        case Matrix():
            count = MatrixNms(rescored, ctx, block).run(sorter)
        case _:
            raise NotImplementedError(f"CUDA has no strategy for {type(plan).__name__}")
    for given, length in sorter.rounds(rescored.__getitem__, count, ctx.limit):
        with block.strided(length) as index:
            kept.codes[given + index] = sorter.sorted[index]
    return let(T.min(count, ctx.limit))


def _arrange(by_score: Array, count: Expr, arranged: Array, sorter: BlockSorter, ctx: Context, block: Block) -> None:
    is_by_number = {"label_then_score": False, "label_then_anchor": True}[ctx.plan.table.order]

    def code_at(place: Expr) -> Expr:
        number = number_of(by_score[place])
        return pack(number if is_by_number else ctx.scores.split(number)[1], place)

    for given, length in sorter.rounds(code_at, count, count):
        with block.strided(length) as index:
            arranged[given + index] = by_score[number_of(sorter.sorted[index])]
