"""What both back ends do to a float64 plan, so that its stages scan and sort float32 as any others do."""

import math

from tvm.script.ir_builder import tirx as T

from tvm_detops.kernels.candidates import Ranks
from tvm_detops.kernels.control import Loop
from tvm_detops.kernels.function import Frame
from tvm_detops.kernels.ir import Expr
from tvm_detops.kernels.real import Real, where
from tvm_detops.spec.plans.detection import DetectionPlan, Matrix

LOWEST_PROXY = 2.0**-126


def open_ranks(plan: DetectionPlan, frame: Frame) -> Ranks:
    """Puts the proxies in the place of the scores. The back end then fills them in."""
    scores = frame.arrays["scores"]
    pictures, *axes = scores.shape if len(scores.shape) > 2 else (1, *scores.shape)
    shape, sets = (pictures, math.prod(axes)), 2 if isinstance(plan.suppression, Matrix) else 1
    proxies, by_rank = frame.scratch("float32", *shape), frame.scratch("float64", sets, *shape)
    frame.ranks = Ranks(scores.reshape(*shape), frame.scalars["lowest_score"], proxies, by_rank)
    frame.arrays["scores"], frame.scalars["lowest_score"] = proxies.reshape(*scores.shape), T.float32(LOWEST_PROXY)
    return frame.ranks


def unranked(score: Real) -> Expr:
    """The proxy of a score that does not pass."""
    return where(score >= -math.inf, 0.0, math.nan).expr


def only_positive_scores_pass(frame: Frame) -> Expr:
    return Real(frame.ranks.lowest if frame.ranks else frame.scalars["lowest_score"]) > 0.0


def round_scores(frame: Frame, each: Loop) -> None:
    """For a plan that `sorts_rounded`, in place of ranks. A score that does not pass becomes NaN."""
    given = frame.unrounded = frame.arrays["scores"]
    rounded = frame.arrays["scores"] = frame.scratch("float32", *given.shape)
    lowest, frame.scalars["lowest_score"] = frame.scalars["lowest_score"], T.float32(-math.inf)
    with each(math.prod(given.shape)) as index:
        score = Real(given[index])
        rounded[index] = where(score >= Real(lowest), score.narrowed, math.nan).expr
