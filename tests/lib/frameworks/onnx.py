"""ONNX Runtime, on models of one node."""

import numpy as np
import pytest

helper = pytest.importorskip("onnx.helper")
onnxruntime = pytest.importorskip("onnxruntime")
onnxruntime.set_default_logger_severity(3)


def _declare(name, dtype):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), None)


def _run(operator, tensors, attributes, output_dtype):
    names = ["" if tensor is None else f"input{index}" for index, tensor in enumerate(tensors)]
    feed = {name: tensor for name, tensor in zip(names, tensors, strict=True) if name}
    node = helper.make_node(operator, names, ["output"], **attributes)
    inputs = [_declare(name, tensor.dtype) for name, tensor in feed.items()]
    graph = helper.make_graph([node], operator, inputs, [_declare("output", output_dtype)])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 16)], ir_version=8)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    return session.run(None, feed)[0]


def non_max_suppression(boxes, scores, max_output_boxes_per_class, iou_threshold, score_threshold, **attributes):
    settings = (max_output_boxes_per_class, np.int64), (iou_threshold, np.float32), (score_threshold, np.float32)
    optional = [None if value is None else np.array([value], dtype) for value, dtype in settings]
    return _run("NonMaxSuppression", [boxes, scores, *optional], attributes, np.int64)


def roi_align(*tensors, **attributes):
    return _run("RoiAlign", tensors, attributes, tensors[0].dtype)
