"""The compiler passes that our kernels go through.

TVM's stock pipelines rewrite float arithmetic, turn selects into branches and miscompile some nested loops. Our kernels
state their memory and their vectors themselves, so they need only a few passes, and none that simplifies.
"""

from typing import Any

import tvm
import tvm_ffi
from tvm import ir, s_tir, tirx
from tvm.backend.cuda import export_cuda_host
from tvm.tirx import compilation_pipeline as stock

from tvm_detops.compiler.llvm_targets import llvm_target
from tvm_detops.kernels.function import OFFSET
from tvm_detops.kernels.ir import Lanes, element_type, lane_count
from tvm_detops.spec.targets import AnyTarget, GpuTarget


def _bindings_to_variables(scope: str) -> Any:
    """Moves each bound number into a stack slot, which LLVM and nvcc make a register again.

    TVM's analyser, which code generation runs, expands every binding in place. On a chain of arithmetic such as a
    sigmoid that takes exponential time: half a minute a kernel, against half a second. It does not look through loads.
    """

    def rewrite(function: Any, _module: Any, _context: Any) -> Any:
        loads: dict[Any, Any] = {}

        def define(binding: Any) -> Any:
            is_on_host = scope == "local" and binding.var.name.startswith(OFFSET)
            if is_on_host or not isinstance(binding.var.ty, ir.PrimType):
                return binding
            at = Lanes(0, lane_count(binding.var))
            slot = tirx.decl_buffer((at.count,), element_type(binding.var), scope=scope, layout=None)
            loads[binding.var] = slot[at.ramp]
            return tirx.SeqStmt([tirx.AllocBuffer(slot), tirx.BufferStore(slot, binding.value, [at.ramp])])

        callbacks = [(tirx.Bind, define), (ir.Var, lambda variable: loads.get(variable, variable))]
        return function.with_body(tvm_ffi.structural_map(function.body, callbacks))

    return tirx.transform.prim_func_pass(rewrite, opt_level=0, name="BindingsToVariables")


def _pointers_may_alias(function: Any, _module: Any, _context: Any) -> Any:
    """A GPU's threads talk through memory, and nvcc may move a `restrict` load across their barriers."""
    return function.with_attr("tirx.noalias", False)


def compile_tir(function: Any, target: AnyTarget) -> Any:
    """What `link` takes: for a CPU a runtime module, and for a GPU one .cu file with its launches and host code."""
    if isinstance(target, GpuTarget):
        cuda = tvm.target.Target({"kind": "cuda", "arch": "sm_75"}, host="cuda_host")  # the source serves any later one
        return str(export_cuda_host(_build(function, cuda)))
    return _build(function, llvm_target(target))


def _build(function: Any, target: tvm.target.Target) -> Any:
    is_for_gpu = target.kind.name == "cuda"
    may_alias = tirx.transform.prim_func_pass(_pointers_may_alias, opt_level=0, name="MayAlias")
    lowering = ir.transform.Sequential(
        [
            s_tir.transform.ConvertBlocksToOpaque(),
            s_tir.transform.LowerOpaqueBlock(),
            s_tir.transform.LoopPartition(),
            tirx.transform.VectorizeLoop(),
            tirx.transform.UnrollLoop(),
            tirx.transform.ConvertSSA(),
            _bindings_to_variables("local" if is_for_gpu else "global"),
            tirx.transform.AnnotateEntryFunc(),
            tirx.transform.SplitHostDevice(),
            *([may_alias] if is_for_gpu else []),
            tirx.transform.MakePackedAPI(),
        ]
    )
    stock.register_tir_pipeline(
        "detops", lambda: (lowering, stock.finalize_host_passes, stock.finalize_device_passes_tirx)
    )
    return tirx.build(function, target=target, pipeline="detops")
