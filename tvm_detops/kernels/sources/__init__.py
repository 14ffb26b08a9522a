"""Sources: where scores and boxes lie in a kernel's inputs, and how they decode. Every back end reads them alike."""

from typing import NamedTuple

from tvm_detops.kernels.function import Frame
from tvm_detops.kernels.sources.base import Boxes, Scores
from tvm_detops.kernels.sources.codings import CODINGS
from tvm_detops.kernels.sources.head_codings import HEAD_CODINGS
from tvm_detops.kernels.sources.heads import Heads
from tvm_detops.kernels.sources.layouts import LAYOUTS
from tvm_detops.spec.plans import sources as plans
from tvm_detops.spec.plans.heads import HeadsPlan


class Source(NamedTuple):
    scores: Scores
    boxes: Boxes


def open_source(plan: plans.ScoresAndBoxes | HeadsPlan, frame: Frame) -> Source:
    if isinstance(plan, HeadsPlan):
        heads = Heads(plan, frame)
        return Source(heads, HEAD_CODINGS[type(plan.coding)](frame, heads))
    scores = LAYOUTS[type(plan.scores)](plan.scores, frame)
    return Source(scores, CODINGS[type(plan.boxes)](plan.boxes, frame, scores))
