"""Dense plans, as TIR blocks over plain loops. `schedules/` finds the blocks by name and arranges their loops."""

from tvm_detops.kernels.dense import pairs
from tvm_detops.kernels.dense.blocks import FindSurvivors
from tvm_detops.kernels.dense.priors import generate_priors
from tvm_detops.kernels.dense.yolo_decode import decode_yolo
from tvm_detops.kernels.function import Frame
from tvm_detops.kernels.ir import Expr
from tvm_detops.spec.plans import dense as plans


def dense_body(plan: plans.DensePlan, find_survivors: FindSurvivors, frame: Frame) -> Expr:
    match plan:
        case plans.YoloDecodePlan():
            decode_yolo(plan, find_survivors, frame)
        case plans.PriorPlan():
            generate_priors(plan, frame)
        case plans.TransformPlan():
            pairs.transform(plan, frame)
        case plans.CoderPlan():
            (pairs.encode if plan.direction == "encode" else pairs.decode)(frame)
        case plans.IouPlan():
            pairs.iou(frame)
    return 0
