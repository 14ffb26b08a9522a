"""Other libraries at their best: one thread, tensors made beforehand, no copy of the outputs."""

import sys
import warnings
from typing import Any

import numpy as np

from tvm_detops.bench.measure import Contender, NotRunError
from tvm_detops.pipelines import YoloPipeline
from tvm_detops.spec.scenes import Floats


def _only_up_to(most: int, boxes: Floats) -> None:
    if len(boxes) > most:
        raise NotRunError(f"not run: scalar and quadratic, so timed only up to {most:,} boxes")


def onnxruntime_nms(boxes: Floats, scores: Floats, iou: float) -> Contender:
    import onnxruntime
    from onnx import TensorProto, helper, numpy_helper

    _only_up_to(30_000, boxes)
    onnxruntime.disable_telemetry_events()
    feed = {"boxes": boxes[None], "scores": scores[None, None]}
    constants = {"most": np.array([len(boxes)], np.int64), "iou": np.array([iou], np.float32)}
    graph = helper.make_graph(
        [helper.make_node("NonMaxSuppression", [*feed, *constants], ["kept"])],
        "nms",
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, value.shape) for name, value in feed.items()],
        [helper.make_tensor_value_info("kept", TensorProto.INT64, [None, 3])],
        [numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 11)], ir_version=8)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    return Contender(lambda: session.run(["kept"], feed), lambda outputs: outputs[0][:, 2])


def openvino_nms(boxes: Floats, scores: Floats, iou: float) -> Contender:
    sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]  # importing it would send a usage event
    import openvino
    import openvino.opset13 as opset

    feed = [boxes[None], scores[None, None]]
    inputs = [opset.parameter(list(value.shape), np.float32) for value in feed]
    # OpenVINO suppresses on IoU >= t, and so on IoU > iou when t is the next float32.
    settings = np.int64(len(boxes)), np.nextafter(np.float32(iou), np.float32(2)), np.float32(0)
    node = opset.non_max_suppression(*inputs, *map(opset.constant, settings), sort_result_descending=False)
    options = {"INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": "f32", "ENABLE_CPU_PINNING": False}
    model = openvino.Core().compile_model(openvino.Model([node.output(0)], inputs), "CPU", options)
    request = model.create_infer_request()
    for index, value in enumerate(feed):
        request.set_input_tensor(index, openvino.Tensor(value, shared_memory=True))
    return Contender(lambda: request.infer(share_outputs=True), lambda outputs: outputs[0][:, 2])


def _opencv() -> Any:
    import cv2

    cv2.setNumThreads(1)
    return cv2


def opencv_nms(boxes: Floats, scores: Floats, iou: float) -> Contender:
    dnn = _opencv().dnn
    _only_up_to(30_000, boxes)
    rectangles = np.hstack([boxes[:, :2], boxes[:, 2:].astype(np.float64) - boxes[:, :2]])
    return Contender(lambda: dnn.NMSBoxes(rectangles, scores, 0.0, iou), np.ravel)


def _paddle() -> Any:
    with warnings.catch_warnings(action="ignore"):
        import paddle

    paddle.set_device("cpu")
    paddle.base.core.set_num_threads(1)
    return paddle


def paddle_nms(boxes: Floats, scores: Floats, iou: float) -> Contender:
    paddle = _paddle()
    _only_up_to(10_000, boxes)
    corners, values = paddle.to_tensor(boxes), paddle.to_tensor(scores)
    return Contender(lambda: paddle.vision.ops.nms(corners, iou, values), lambda kept: kept.numpy())


def paddle_operator(name: str, tensors: list[Any], attributes: dict[str, Any]) -> Contender:
    paddle = _paddle()
    operator, inputs = getattr(paddle.vision.ops, name), [paddle.to_tensor(tensor) for tensor in tensors]
    return Contender(lambda: operator(*inputs, **attributes), lambda outputs: [output.numpy() for output in outputs])


def numpy_yolo(pipeline: YoloPipeline, heads: list[Floats]) -> Contender:
    """What a careful user writes: threshold raw objectness, decode only the survivors, then OpenCV's NMS by class."""
    dnn, threshold = _opencv().dnn, pipeline.score_threshold
    cut = np.log(threshold / (1 - threshold))
    anchors = [np.array(head.anchors, np.float32) for head in pipeline.heads]

    def detect() -> list[Any]:
        rows, cells, sizes, strides = [], [], [], []
        for logits, head, anchor_sizes in zip(heads, pipeline.heads, anchors, strict=True):
            planes = logits.reshape(len(anchor_sizes), -1, *logits.shape[2:])
            anchor, row, column = np.nonzero(planes[:, 4] > cut)
            rows.append(planes[anchor, :, row, column])
            cells.append(np.array([column, row]).T)
            sizes.append(anchor_sizes[anchor])
            strides += [head.stride] * len(anchor)
        raw = np.concatenate(rows)
        probabilities = 1 / (1 + np.exp(-raw))
        scores = probabilities[:, 4:5] * probabilities[:, 5:]
        which, classes = np.nonzero(scores > threshold)
        size = np.exp(raw[:, 2:4]) * np.concatenate(sizes)
        corner = (probabilities[:, :2] + np.concatenate(cells)) * np.array(strides)[:, None] - size / 2
        boxes, scores = np.concatenate([corner, size], axis=1)[which], scores[which, classes]
        kept = dnn.NMSBoxesBatched(boxes, scores, classes, threshold, pipeline.iou_threshold)[: pipeline.max_detections]
        boxes = boxes[kept]
        boxes[:, 2:] += boxes[:, :2]
        return [boxes, scores[kept], classes[kept]]

    return Contender(detect)
