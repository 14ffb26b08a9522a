"""Finds a box whose corners are out of order."""

from tvm.script.ir_builder import tirx as T

from tvm_detops.kernels.control import either, loop, when
from tvm_detops.kernels.function import Frame
from tvm_detops.kernels.ir import Cell, Expr, Lanes, choose, let, spread
from tvm_detops.kernels.storage import open_stored
from tvm_detops.schedules.cpu.context import CpuSchedule
from tvm_detops.spec.plans.dense import OrderCheckPlan

NONE = 2**31 - 1


def first_unordered(plan: OrderCheckPlan, schedule: CpuSchedule, frame: Frame) -> Expr:
    """Compares each value with the one two places on, which for x1 and y1 is the far corner's."""
    boxes, count = open_stored(frame, "boxes", plan.storage), frame.size("boxes") * 4 - 2
    first, offset, primitives, lanes = Cell(NONE), Cell(0), schedule.primitives, schedule.lanes
    for is_strict in either(frame.scalars["strict"] > 0):

        def is_wrong(at: Lanes, is_strict: bool = is_strict) -> Expr:
            return T.Not(boxes[at + 2] > boxes[at] if is_strict else boxes[at + 2] >= boxes[at])

        wrong = Cell(spread(0, lanes))
        with loop(T.truncdiv(count, lanes)) as block:
            wrong.value |= choose(is_wrong(Lanes(block * lanes, lanes)), -1, 0)
        with when(T.Not(primitives.any_lane((wrong.value < 0) & ((Lanes(0, lanes).positions & 2) < 1)))):
            offset.value = T.truncdiv(count, lanes) * lanes  # only the tail is left
        with loop(count - offset.value) as step:
            position = let(offset.value + step)
            with when(is_wrong(Lanes(position, 1)) & ((position & 2) < 1)):
                first.value = T.min(first.value, position)
    return choose(first.value < NONE, (first.value >> 2) + 1, 0)
