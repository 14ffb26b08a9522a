"""How soft and matrix NMS lower a score."""

import math
from collections.abc import Mapping

from tvm_detops.kernels.ir import Expr
from tvm_detops.kernels.real import Real, exp, larger, where
from tvm_detops.spec.plans.detection import SOFT_DECAYS

GONE = math.nan  # the score of a box that has been kept or dropped


def is_gaussian_soft(scalars: Mapping[str, Expr]) -> Expr:
    return scalars["decay"] >= SOFT_DECAYS.index("gaussian")


def softened(score: Real, iou: Real, is_gaussian: bool, scalars: Mapping[str, Expr]) -> Real:
    """The score of a box that has this IoU with the one just kept."""
    iou = larger(iou, 0.0)
    if is_gaussian:
        factor = exp(-(iou * iou) / Real(scalars["sigma"]))
    else:
        hit = where(scalars["decay"] > SOFT_DECAYS.index("hard"), 1.0 - iou, 0.0)
        factor = where(iou > Real(scalars["iou_threshold"]), hit, 1.0)
    score = score * factor
    return where(score >= Real(scalars["later_score"]), score, GONE)


def matrix_decay(iou: Real, own: Real, is_gaussian: bool, scalars: Mapping[str, Expr]) -> Real:
    """The factor, or if gaussian its logarithm, from a better box whose `own` largest overlap is given."""
    return (own * own - iou * iou) * Real(scalars["sigma"]) if is_gaussian else (1.0 - iou) / (1.0 - own)
