"""What the GPU stages ask of a schedule, and how they spread work over threads."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from tvm.script.ir_builder import tirx as T

from tvm_detops.kernels.ir import Array, Cell, Expr, divide, let, loop


class Primitives(Protocol):
    def take_slot(self, counters: Array, index: Expr) -> Expr:
        """Adds 1 atomically, and returns the value before."""

    def barrier(self) -> None: ...

    def any_thread(self, condition: Expr) -> Expr:
        """A barrier that also tells every thread of the block whether any met the condition."""


@dataclass(frozen=True)
class GpuSchedule:
    primitives: Primitives
    threads: int = 128  # in a block
    most_blocks: int = 32  # that share one image


class Worker(NamedTuple):
    """One of the `team` threads that work on an image."""

    image: Expr
    rank: Expr
    team: Expr

    @contextmanager
    def share(self, count: Expr) -> Iterator[Expr]:
        """This thread's part of [0, count). Neighbouring threads take neighbouring positions."""
        with loop(T.truncdiv(count - self.rank + self.team - 1, self.team)) as turn:
            yield let(turn * self.team + self.rank)


@contextmanager
def launch(images: Expr, work: Expr, schedule: GpuSchedule) -> Iterator[Worker]:
    """One launch, with enough blocks for each image to give `work` threads, within the schedule's limit."""
    blocks = T.max(T.min(T.ceildiv(work, schedule.threads), schedule.most_blocks), 1)
    with (
        T.thread_binding(images * blocks, thread="blockIdx.x") as block,
        T.thread_binding(schedule.threads, thread="threadIdx.x") as thread,
    ):
        image, part = divide(block, blocks)
        yield Worker(image, let(part * schedule.threads + thread), blocks * schedule.threads)


def register(initial: Expr) -> Cell:
    """A variable of one thread."""
    return Cell(initial, scope="local")
