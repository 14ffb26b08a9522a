"""Dense plans, as TIR blocks over plain loops. `schedules/` finds the blocks by name and arranges their loops."""

from tvm_detops.kernels.dense.blocks import FindSurvivors
from tvm_detops.kernels.dense.priors import generate_priors
from tvm_detops.kernels.dense.yolo_decode import decode_yolo
from tvm_detops.kernels.function import Frame
from tvm_detops.kernels.ir import Expr
from tvm_detops.spec.plans import DensePlan, YoloDecodePlan


def dense_body(plan: DensePlan, find_survivors: FindSurvivors, frame: Frame) -> Expr:
    return decode_yolo(plan, find_survivors, frame) if isinstance(plan, YoloDecodePlan) else generate_priors(frame)
