"""Greedy NMS by the whole GPU, for jobs that keep many boxes.

It orders all candidates, and then makes two launches for each tile: one compares, and one block settles the bitmask.
A mask covers only its tile, so memory stays linear, and a box that was dropped is never compared again.
"""

from tvm.script.ir_builder import tirx as T

from tvm_detops.kernels.ir import Cell, Expr, choose, divide, let, loop, when
from tvm_detops.schedules.cuda import nms_tiles
from tvm_detops.schedules.cuda.context import Job
from tvm_detops.schedules.cuda.lists import Lineups, PerImage
from tvm_detops.schedules.cuda.order import first_not_under, sort_stretch
from tvm_detops.schedules.cuda.threads import Block, blocks_for, launch, launch_wide
from tvm_detops.spec.plans.detection import Greedy

MOST_IMAGES = 16  # a block for each of more keeps the GPU busy anyway


def pays(job: Job) -> Expr:
    """From the shapes and settings alone. It keeps no ledger, so no class may have limits of its own."""
    plan, scalars = job.plan.suppression, job.scalars
    if not (isinstance(plan, Greedy) and job.plan.may_go_wide):
        return False
    is_large = (job.limit > job.schedule.wide_from) & (job.images <= MOST_IMAGES)
    if not plan.per_class:
        return is_large
    has_no_limits = T.min(scalars["class_top_k"], scalars["class_limit"]) >= job.scores.capacity
    # TVM cannot print an infinity in host code.
    return is_large & has_no_limits & (scalars["eta"] >= 1.0) & (scalars["later_score"] < -3.4e38)


def suppress(kept: Lineups, job: Job) -> None:
    schedule, size = job.schedule, job.schedule.wide_tile
    most = choose(pays(job), T.min(job.scores.capacity, job.scalars["top_k"]), 0)
    ranked, words = job.lineups(most), nms_tiles.Tile.verdict_count(size)
    verdicts = PerImage(job.frame, "uint32", choose(pays(job), job.images, 0) * words, lambda image: image * words)
    _order(ranked, job)

    def tile_of(block: Block, index: Expr) -> nms_tiles.Tile:
        left = T.min(job.found_counts[block.image], most) - index * size
        length = choose(job.kept_counts[block.image] < job.limit, T.min(left, size), 0)
        return nms_tiles.Tile(ranked.of(block.image), index * size, let(length), size, verdicts.of(block.image))

    with T.serial(blocks_for(most, size)) as index:
        with launch_wide(schedule, job.images, words // 2) as block:
            tile, kept_count = tile_of(block, index), let(job.kept_counts[block.image])
            with block.crew.share(words // 2) as item:
                word, own = divide(item, size)
                with when(own < tile.length):
                    nms_tiles.compare(tile, own, word, kept.of(block.image), kept_count, nms_tiles.rule_of(job))
        with launch(schedule, job.images, 1, size) as block:
            tile, kept_count = tile_of(block, index), let(job.kept_counts[block.image])
            is_kept = nms_tiles.settle(tile, nms_tiles.admits(tile, job, block), block)
            kept_count = nms_tiles.keep(tile, is_kept, kept.of(block.image), kept_count, job, block)
            with block.once():
                job.kept_counts[block.image] = kept_count


def _order(ranked: Lineups, job: Job) -> None:
    """Blocks sort stretches of the list. A candidate's rank is then the sum of its places in all of them."""
    schedule, room = job.schedule, job.schedule.room
    with launch(schedule, job.images, blocks_for(job.scores.capacity, room), schedule.image_threads) as block:
        sort_stretch(job.found.of(block.image), job.found_counts[block.image], room, block)
    with launch_wide(schedule, job.images, job.scores.capacity * schedule.team) as block:
        found, count = job.found.of(block.image), let(job.found_counts[block.image])
        member, stretches = block.lane & (schedule.team - 1), let(blocks_for(count, room))
        with block.crew.warps.share((count * schedule.team + 31) >> 5) as group:
            slot = let(T.truncdiv(group * 32 + block.lane, schedule.team))
            code, better = let(found[T.min(slot, count - 1)]), Cell(0)
            with loop(T.truncdiv(stretches - member + (schedule.team - 1), schedule.team)) as turn:
                start = let((turn * schedule.team + member) * room)
                better.value += first_not_under(found, start, T.min(start + room, count), code) - start
            rank = block.across_lanes(lambda one, other: one + other, better.value, schedule.team)
            with when((slot < count) & (member < 1) & (rank < job.scalars["top_k"])):
                ranked.of(block.image).store(rank, code, job.decode(block.image, code))
