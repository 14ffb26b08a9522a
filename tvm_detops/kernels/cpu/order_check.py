"""Finds a box whose corners are out of order."""

from tvm.script.ir_builder import tirx as T

from tvm_detops.kernels.cpu.primitives import Primitives
from tvm_detops.kernels.function import Frame
from tvm_detops.kernels.ir import Cell, Expr, choose, either, spread, sweep
from tvm_detops.kernels.storage import open_stored
from tvm_detops.spec.plans.dense import OrderCheckPlan

NONE = 2**31 - 1


def first_unordered(plan: OrderCheckPlan, primitives: Primitives, lanes: int, frame: Frame) -> Expr:
    """Compares each value with the one two places on, which for x1 and y1 is the far corner's."""
    boxes, first = open_stored(frame, "boxes", plan.storage), Cell(spread(NONE, lanes))
    for is_strict in either(frame.scalars["strict"] > 0):
        for at in sweep(frame.size("boxes") * 4 - 2, lanes):
            near, far = boxes[at], boxes[at + 2]
            is_fine = (far > near if is_strict else far >= near) | ((at.positions & 2) > 0)
            first.value = T.min(first.value, spread(choose(is_fine, NONE, at.positions), lanes))
    position = primitives.reduce("min", first.value)
    return choose(position < NONE, (position >> 2) + 1, 0)
