"""Greedy NMS by the whole GPU, for jobs that keep many boxes.

It orders all candidates, and then makes two launches for each tile: one compares, and one block resolves the bitmask.
A mask covers only its tile, so memory stays linear, and a box that was dropped is never compared again.
"""

from tvm.script.ir_builder import tirx as T

from tvm_detops.kernels.control import loop, when
from tvm_detops.kernels.ir import Cell, Expr, choose, divide, let
from tvm_detops.kernels.real import Real
from tvm_detops.kernels.suppression import ClassLimits
from tvm_detops.schedules.cuda import greedy
from tvm_detops.schedules.cuda.context import Context, PerImage, PerImageSoA
from tvm_detops.schedules.cuda.order import first_not_under, sort_segment
from tvm_detops.schedules.cuda.threads import Block, blocks_for, launch, launch_wide
from tvm_detops.spec.plans.detection import Greedy

MOST_IMAGES = 16  # a block for each of more keeps the GPU busy anyway


def pays(ctx: Context) -> Expr:
    """From the shapes and settings alone. It keeps no per-class state, so no class may have limits of its own."""
    plan = ctx.plan.suppression
    if not isinstance(plan, Greedy) or "wide_from" not in ctx.knobs:
        return False
    is_large = (ctx.limit > ctx.knobs["wide_from"]) & (ctx.images <= MOST_IMAGES)
    return is_large & ClassLimits(ctx.frame).change_nothing(ctx.scores.capacity) if plan.per_class else is_large


def suppress(kept: PerImageSoA, ctx: Context) -> None:
    knobs, size = ctx.knobs, ctx.knobs["wide_tile"]
    most = choose(pays(ctx), T.min(ctx.scores.capacity, ctx.scalars["top_k"]), 0)
    ranked, words = ctx.candidate_lists(most), greedy.Tile.mask_words(size)
    masks = PerImage(ctx.frame, "uint32", choose(pays(ctx), ctx.images, 0) * words, lambda image: image * words)
    _order(ranked, ctx)

    def tile_of(block: Block, index: Expr) -> greedy.Tile:
        left = T.min(ctx.found_counts[block.image], most) - index * size
        length = choose(ctx.kept_counts[block.image] < ctx.limit, T.min(left, size), 0)
        return greedy.Tile(ranked.of(block.image), index * size, let(length), size, masks.of(block.image))

    with T.serial(blocks_for(most, size)) as index:
        with launch_wide(knobs, ctx.images, words // 2) as block:
            tile, kept_count = tile_of(block, index), let(ctx.kept_counts[block.image])
            with block.image_group.strided(words // 2) as item:
                word, own = divide(item, size)
                with when(own < tile.length):
                    greedy.compare(
                        tile, own, word, kept.of(block.image), kept_count, Real(ctx.scalars["iou_threshold"])
                    )
        with launch(ctx.images, 1, size) as block:
            tile, kept_count = tile_of(block, index), let(ctx.kept_counts[block.image])
            is_kept = greedy.resolve(tile, greedy.admits(tile, ctx, block), block)
            kept_count = greedy.keep(tile, is_kept, kept.of(block.image), kept_count, ctx, block)
            with block.once():
                ctx.kept_counts[block.image] = kept_count


def _order(ranked: PerImageSoA, ctx: Context) -> None:
    """Blocks sort segments of the list. A candidate's rank is then the sum of its places in all of them."""
    knobs, room, team = ctx.knobs, ctx.knobs["room"], ctx.knobs["team"]
    with launch(ctx.images, blocks_for(ctx.scores.capacity, room), knobs["image_threads"]) as block:
        sort_segment(ctx.found.of(block.image), ctx.found_counts[block.image], room, block)
    with launch_wide(knobs, ctx.images, ctx.scores.capacity * team) as block:
        found, count = ctx.found.of(block.image), let(ctx.found_counts[block.image])
        member, segments = block.lane & (team - 1), let(blocks_for(count, room))
        with block.image_group.warps.strided((count * team + 31) >> 5) as group:
            slot = let(T.truncdiv(group * 32 + block.lane, team))
            code, better = let(found[T.min(slot, count - 1)]), Cell(0)
            with loop(T.truncdiv(segments - member + (team - 1), team)) as turn:
                start = let((turn * team + member) * room)
                better.value += first_not_under(found, start, T.min(start + room, count), code) - start
            rank = block.across_lanes(lambda one, other: one + other, better.value, team)
            with when((slot < count) & (member < 1) & (rank < ctx.scalars["top_k"])):
                ranked.of(block.image).store(rank, code, ctx.decode(block.image, code))
