"""ONNX Runtime, on a model of one node."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tvm_detops.bench.measure import Implementation, only_up_to
from tvm_detops.bench.peers import opencv, switch_off_telemetry
from tvm_detops.workloads.request import Request
from tvm_detops.workloads.scenes import Floats


def _session(kind: str, types: dict[str, tuple[Any, Any]], constants: Sequence[Any], attributes: dict[str, Any]) -> Any:
    """`types` has each input's dtype and shape."""
    switch_off_telemetry()
    import onnxruntime
    from onnx import helper, numpy_helper

    onnxruntime.set_default_logger_severity(3)  # or it warns that RoiAlign's max mode may change
    fixed = [numpy_helper.from_array(value, f"constant{index}") for index, value in enumerate(constants)]
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), shape)
        for name, (dtype, shape) in types.items()
    ]
    node = helper.make_node(kind, [*types, *(constant.name for constant in fixed)], ["output"], **attributes)
    graph = helper.make_graph([node], kind, inputs, [helper.make_empty_tensor_value_info("output")], fixed)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 16)], ir_version=8)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])


def _node(kind: str, tensors: Sequence[Any], constants: Sequence[Any], attributes: dict[str, Any]) -> Implementation:
    feed = {f"input{index}": value for index, value in enumerate(tensors)}
    session = _session(kind, {name: (one.dtype, one.shape) for name, one in feed.items()}, constants, attributes)
    return Implementation(lambda: session.run(["output"], feed), lambda outputs: outputs[0])


def non_max_suppression(call: Request) -> Implementation:
    boxes, scores, most, *thresholds = call.tensors
    constants = np.array([most], np.int64), *np.array(thresholds, np.float32)[:, None]
    return _node("NonMaxSuppression", [boxes, scores], constants, call.attributes)


def nms(boxes: Floats, scores: Floats, iou: float) -> Implementation:
    only_up_to(30_000, boxes)
    call = Request("onnx.non_max_suppression", [boxes[None], scores[None, None], len(boxes), iou], {})
    return non_max_suppression(call).then(lambda kept: kept[:, 2])


def roi_align(call: Request) -> Implementation:
    return _node("RoiAlign", call.tensors, [], call.attributes)


def pipeline(call: Request) -> Implementation:
    """Its NMS knows no best class, so NumPy finds those candidates first."""
    settings: Any = call.operator
    if settings.multi_label:
        return _all_classes(settings, call.tensors[0])
    types = dict.fromkeys(("boxes", "scores"), (np.dtype("float32"), (1, None, None)))
    thresholds = np.array([[settings.iou_threshold], [settings.score_threshold]], np.float32)
    constants = np.array([settings.max_detections], np.int64), *thresholds
    session = _session("NonMaxSuppression", types, constants, {})

    def suppress(boxes: Any, scores: Any, classes: Any) -> Any:
        corners, by_class = boxes.copy(), np.zeros((1, settings.num_classes, len(scores)), np.float32)
        corners[:, 2:] += corners[:, :2]
        by_class[0, classes, np.arange(len(scores))] = scores
        kept = session.run(["output"], {"boxes": corners[None], "scores": by_class})[0][:, 2]
        return kept[np.lexsort((kept, -scores[kept]))]

    return Implementation(opencv.detector(call, suppress))


def _all_classes(settings: Any, output: Floats) -> Implementation:
    """On a decoded [1, 4 + classes, boxes] in pixels, whose boxes are transposed beforehand."""
    all_boxes, all_scores = np.ascontiguousarray(output[:, :4].swapaxes(1, 2)), output[:, 4:]
    tensors = [all_boxes, all_scores, settings.max_detections, settings.iou_threshold, settings.score_threshold]
    suppress = non_max_suppression(Request("onnx.non_max_suppression", tensors, {"center_point_box": 1})).call

    def detect() -> list[Any]:
        _, classes, anchors = suppress()[0].T
        scores = all_scores[0, classes, anchors]
        best = np.lexsort((classes, anchors, -scores))[: settings.max_detections]
        boxes = all_boxes[0, anchors[best]]
        centres, halves = boxes[:, :2], boxes[:, 2:] / 2
        return [np.concatenate([centres - halves, centres + halves], axis=1), scores[best], classes[best]]

    return Implementation(detect)
