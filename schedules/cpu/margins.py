"""Testing IoU without dividing: IoU > t just when the overlap exceeds t / (1 + t) of the two areas.

The two forms round differently, so a pair within a margin of the threshold still needs the division.
"""

import math

from tvm_detops.kernels.boxes import Box
from tvm_detops.kernels.ir import element_type, lane_count, spread
from tvm_detops.kernels.overlaps import OverlapTest
from tvm_detops.kernels.real import Real, where
from tvm_detops.schedules.cpu.primitives import Primitives

MARGIN = 1e-5  # far more than the rounding error of an IoU
LOWEST_ESTIMATED = 0.01  # a threshold near 0 would let the needed overlap underflow


def share_factor(threshold: Real) -> Real:
    """t / (1 + t), a margin too low."""
    return threshold / (threshold + 1.0) * (1 - MARGIN)


def clear_factor(threshold: Real) -> Real:
    """t / (1 + t), a margin too high. NaN, which nothing exceeds, if the threshold is too low to estimate."""
    return where(threshold >= LOWEST_ESTIMATED, share_factor(threshold) * (1 + 2 * MARGIN), math.nan)


def shared_area(kept: Box, candidate: Box, test: OverlapTest, primitives: Primitives) -> Real:
    """Not positive if they are apart. Any number, or NaN, if either holds a NaN."""
    lanes = lane_count(kept.x1.expr)
    picks = (primitives.highest, primitives.highest, primitives.lowest, primitives.lowest)
    sides = zip(picks, kept, candidate, strict=True)
    width, height = test.sides(Box(*(Real(pick(one.expr, spread(other.expr, lanes))) for pick, one, other in sides)))
    return Real(primitives.highest(width.expr, spread(0.0, lanes, element_type(width.expr)))) * height
