"""Threads that share one image's scan. Each reads a part, and notes the highest score of each anchor or block.

The finishing call then does the whole job, but reads only the scores whose highest may pass.
"""

from tvm_detops.kernels.function import Frame
from tvm_detops.kernels.ir import Array, Cell, Expr, choose, element_type, let
from tvm_detops.kernels.sources import Source
from tvm_detops.kernels.sources.heads import Heads
from tvm_detops.kernels.sources.layouts import BestClass, ClassesFirst

SHORTEST_BLOCK, LONGEST_VECTOR = 16, 256


class SharedMaxima:
    """`maxima` is shared if the job has one image. A scan that is not shared may use it too."""

    def __init__(self, maxima: Array, is_filled: Expr) -> None:
        self._maxima, self._is_filled, self._used = maxima, Cell(choose(is_filled, 1, 0)), Cell(0)

    @property
    def is_filled(self) -> Expr:
        return self._is_filled.value > 0

    def discard(self) -> None:
        """For the rest of the call, later runs and rounds included."""
        self._is_filled.value = 0

    def rewind(self) -> None:
        self._used.value = 0

    def next_run(self, count: Expr) -> Array:
        """Its room, and some after it that a vector may run into."""
        start = let(self._used.value)
        self._used.value = start + count + LONGEST_VECTOR
        return self._maxima.after(start)


def open_maxima(source: Source, frame: Frame, is_filled: Expr) -> SharedMaxima | None:
    """None for the layouts whose scans are never large, or have a background that passes everywhere."""
    scores = source.scores
    if isinstance(scores, Heads):
        dtype, count, runs = scores.code_dtype, scores.anchors, frame.size("runs")
    elif isinstance(scores, BestClass):
        dtype, count, runs = element_type(scores.stored.lowest_code(1)), scores.anchors, 1
    elif isinstance(scores, ClassesFirst):
        dtype, count, runs = "float32", scores.capacity // SHORTEST_BLOCK, 2
    else:
        return None
    return SharedMaxima(frame.scratch(dtype, count + runs * LONGEST_VECTOR), is_filled)
