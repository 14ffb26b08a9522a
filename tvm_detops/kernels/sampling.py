"""Where roi_align samples a box, one axis at a time."""

from collections.abc import Sequence
from typing import NamedTuple

from tvm.script.ir_builder import tirx as T

from tvm_detops.kernels.control import repeat_while, when
from tvm_detops.kernels.function import Frame
from tvm_detops.kernels.ir import Cell, Expr, cast, choose, let
from tvm_detops.kernels.real import Real, clamp, larger, where
from tvm_detops.kernels.storage import open_stored
from tvm_detops.spec.limits import MAX_SAMPLES

LARGEST = 3.4e38
MOST_ADAPTED = 2.0**30  # samples along a side of a bin. Beyond that many pixels, they lie further apart.


class Sample(NamedTuple):
    pixels: tuple[Expr, Expr]
    weights: tuple[Real, Real]
    is_inside: Expr


class Axis:
    def __init__(self, frame: Frame, near: Real, far: Real, bins: Expr, pixels: Expr) -> None:
        scale, is_aligned, fixed = Real(frame.scalars["scale"]), frame.scalars["aligned"] > 0, frame.scalars["samples"]
        shift = where(is_aligned, 0.5, 0.0)
        self._start, self._pixels = near * scale - shift, pixels
        extent = far * scale - shift - self._start
        self._bin = where(is_aligned, extent, larger(extent, 1.0)) / Real(bins)
        self._paddle_rounding = frame.scalars["paddle_rounding"] > 0
        whole = let(cast(clamp(self._bin, 0.0, MOST_ADAPTED).expr, "int32"))
        self.samples = let(choose(fixed > 0, fixed, whole + cast(self._bin > Real(whole), "int32")))  # in one bin
        self.is_defined = abs(extent) < LARGEST

    def steps(self, place: Expr, samples: Expr) -> tuple[Expr, Expr]:
        """The first of a bin's `samples` to visit, and how many. Of very many, only those inside the map are."""
        bounds = Cell(0), Cell(samples)
        with when(samples > MAX_SAMPLES):
            for is_end, low in enumerate(bounds):
                low.value, high = 0, Cell(samples)
                with repeat_while(low.value < high.value):
                    middle = let(low.value + ((high.value - low.value) >> 1))
                    position = self._position(place, middle)
                    is_past = position > Real(self._pixels) if is_end else position >= -1.0
                    low.value, high.value = choose(is_past, low.value, middle + 1), choose(is_past, middle, high.value)
        return let(bounds[0].value), let(bounds[1].value - bounds[0].value)

    def _position(self, place: Expr, step: Expr) -> Real:
        middle, samples = Real(step) + 0.5, Real(self.samples)
        return where(
            self._paddle_rounding,
            self._start + self._bin * (Real(place) + middle / samples),
            self._start + Real(place) * self._bin + middle * self._bin / samples,
        )

    def sample(self, place: Expr, step: Expr) -> Sample:
        """One sample of one bin."""
        position = self._position(place, step)
        clamped = clamp(position, 0.0, Real(self._pixels - 1))
        low = let(T.min(cast(clamped.expr, "int32"), self._pixels - 1))
        beyond, is_inside = clamped - Real(low), (position >= -1.0) & (Real(self._pixels) >= position)
        return Sample((low, let(T.min(low + 1, self._pixels - 1))), (1.0 - beyond, beyond), is_inside)


def with_sample(so_far: Real, terms: Sequence[Real], is_max: bool) -> Real:
    """A bin's value with one more sample, whose terms are its four weighted pixels, row by row."""
    a, b, c, d = terms
    return larger(larger(larger(a, b), larger(c, d)), so_far) if is_max else so_far + (a + b + c + d)


def box_axes(frame: Frame, storage: str, box: Expr) -> tuple[Axis, Axis]:
    """Down, and across."""
    x1, y1, x2, y2 = (open_stored(frame, "boxes", storage)[box, side] for side in range(4))
    down = Axis(frame, y1, y2, frame.size("bin_rows"), frame.size("height"))
    return down, Axis(frame, x1, x2, frame.size("bin_columns"), frame.size("width"))
