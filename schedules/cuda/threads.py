"""How the GPU stages spread work over threads.

Every thread of a block must reach each barrier, and every thread of a warp each ballot and exchange.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import NamedTuple

from tvm.script.ir_builder import tirx as T

from tvm_detops.kernels.control import loop, when
from tvm_detops.kernels.ir import Array, Cell, Expr, cast, choose, divide, element_type, let
from tvm_detops.schedules.isa import cuda
from tvm_detops.schedules.spaces import Knobs

WARP = 32


class ThreadGroup(NamedTuple):
    """`size` threads, or groups of threads, that share some work. This one is number `rank`."""

    rank: Expr
    size: Expr

    @contextmanager
    def strided(self, count: Expr) -> Iterator[Expr]:
        """This member's part of [0, count). Neighbours take neighbouring positions."""
        with loop(T.truncdiv(count - self.rank + (self.size - 1), self.size)) as turn:
            yield let(turn * self.size + self.rank)

    @property
    def warps(self) -> "ThreadGroup":
        return ThreadGroup(self.rank >> 5, self.size >> 5)


class Block:
    """A block of threads, as one of them sees it. `image_group` is all the threads that work on its image."""

    def __init__(self, image: Expr, part: Expr, parts: Expr, threads: ThreadGroup) -> None:
        self.image, self.part, self.threads = image, part, threads
        self.image_group = ThreadGroup(let(part * threads.size + threads.rank), parts * threads.size)
        self.thread, self.lane, self.warp = threads.rank, threads.rank & (WARP - 1), threads.rank >> 5
        self.strided, self.barrier = threads.strided, cuda.barrier

    def shared(self, dtype: str, count: int) -> Array:
        """Dirty memory that all the block's threads see."""
        return Array.local(dtype, count, "shared")

    def once(self) -> AbstractContextManager[None]:
        """For one of the image's threads."""
        return when(self.image_group.rank < 1)

    def across_lanes(self, combine: Callable[[Expr, Expr], Expr], value: Expr, lanes: int = WARP) -> Expr:
        """Each group of this many neighbouring threads combines its values, and all of them get the result."""
        value = let(value)
        for power in range(lanes.bit_length() - 1):
            value = let(combine(value, cuda.exchange(value, 1 << power)))
        return value

    def reduce(self, combine: Callable[[Expr, Expr], Expr], value: Expr) -> Expr:
        """The same, over the block. It is also a barrier."""
        value, warps = self.across_lanes(combine, value), self.threads.size // WARP
        of_warps = self.shared(element_type(value), warps)
        with when(self.lane < 1):
            of_warps[self.warp] = value
        self.barrier()
        value = self.across_lanes(combine, of_warps[self.lane & (warps - 1)], warps)
        self.barrier()
        return value

    def publish(self, flags: Array, condition: Expr) -> None:
        """Writes a bit for each of the first threads, as many as `flags` has bits. A barrier must follow."""
        bits = cuda.ballot(condition)
        with when((self.lane < 1) & (self.warp < flags.shape[0])):
            flags[self.warp] = bits

    def count_flags(self, flags: Array, end: Expr) -> Expr:
        """Among the first `end`."""
        count = Cell(0)
        with loop((end + (WARP - 1)) >> 5) as word:
            excess = cast(choose(end < (word + 1) * WARP, (word + 1) * WARP - end, 0), "uint32")
            count.value += cuda.count_bits(flags[word] << excess)
        return let(count.value)


def blocks_for(work: Expr, threads: int) -> Expr:
    return T.truncdiv(work - 1, threads) + 1


@contextmanager
def launch(images: Expr, blocks_each: Expr, threads: int) -> Iterator[Block]:
    """What the launch takes from outside must not have gone through `let`, which on the host gives a host variable."""
    with (
        T.thread_binding(images * blocks_each, thread="blockIdx.x") as block,
        T.thread_binding(threads, thread="threadIdx.x") as thread,
    ):
        yield Block(*divide(block, blocks_each), blocks_each, ThreadGroup(thread, threads))


def launch_wide(knobs: Knobs, images: Expr, work: Expr) -> AbstractContextManager[Block]:
    """With a thread for each of an image's `work` items, as far as the knobs allow."""
    threads, most_blocks = knobs["threads"], knobs["most_blocks"]
    blocks = T.min(blocks_for(work, threads), T.truncdiv(most_blocks, T.max(images, 1)))
    return launch(images, T.max(blocks, 1), threads)


@contextmanager
def launch_each(knobs: Knobs, count: Expr) -> Iterator[Expr]:
    """A loop over [0, count) that the whole GPU shares."""
    with launch_wide(knobs, 1, count) as block, block.image_group.strided(count) as index:
        yield index
