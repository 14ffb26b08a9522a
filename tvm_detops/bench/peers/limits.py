"""Inputs on which a peer would take minutes."""

from tvm_detops.bench.measure import NotRunError
from tvm_detops.workloads.scenes import Floats


def only_up_to(most: int, boxes: Floats) -> None:
    if len(boxes) > most:
        raise NotRunError(f"not run: scalar and quadratic, so timed only up to {most:,} boxes")
