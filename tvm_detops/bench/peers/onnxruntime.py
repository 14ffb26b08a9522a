"""ONNX Runtime, on a model of one node."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tvm_detops.bench.calls.call import Call
from tvm_detops.bench.measure import Contender
from tvm_detops.bench.peers.limits import only_up_to
from tvm_detops.spec.scenes import Floats


def _node(kind: str, tensors: Sequence[Any], constants: Sequence[Any], attributes: dict[str, Any]) -> Contender:
    import onnxruntime
    from onnx import helper, numpy_helper

    onnxruntime.disable_telemetry_events()
    onnxruntime.set_default_logger_severity(3)  # or it warns that RoiAlign's max mode may change
    feed = {f"input{index}": value for index, value in enumerate(tensors)}
    fixed = [numpy_helper.from_array(value, f"constant{index}") for index, value in enumerate(constants)]
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)
        for name, value in feed.items()
    ]
    node = helper.make_node(kind, [*feed, *(constant.name for constant in fixed)], ["output"], **attributes)
    graph = helper.make_graph([node], kind, inputs, [helper.make_empty_tensor_value_info("output")], fixed)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 16)], ir_version=8)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    return Contender(lambda: session.run(["output"], feed), lambda outputs: outputs[0])


def non_max_suppression(call: Call) -> Contender:
    boxes, scores, most, *thresholds = call.tensors
    constants = np.array([most], np.int64), *np.array(thresholds, np.float32)[:, None]
    return _node("NonMaxSuppression", [boxes, scores], constants, call.attributes)


def nms(boxes: Floats, scores: Floats, iou: float) -> Contender:
    only_up_to(30_000, boxes)
    call = Call("onnx.non_max_suppression", [boxes[None], scores[None, None], len(boxes), iou], {})
    return non_max_suppression(call).then(lambda kept: kept[:, 2])


def roi_align(call: Call) -> Contender:
    return _node("RoiAlign", call.tensors, [], call.attributes)
