"""Testing IoU without dividing: IoU > t just when the shared area exceeds t / (1 + t) of the two areas.

The two forms round differently, so a pair within a margin of the threshold still needs the division.
"""

import math

from tvm_detops.kernels.boxes import Box
from tvm_detops.kernels.ir import element_type, lane_count, spread
from tvm_detops.kernels.overlaps import AnyBox, BoundedOverlap
from tvm_detops.kernels.real import Real, where
from tvm_detops.schedules.cpu.primitives import Primitives

MARGIN = 1e-5  # far more than the rounding error of an IoU
LOWEST_ESTIMATED = 0.01  # a threshold near 0 would let the needed area underflow


def lower_ratio(threshold: Real) -> Real:
    """t / (1 + t), a margin too low."""
    return threshold / (threshold + 1.0) * (1 - MARGIN)


def upper_ratio(threshold: Real) -> Real:
    """t / (1 + t), a margin too high. NaN, which nothing exceeds, if the threshold is too low to estimate."""
    return where(threshold >= LOWEST_ESTIMATED, lower_ratio(threshold) * (1 + 2 * MARGIN), math.nan)


def shared_area(first: AnyBox, second: AnyBox, overlap: BoundedOverlap, primitives: Primitives) -> Real:
    """Of their hulls. Not positive if those are apart. Any number, or NaN, if either holds a NaN."""
    lanes = lane_count(first[0].expr)
    picks = (primitives.highest, primitives.highest, primitives.lowest, primitives.lowest)
    sides = zip(picks, overlap.hull(first), overlap.hull(second), strict=True)
    width, height = overlap.sides(Box(*(Real(pick(one.expr, spread(other.expr, lanes))) for pick, one, other in sides)))
    return Real(primitives.highest(width.expr, spread(0.0, lanes, element_type(width.expr)))) * height
