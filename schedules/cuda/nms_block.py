"""Greedy NMS by one block for each image. It stops at the limit, so it suits jobs that keep few boxes."""

from tvm.script.ir_builder import tirx as T

from tvm_detops.kernels.ir import Cell, Expr, divide, let, repeat_while, when
from tvm_detops.kernels.real import Real
from tvm_detops.schedules.cuda import nms_tiles
from tvm_detops.schedules.cuda.class_state import PerClassState
from tvm_detops.schedules.cuda.context import Context
from tvm_detops.schedules.cuda.lists import CandidateSoA
from tvm_detops.schedules.cuda.order import BlockSorter
from tvm_detops.schedules.cuda.threads import Block
from tvm_detops.spec.plans.detection import Greedy


def suppress(plan: Greedy, kept: CandidateSoA, sorter: BlockSorter, ctx: Context, block: Block) -> Expr:
    """Fills `kept`, best first, and returns its length."""
    size, threshold, kept_count = ctx.knobs["tile"], Real(ctx.scalars["iou_threshold"]), Cell(0)
    candidates = ctx.shared_candidates(block, size)
    masks = block.shared("uint32", nms_tiles.Tile.mask_words(size))
    classes = PerClassState(threshold, ctx, block) if plan.per_class else None
    found, count, has_room = ctx.found.of(block.image), let(ctx.found_counts[block.image]), kept_count.value < ctx.limit
    for _, length in sorter.rounds(found.__getitem__, count, ctx.scalars["top_k"], has_room):
        done = Cell(0)
        with repeat_while((done.value < length) & has_room):
            tile = nms_tiles.Tile(candidates, 0, let(T.min(length - done.value, size)), size, masks)
            with when(block.thread < tile.length):
                code = ctx.plain_code(sorter.sorted[done.value + block.thread])
                candidates.store(block.thread, code, ctx.decode(block.image, code))
            block.barrier()
            with block.strided(tile.words * size) as item:
                word, own = divide(item, size)
                with when(own < tile.length):
                    own_threshold = classes.threshold(candidates.group(own)) if classes else threshold
                    nms_tiles.compare(tile, own, word, kept, let(kept_count.value), own_threshold)
            block.barrier()
            is_admitted = nms_tiles.admits(tile, ctx, block)
            is_unsuppressed = nms_tiles.resolve(
                tile, is_admitted & classes.has_place(tile) if classes else is_admitted, block
            )
            is_kept, used = classes.accept(tile, is_unsuppressed) if classes else (is_unsuppressed, tile.length)
            kept_count.value = nms_tiles.keep(tile, is_kept, kept, let(kept_count.value), ctx, block)
            done.value += used
    return let(kept_count.value)
