"""What each class has used up so far, kept a tile at a time. Each thread speaks for its own candidate of the tile."""

from tvm.script.ir_builder import tirx as T

from tvm_detops.kernels.class_limits import ClassLimits
from tvm_detops.kernels.ir import Cell, Expr, cast, choose, let, loop, when
from tvm_detops.kernels.real import Real
from tvm_detops.schedules.cuda.context import Context
from tvm_detops.schedules.cuda.lists import CandidateSoA, key_of
from tvm_detops.schedules.cuda.nms_tiles import Tile
from tvm_detops.schedules.cuda.threads import WARP, Block
from tvm_detops.schedules.isa import cuda


class ClassCounter:
    """Counts some candidates of each class. A barrier must follow its making."""

    def __init__(self, ctx: Context, block: Block) -> None:
        self._block, self._counts = block, ctx.per_class("int32").of(block.image)
        self._flags = block.shared("uint32", ctx.knobs["tile"] // WARP)
        with block.strided(ctx.scores.classes) as label:
            self._counts[label] = 0

    def before(self, candidates: CandidateSoA, counts: Expr) -> Expr:
        """If this thread's candidate `counts`, how many of its class did before it, in this tile and earlier ones."""
        block, total = self._block, Cell(0)
        block.publish(self._flags, counts)
        block.barrier()
        with when(counts):
            total.value = self._counts[label := candidates.group(block.thread)]
            with loop(block.thread) as other:
                is_counted = cast((self._flags[other >> 5] >> cast(other & 31, "uint32")) & 1, "int32")
                total.value += choose(T.EQ(candidates.group(other), label), is_counted, 0)
        block.barrier()
        return let(total.value)

    def add(self, candidates: CandidateSoA, counts: Expr) -> None:
        with when(counts):
            cuda.increment(self._counts, candidates.group(self._block.thread))


class PerClassState:
    def __init__(self, threshold: Real, ctx: Context, block: Block) -> None:
        self._limits, self._block = ClassLimits(ctx.frame), block
        self._seen, self._kept = ClassCounter(ctx, block), ClassCounter(ctx, block)
        self._thresholds = ctx.per_class(ctx.frame.precision).of(block.image)
        with block.strided(ctx.scores.classes) as label:
            self._thresholds[label] = threshold.expr
        block.barrier()

    def threshold(self, label: Expr) -> Real:
        return Real(self._thresholds[label])

    def has_place(self, tile: Tile) -> Expr:
        return self._limits.admits(self._seen.before(tile.candidates, self._block.thread < tile.length))

    def accept(self, tile: Tile, is_unsuppressed: Expr) -> tuple[Expr, Expr]:
        """Whether this thread's candidate is kept, and how much of the tile is final.

        A kept box that lowers its class's threshold ends the tile, since those after it were compared with the old one.
        """
        block, own, limits = self._block, self._block.thread, self._limits
        rank, is_kept, end = self._kept.before(tile.candidates, is_unsuppressed), Cell(0), Cell(tile.length)
        with when(is_unsuppressed), when(limits.may_keep(rank, key_of(tile.candidates.codes[own]))):
            is_kept.value = 1
            end.value = choose(limits.falls(self.threshold(tile.candidates.group(own))), own + 1, end.value)
        length = block.reduce(T.min, end.value)
        is_final = let(cast((is_kept.value > 0) & (own < length), "int32")) > 0
        self._seen.add(tile.candidates, own < length)
        self._kept.add(tile.candidates, is_final)
        with when(is_final & (own + 1 >= length)):
            label = tile.candidates.group(own)
            self._thresholds[label] = limits.after_keeping(self.threshold(label)).expr
        return is_final, length
