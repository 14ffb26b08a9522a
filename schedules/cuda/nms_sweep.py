"""Greedy NMS by one block for each image. It stops at the limit, so it suits jobs that keep few boxes."""

from tvm.script.ir_builder import tirx as T

from tvm_detops.kernels.ir import Cell, Expr, divide, let, repeat_while, when
from tvm_detops.schedules.cuda import nms_tiles
from tvm_detops.schedules.cuda.class_state import Ledger
from tvm_detops.schedules.cuda.context import Job
from tvm_detops.schedules.cuda.lists import Lineup
from tvm_detops.schedules.cuda.order import Ranker
from tvm_detops.schedules.cuda.threads import Block
from tvm_detops.spec.plans.detection import Greedy


def sweep(plan: Greedy, kept: Lineup, ranker: Ranker, job: Job, block: Block) -> Expr:
    """Fills `kept`, best first, and returns its length."""
    size, rule, kept_count = job.schedule.tile, nms_tiles.rule_of(job), Cell(0)
    lineup = job.shared_lineup(block, size)
    verdicts = block.shared("uint32", nms_tiles.Tile.verdict_count(size))
    ledger = Ledger(rule, job, block) if plan.per_class else None
    found, count, has_room = job.found.of(block.image), let(job.found_counts[block.image]), kept_count.value < job.limit
    for _, length in ranker.rounds(found.__getitem__, count, job.scalars["top_k"], has_room):
        done = Cell(0)
        with repeat_while((done.value < length) & has_room):
            tile = nms_tiles.Tile(lineup, 0, let(T.min(length - done.value, size)), size, verdicts)
            with when(block.thread < tile.length):
                code = job.plain_code(ranker.sorted[done.value + block.thread])
                lineup.store(block.thread, code, job.decode(block.image, code))
            block.barrier()
            with block.share(tile.words * size) as item:
                word, own = divide(item, size)
                with when(own < tile.length):
                    own_rule = ledger.rule(lineup.group(own)) if ledger else rule
                    nms_tiles.compare(tile, own, word, kept, let(kept_count.value), own_rule)
            block.barrier()
            is_admitted = nms_tiles.admits(tile, job, block)
            survives = nms_tiles.settle(tile, is_admitted & ledger.has_place(tile) if ledger else is_admitted, block)
            is_kept, used = ledger.accept(tile, survives) if ledger else (survives, tile.length)
            kept_count.value = nms_tiles.keep(tile, is_kept, kept, let(kept_count.value), job, block)
            done.value += used
    return let(kept_count.value)
