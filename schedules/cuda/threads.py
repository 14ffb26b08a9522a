"""What the GPU stages ask of a schedule, and how they spread work over threads.

Every thread of a block must reach each barrier, and every thread of a warp each ballot and exchange.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple, Protocol

from tvm.script.ir_builder import tirx as T

from tvm_detops.kernels.ir import Array, Cell, Expr, cast, choose, divide, element_type, let, loop, when

WARP = 32


class Primitives(Protocol):
    def add(self, counters: Array, index: Expr) -> Expr:
        """Adds 1 atomically, and returns the value before."""

    def barrier(self) -> None: ...

    def any_thread(self, condition: Expr) -> Expr:
        """A barrier that also tells every thread of the block whether any met the condition."""

    def ballot(self, condition: Expr) -> Expr:
        """A uint32 with a bit for each thread of the warp."""

    def exchange(self, value: Expr, distance: int) -> Expr:
        """The value of the thread whose place in the warp differs in the bit `distance`."""

    def count_bits(self, bits: Expr) -> Expr: ...

    def bit_length(self, value: Expr) -> Expr: ...


class GpuSchedule(NamedTuple):
    primitives: Primitives
    knobs: dict[str, int]  # as `knobs.py` declares them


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

    def __init__(self, primitives: Primitives, image: Expr, part: Expr, parts: Expr, threads: ThreadGroup) -> None:
        self.primitives, self.image, self.part, self.threads = primitives, image, part, threads
        self.image_group = ThreadGroup(let(part * threads.size + threads.rank), parts * threads.size)
        self.thread, self.lane, self.warp = threads.rank, threads.rank & (WARP - 1), threads.rank >> 5
        self.strided, self.barrier = threads.strided, primitives.barrier

    def shared(self, dtype: str, count: int) -> Array:
        """Dirty memory that all the block's threads see."""
        return Array.local(dtype, count, "shared")

    @contextmanager
    def once(self) -> Iterator[None]:
        """For one of the image's threads."""
        with when(self.image_group.rank < 1):
            yield

    def across_lanes(self, combine: Callable[[Expr, Expr], Expr], value: Expr, lanes: int = WARP) -> Expr:
        """Each group of this many neighbouring threads combines its values, and all of them get the result."""
        value = let(value)
        for power in range(lanes.bit_length() - 1):
            value = let(combine(value, self.primitives.exchange(value, 1 << power)))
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
        bits = self.primitives.ballot(condition)
        with when((self.lane < 1) & (self.warp < flags.shape[0])):
            flags[self.warp] = bits

    def count_flags(self, flags: Array, end: Expr) -> Expr:
        """Among the first `end`."""
        count = Cell(0)
        with loop((end + (WARP - 1)) >> 5) as word:
            excess = cast(choose(end < (word + 1) * WARP, (word + 1) * WARP - end, 0), "uint32")
            count.value += self.primitives.count_bits(flags[word] << excess)
        return let(count.value)


def blocks_for(work: Expr, threads: int) -> Expr:
    return T.truncdiv(work - 1, threads) + 1


@contextmanager
def launch(schedule: GpuSchedule, images: Expr, blocks_each: Expr, threads: int) -> Iterator[Block]:
    """What the launch takes from outside must not have gone through `let`, which on the host gives a host variable."""
    with (
        T.thread_binding(images * blocks_each, thread="blockIdx.x") as block,
        T.thread_binding(threads, thread="threadIdx.x") as thread,
    ):
        yield Block(schedule.primitives, *divide(block, blocks_each), blocks_each, ThreadGroup(thread, threads))


@contextmanager
def launch_wide(schedule: GpuSchedule, images: Expr, work: Expr) -> Iterator[Block]:
    """With a thread for each of an image's `work` items, as far as the schedule allows."""
    threads, most_blocks = schedule.knobs["threads"], schedule.knobs["most_blocks"]
    blocks = T.min(blocks_for(work, threads), T.truncdiv(most_blocks, T.max(images, 1)))
    with launch(schedule, images, T.max(blocks, 1), threads) as block:
        yield block
