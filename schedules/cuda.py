"""Lowers a variant to CUDA source, with the given knobs."""

from functools import partial
from typing import Any

import tvm
from tvm import s_tir
from tvm.backend.cuda import export_cuda_host
from tvm.script.ir_builder import tirx as T

from tvm_detops.kernels.dense import dense_body
from tvm_detops.kernels.function import build_function
from tvm_detops.kernels.gpu.detection import detect
from tvm_detops.kernels.gpu.order_check import first_unordered
from tvm_detops.kernels.gpu.roi_align import roi_align
from tvm_detops.kernels.gpu.survivors import GuardedSurvivors
from tvm_detops.kernels.gpu.threads import GpuSchedule
from tvm_detops.kernels.ir import Array, Expr, cast, element_type, let
from tvm_detops.kernels.real import Operation, rounding_by
from tvm_detops.schedules.passes import compile_function
from tvm_detops.schedules.spaces import Knobs
from tvm_detops.spec.plans.dense import DensePlan, OrderCheckPlan, RoiAlignPlan
from tvm_detops.spec.plans.detection import DetectionPlan
from tvm_detops.spec.registry import KERNELS
from tvm_detops.spec.variants import Variant

ROUNDED = {
    "float32": {"add": "__fadd_rn", "sub": "__fsub_rn", "mul": "__fmul_rn", "truediv": "__fdiv_rn"},
    "float64": {"add": "__dadd_rn", "sub": "__dsub_rn", "mul": "__dmul_rn", "truediv": "__ddiv_rn"},
}
WHOLE_WARP = T.uint32(0xFFFFFFFF)
SECTOR = 8  # floats in the least that a GPU reads or writes


def _rounded(operation: Operation, left: Expr, right: Expr) -> Expr:
    """nvcc never fuses these, whatever its flags."""
    return T.call_pure_extern(left.ty, ROUNDED[element_type(left)][operation], left, right)


class CudaPrimitives:
    def add(self, counters: Array, index: Expr) -> Expr:
        return let(T.call_extern("int32", "atomicAdd", T.address_of(counters[index]), 1))

    def barrier(self) -> None:
        T.evaluate(T.tvm_storage_sync("shared"))

    def any_thread(self, condition: Expr) -> Expr:
        return let(T.call_extern("int32", "__syncthreads_or", cast(condition, "int32"))) > 0

    def ballot(self, condition: Expr) -> Expr:
        return let(T.call_extern("uint32", "__ballot_sync", WHOLE_WARP, cast(condition, "int32")))

    def exchange(self, value: Expr, distance: int) -> Expr:
        return let(T.call_extern(value.ty, "__shfl_xor_sync", WHOLE_WARP, value, distance))

    def count_bits(self, bits: Expr) -> Expr:
        return let(T.call_pure_extern("int32", "__popc", bits))

    def bit_length(self, value: Expr) -> Expr:
        return let(64 - T.call_pure_extern("int32", "__clzll", cast(value, "int64")))


def _schedule_dense(threads: int, function: Any) -> Any:
    """A thread for each element, in the order of memory."""
    schedule = s_tir.Schedule(function)
    for block in schedule.get_child_blocks(schedule.get_sblock("root")):
        name, loops = schedule.get(block).name_hint, list(schedule.get_loops(block))
        if name == "narrow":
            loops.reverse()
        elif name == "scores":  # a transpose: a block's squares use whole sectors on both sides
            cells, classes = (schedule.split(loop, [None, SECTOR]) for loop in loops[1:])
            loops = [loops[0], cells[0], classes[0], cells[1], classes[1]]
        schedule.reorder(*loops)
        outer, inner = schedule.split(schedule.fuse(*loops), [None, threads])
        schedule.bind(outer, "blockIdx.x")
        schedule.bind(inner, "threadIdx.x")
    return schedule.mod["main"]


def cuda_source(variant: Variant, knobs: Knobs) -> str:
    """One .cu file with the variant's launches, and the host function that makes them."""
    plan, schedule = KERNELS[variant.kernel].plan, GpuSchedule(CudaPrimitives(), **knobs)
    build = partial(build_function, variant.symbol, plan.gpu_arguments, variant.fixed, is_for_gpu=True)
    with rounding_by(_rounded):
        match plan:
            case DetectionPlan():
                function = build(partial(detect, plan, schedule))
            case RoiAlignPlan():
                function = build(partial(roi_align, plan, schedule))
            case OrderCheckPlan():
                function = build(partial(first_unordered, plan, schedule))
            case _:
                assert isinstance(plan, DensePlan)
                function = build(
                    partial(dense_body, plan, GuardedSurvivors), partial(_schedule_dense, schedule.threads)
                )
    target = tvm.target.Target({"kind": "cuda", "arch": "sm_75"}, host="cuda_host")  # the source serves any later one
    return str(export_cuda_host(compile_function(function, target)))
