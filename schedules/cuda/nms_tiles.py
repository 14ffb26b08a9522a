"""Greedy suppression of a tile of ranked candidates: all pairs are compared at once, and a bitmask is then resolved."""

import math
from typing import NamedTuple

from tvm.script.ir_builder import tirx as T

from tvm_detops.kernels.ir import Array, Cell, Expr, break_if, cast, choose, let, loop, repeat_while, when
from tvm_detops.kernels.overlaps import GroupedBox
from tvm_detops.kernels.real import Real
from tvm_detops.schedules.cuda.context import Context
from tvm_detops.schedules.cuda.lists import CandidateSoA
from tvm_detops.schedules.cuda.threads import WARP, Block, ThreadGroup
from tvm_detops.schedules.isa import cuda


class Tile(NamedTuple):
    """`length` of the `candidates`, from `start` on, of the `size` that there is room for."""

    candidates: CandidateSoA
    start: Expr
    length: Expr
    size: int
    # [2, words, size]: the better ones of the tile that would suppress each, and whether a part of the kept ones does.
    masks: Array

    @property
    def words(self) -> int:
        return self.size // WARP

    @staticmethod
    def mask_words(size: int) -> int:
        return 2 * size * (size // WARP)


def _suppresses(better: CandidateSoA, at: Expr, candidate: GroupedBox, threshold: Real) -> Expr:
    """Most pairs are in different groups or apart, and are spared the division."""
    is_hit = Cell(0)
    with when(True if candidate.group is None else T.EQ(better.group(at), candidate.group)):
        box = better.box(at)
        with when(better.overlap.may_overlap(box, candidate.box) | (threshold < 0.0)):
            is_hit.value = better.overlap.exceeds(box, candidate.box, threshold) & (threshold < math.inf)
    return is_hit.value > 0


def compare(tile: Tile, own: Expr, word: Expr, kept: CandidateSoA, kept_count: Expr, threshold: Real) -> None:
    """One thread's part: a candidate against one word of the tile, and against its share of the kept boxes."""
    candidate, bits, is_hit = tile.candidates.load(tile.start + own), Cell(T.uint32(0)), Cell(T.uint32(0))
    first = tile.start + word * WARP
    with (
        loop(T.min(own - word * WARP, WARP)) as bit,
        when(_suppresses(tile.candidates, first + bit, candidate, threshold)),
    ):
        bits.value |= T.uint32(1) << cast(bit, "uint32")
    with (
        ThreadGroup(word, tile.words).strided(kept_count) as place,
        when(_suppresses(kept, place, candidate, threshold)),
    ):
        is_hit.value = 1
        break_if(True)
    tile.masks[word * tile.size + own] = bits.value
    tile.masks[(tile.words + word) * tile.size + own] = is_hit.value


def resolve(tile: Tile, is_admitted: Expr, block: Block) -> Expr:
    """Whether this thread's candidate is kept. It is, once every better one that would suppress it is known not to be.

    Each turn decides at least the best open candidate, and most scenes need only a few turns.
    """
    own, kept, undecided = block.thread, block.shared("uint32", tile.words), block.shared("uint32", tile.words)
    is_kept, is_open = Cell(0), Cell(0)
    with when(is_admitted):
        hits = Cell(T.uint32(0))
        with loop(tile.words) as word:
            hits.value |= tile.masks[(tile.words + word) * tile.size + own]
        is_open.value = hits.value < 1
    with repeat_while(T.bool(True)):
        block.publish(kept, is_kept.value > 0)
        block.publish(undecided, is_open.value > 0)
        break_if(T.Not(cuda.any_thread(is_open.value > 0)))
        with when(is_open.value > 0):
            suppressed, waits = Cell(T.uint32(0)), Cell(T.uint32(0))
            with loop(block.warp + 1) as word:
                better = let(tile.masks[word * tile.size + own])
                suppressed.value, waits.value = (
                    suppressed.value | (better & kept[word]),
                    waits.value | (better & undecided[word]),
                )
            is_kept.value = (suppressed.value | waits.value) < 1
            is_open.value = (suppressed.value < 1) & (waits.value > 0)
        block.barrier()
    return let(is_kept.value) > 0


def keep(tile: Tile, is_kept: Expr, kept: CandidateSoA, kept_count: Expr, ctx: Context, block: Block) -> Expr:
    """Appends the kept candidates, up to the limit, and returns the new count. It ends with a barrier."""
    flags = block.shared("uint32", tile.words)
    block.publish(flags, is_kept)
    block.barrier()
    with when(is_kept), when((place := let(kept_count + block.count_flags(flags, block.thread))) < ctx.limit):
        at = tile.start + block.thread
        kept.store(place, tile.candidates.codes[at], tile.candidates.load(at))
    count = let(T.min(kept_count + block.count_flags(flags, tile.size), ctx.limit))
    block.barrier()
    return count


def admits(tile: Tile, ctx: Context, block: Block) -> Expr:
    """Whether this thread has a candidate, which the source lets through."""
    is_admitted = Cell(0)
    with when(block.thread < tile.length):
        is_admitted.value = choose(ctx.boxes.admits(block.image, tile.candidates.box(tile.start + block.thread)), 1, 0)
    return let(is_admitted.value) > 0
