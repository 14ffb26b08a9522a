"""Finds a box whose corners are out of order, with one block."""

from tvm.script.ir_builder import tirx as T

from tvm_detops.kernels.control import when
from tvm_detops.kernels.function import Frame
from tvm_detops.kernels.ir import Cell, choose
from tvm_detops.kernels.storage import open_stored
from tvm_detops.schedules.cuda.threads import launch
from tvm_detops.schedules.spaces import Knobs
from tvm_detops.spec.plans.dense import OrderCheckPlan
from tvm_detops.spec.signature import RESULT

NONE = 2**31 - 1


def first_unordered(plan: OrderCheckPlan, knobs: Knobs, frame: Frame) -> None:
    boxes, is_strict = open_stored(frame, "boxes", plan.storage), frame.scalars["strict"] > 0
    with launch(1, 1, knobs["image_threads"]) as block:
        first = Cell(NONE)
        with block.strided(frame.size("boxes") * 2) as pair:
            near, far = (boxes[pair >> 1, (pair & 1) + side] for side in (0, 2))
            with when(T.Not(choose(is_strict, far > near, far >= near))):
                first.value = T.min(first.value, pair >> 1)
        box = block.reduce(T.min, first.value)
        with block.once():
            frame.arrays[RESULT.name][0] = choose(box < NONE, box, -1) + 1
