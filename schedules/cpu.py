"""Compiles a variant for a CPU target, with the given knobs."""

from collections.abc import Callable
from functools import partial
from typing import Any

from tvm_detops.kernels.cpu.detection import detect
from tvm_detops.kernels.cpu.levels import sort_by_level
from tvm_detops.kernels.cpu.order_check import first_unordered
from tvm_detops.kernels.cpu.primitives import CpuSchedule
from tvm_detops.kernels.cpu.roi_align import RoiAlign, RoiSchedule
from tvm_detops.kernels.cpu.survivors import ListedSurvivors
from tvm_detops.kernels.dense import dense_body
from tvm_detops.kernels.function import Frame, build_function
from tvm_detops.kernels.ir import Expr
from tvm_detops.kernels.real import rounding_by
from tvm_detops.schedules.arm import arm_primitives, with_normal_thresholds
from tvm_detops.schedules.cpu_dense import schedule_dense, survivor_tiles
from tvm_detops.schedules.llvm import fenced
from tvm_detops.schedules.llvm_targets import llvm_target
from tvm_detops.schedules.passes import compile_function
from tvm_detops.schedules.spaces import Knobs
from tvm_detops.schedules.x86 import x86_primitives
from tvm_detops.spec.plans.dense import LevelPlan, OrderCheckPlan, RoiAlignPlan
from tvm_detops.spec.plans.detection import DetectionPlan
from tvm_detops.spec.registry import KERNELS
from tvm_detops.spec.targets import Target
from tvm_detops.spec.variants import Variant


def compile_for_cpu(variant: Variant, target: Target, knobs: Knobs) -> Any:
    """A runtime module with one function, named after the variant."""
    plan = KERNELS[variant.kernel].plan
    primitives = (arm_primitives if target.schedules == "arm" else x86_primitives)(target)

    def build(body: Callable[[Frame], Expr], schedule: Callable[[Any], Any] | None = None) -> Any:
        if primitives.flushes_subnormals:
            body = partial(with_normal_thresholds, body)
        return build_function(variant.symbol, plan.arguments, variant.fixed, body, schedule)

    with rounding_by(fenced, primitives):
        match plan:
            case DetectionPlan():
                function = build(partial(detect, plan, CpuSchedule(primitives, target.vector_bytes, **knobs)))
            case RoiAlignPlan():
                function = build(lambda frame: RoiAlign(plan, RoiSchedule(primitives, **knobs), frame).emit())
            case LevelPlan():
                function = build(partial(sort_by_level, knobs["lanes"]))
            case OrderCheckPlan():
                function = build(partial(first_unordered, plan, primitives, knobs["lanes"]))
            case _:
                survivors = partial(ListedSurvivors, primitives, knobs["lanes"], survivor_tiles(knobs))
                function = build(partial(dense_body, plan, survivors), partial(schedule_dense, plan, knobs))
    return compile_function(function, llvm_target(target))
