"""Lowers plans to CUDA source, untuned. It has run only on the emulator in tests/, never on a GPU."""

from functools import partial
from typing import Any

import tvm
from tvm import s_tir
from tvm.backend.cuda import export_cuda_host
from tvm.script.ir_builder import tirx as T

from tvm_detops.kernels.dense import dense_body
from tvm_detops.kernels.function import build_function
from tvm_detops.kernels.gpu.detection import detect
from tvm_detops.kernels.gpu.primitives import GpuSchedule
from tvm_detops.kernels.gpu.survivors import GuardedSurvivors
from tvm_detops.kernels.ir import Array, Expr, cast
from tvm_detops.kernels.real import Operation, rounding_by
from tvm_detops.schedules.passes import compile_function
from tvm_detops.spec.plans.dense import DensePlan
from tvm_detops.spec.plans.detection import DetectionPlan
from tvm_detops.spec.registry import KERNELS

DENSE_THREADS = 256
ROUNDED = {"add": "__fadd_rn", "sub": "__fsub_rn", "mul": "__fmul_rn", "truediv": "__fdiv_rn"}


def _rounded(operation: Operation, left: Expr, right: Expr) -> Expr:
    """nvcc never fuses these, whatever its flags."""
    return T.call_pure_extern("float32", ROUNDED[operation], left, right)


class CudaPrimitives:
    def take_slot(self, counters: Array, index: Expr) -> Expr:
        return T.call_extern("int32", "atomicAdd", T.address_of(counters[index]), 1)

    def barrier(self) -> None:
        T.evaluate(T.tvm_storage_sync("shared"))

    def any_thread(self, condition: Expr) -> Expr:
        return T.Bind(T.call_extern("int32", "__syncthreads_or", cast(condition, "int32"))) > 0


def _thread_for_each_element(function: Any) -> Any:
    schedule = s_tir.Schedule(function)
    for block in schedule.get_child_blocks(schedule.get_sblock("root")):
        blocks, threads = schedule.split(schedule.fuse(*schedule.get_loops(block)), [None, DENSE_THREADS])
        schedule.bind(blocks, "blockIdx.x")
        schedule.bind(threads, "threadIdx.x")
    return schedule.mod["main"]


def cuda_source(kernel: str) -> str:
    """One .cu file with the kernel's launches and the host function that makes them. It takes any shape."""
    plan = KERNELS[kernel].plan
    build = partial(build_function, kernel, plan.arguments, {})
    with rounding_by(_rounded):
        if isinstance(plan, DetectionPlan):
            function = build(partial(detect, plan, GpuSchedule(CudaPrimitives())))
        else:
            assert isinstance(plan, DensePlan)
            function = build(partial(dense_body, plan, GuardedSurvivors), _thread_for_each_element)
    target = tvm.target.Target({"kind": "cuda", "arch": "sm_75"}, host="cuda_host")
    return str(export_cuda_host(compile_function(function, target)))
