"""order on a GPU, by one block: a histogram finds the next best codes that fit in shared memory, which sorts them."""

from collections.abc import Callable, Iterator

from tvm.script.ir_builder import tirx as T

from tvm_detops.kernels.candidates import Ranks, key_score, score_key
from tvm_detops.kernels.control import loop, repeat_while, when
from tvm_detops.kernels.function import Frame
from tvm_detops.kernels.ir import Array, Cell, Expr, cast, choose, let
from tvm_detops.kernels.ranks import unranked
from tvm_detops.kernels.real import Real
from tvm_detops.schedules.cuda.context import FIRST_CODE, LAST_CODE, key_of, number_of, pack
from tvm_detops.schedules.cuda.threads import Block, blocks_for, launch, launch_each, launch_wide
from tvm_detops.schedules.isa import cuda
from tvm_detops.schedules.spaces import Knobs

BIN_BITS = 8
CodeAt = Callable[[Expr], Expr]


class BlockSorter:
    def __init__(self, block: Block, room: int) -> None:
        self._block, self._room = block, room
        self.sorted = block.shared("int64", room)
        self._bins, self._length = block.shared("int32", 1 << BIN_BITS), block.shared("int32", 1)

    def rounds(self, code_at: CodeAt, count: Expr, top_k: Expr, goes_on: Expr = True) -> Iterator[tuple[Expr, Expr]]:
        """The `top_k` lowest codes, a round at a time in `sorted`. Yields how many came before, and how many there are.

        `goes_on` is evaluated before each round, and must be the same in all threads.
        """
        given, last, wanted = Cell(0), Cell(FIRST_CODE), let(T.min(count, top_k))
        with repeat_while((given.value < wanted) & goes_on):
            cutoff = Cell(LAST_CODE)
            with when(count - given.value > self._room):
                cutoff.value = self.find_cutoff(code_at, count, let(last.value), self._room // 2, self._room)
            self.sort(length := self._gather(code_at, count, let(last.value), let(cutoff.value)))
            yield let(given.value), let(T.min(length, wanted - given.value))
            given.value, last.value = given.value + length, cutoff.value
            self._block.barrier()

    def find_cutoff(self, code_at: CodeAt, count: Expr, last: Expr, fewest: Expr, most: Expr) -> Expr:
        """A code that `fewest` to `most` of those over `last` do not exceed. More than `most` must be over `last`."""
        block, cutoff, ceiling, taken = self._block, Cell(last), Cell(LAST_CODE), Cell(0)
        with repeat_while(taken.value < fewest):
            low, high = Cell(LAST_CODE), Cell(FIRST_CODE)
            for code in self._between(code_at, count, cutoff.value, ceiling.value):
                low.value, high.value = T.min(low.value, code), T.max(high.value, code)
            with block.strided(1 << BIN_BITS) as place:
                self._bins[place] = 0
            lowest = let(cast(block.reduce(T.min, low.value), "uint64"))
            span = let(cast(block.reduce(T.max, high.value), "uint64") - lowest)
            shift = let(cast(T.max(cuda.bit_length(span) - BIN_BITS, 0), "uint64"))
            for code in self._between(code_at, count, cutoff.value, ceiling.value):
                cuda.increment(self._bins, cast((cast(code, "uint64") - lowest) >> shift, "int32"))
            block.barrier()
            fitting = self._fitting_bins(let(most - taken.value))
            start, one = let(cast(number_of(fitting), "uint64") << shift), T.uint64(1)
            taken.value, cutoff.value = taken.value + key_of(fitting), cast(lowest + start - one, "int64")
            ceiling.value = cast(lowest + start + T.min((one << shift) - one, span - start), "int64")
        return let(cutoff.value)

    def _fitting_bins(self, most: Expr) -> Expr:
        """The first bins that hold at most so many codes: how many they hold, packed above how many they are."""
        best = Cell(T.int64(0))
        with self._block.strided(1 << BIN_BITS) as place:
            total = Cell(0)
            with loop(place + 1) as earlier:
                total.value += self._bins[earlier]
            with when(total.value <= most):
                best.value = pack(total.value, place + 1)
        return self._block.reduce(T.max, best.value)

    def _between(self, code_at: CodeAt, count: Expr, last: Expr, cutoff: Expr) -> Iterator[Expr]:
        with self._block.strided(count) as slot, when(((code := let(code_at(slot))) > last) & (code <= cutoff)):
            yield code

    def _gather(self, code_at: CodeAt, count: Expr, last: Expr, cutoff: Expr) -> Expr:
        with when(self._block.thread < 1):
            self._length[0] = 0
        self._block.barrier()
        for code in self._between(code_at, count, last, cutoff):
            self.sorted[cuda.increment(self._length, 0)] = code
        self._block.barrier()
        return let(self._length[0])

    def sort(self, length: Expr) -> None:
        """A bitonic network over the first codes of `sorted`, of which there is at least one."""
        block, codes = self._block, self.sorted
        stages = cuda.bit_length(length - 1)
        size = let(T.int32(1) << stages)
        with block.strided(size - length) as unused:
            codes[length + unused] = LAST_CODE
        block.barrier()
        with loop(stages) as stage, loop(stage + 1) as step:
            gap = let(T.int32(1) << (stage - step))
            with block.strided(size >> 1) as pair:
                near = let(pair * 2 - (pair & (gap - 1)))
                first, second, falls = let(codes[near]), let(codes[near + gap]), let((near >> (stage + 1)) & 1)
                with when(T.NE(cast(first > second, "int32"), falls)):
                    codes[near], codes[near + gap] = second, first
            block.barrier()


def sort_segment(codes: Array, count: Expr, room: int, block: Block) -> None:
    """This block's `room` codes of a list, in place."""
    start, sorter = block.part * room, BlockSorter(block, room)
    with when((length := let(T.min(count - start, room))) > 0):
        with block.strided(length) as slot:
            sorter.sorted[slot] = codes[start + slot]
        sorter.sort(length)
        with block.strided(length) as slot:
            codes[start + slot] = sorter.sorted[slot]


def first_not_under(codes: Array, start: Expr, end: Expr, code: Expr) -> Expr:
    low, high = Cell(start), Cell(end)
    with repeat_while(low.value < high.value):
        middle = let((low.value + high.value) >> 1)
        is_under = let(choose(codes[middle] < code, 1, 0)) > 0
        low.value, high.value = choose(is_under, middle + 1, low.value), choose(is_under, high.value, middle)
    return let(low.value)


def rank_scores(ranks: Ranks, frame: Frame, knobs: Knobs) -> None:
    """Of float64. Blocks sort segments of their keys, and a rank is the sum of the places in those."""
    (pictures, each), room = ranks.given.shape, knobs["room"]
    keys, counts = frame.scratch("int64", pictures, each), frame.scratch("int32", pictures)
    with launch_each(knobs, pictures) as picture:
        counts[picture] = 0
    with launch_wide(knobs, pictures, each) as block, block.image_group.strided(each) as number:
        score = Real(ranks.given[block.image, number])
        with when(ranks.passes(score)):
            keys[block.image, cuda.increment(counts, block.image)] = score_key(score)
    with launch(pictures, blocks_for(each, room), knobs["image_threads"]) as block:
        sort_segment(keys.after(block.image * each), counts[block.image], room, block)
    with launch_wide(knobs, pictures, each) as block, block.image_group.strided(each) as number:
        score, first, count = Real(ranks.given[block.image, number]), let(block.image * each), let(counts[block.image])
        ranks.proxies[block.image, number] = unranked(score)
        with when(ranks.passes(score)):
            key, better = score_key(score), Cell(0)
            with loop(blocks_for(count, room)) as segment:
                start = let(first + segment * room)
                better.value += first_not_under(keys, start, T.min(start + room, first + count), key) - start
            ranks.proxies[block.image, number] = key_score(ranks.key_for(score, block.image, better.value)).expr
