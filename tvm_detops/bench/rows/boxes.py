"""Rows that decode, compare or suppress boxes."""

from functools import partial

import numpy as np

from tvm_detops import nms as plain_nms
from tvm_detops.bench.compare import arrays_differ, detections_differ, indices_differ
from tvm_detops.bench.measure import Benchmark, Implementation
from tvm_detops.bench.peers import onnxruntime, opencv, openvino, paddle, topi, torchvision
from tvm_detops.bench.rows.shared import Peers, dense_benchmark, paddle_benchmark, read_once, seeded
from tvm_detops.workloads import boxes as calls
from tvm_detops.workloads.request import Request
from tvm_detops.workloads.scenes import Floats, labels_by_place, noise_head


def _nms_peers(boxes: Floats, scores: Floats, iou: float = 0.5) -> Peers:
    peers = {
        "OpenVINO": openvino.nms,
        "ONNX Runtime": onnxruntime.nms,
        "OpenCV": opencv.nms,
        "Paddle": paddle.nms,
        "torchvision": torchvision.nms,
        "TVM topi": topi.nms,
    }
    return {name: partial(peer, boxes, scores, iou) for name, peer in peers.items()}


def nms(count: int, side: float = 1333, per_object: int = 15) -> Benchmark:
    return nms_benchmark(*calls.nms(seeded(), count, side, per_object).tensors)


def nms_benchmark(boxes: Floats, scores: Floats, iou: float = 0.5) -> Benchmark:
    ours = Implementation(lambda: plain_nms(boxes, scores, iou))
    return Benchmark(ours, _nms_peers(boxes, scores, iou), indices_differ)


def map_nms() -> Benchmark:
    """In float64, at the coordinates of a UTM zone."""
    boxes, scores = calls.nms(seeded(), 6000).in_float64().tensors
    boxes = boxes / 10 + [500_000, 5_400_000] * 2
    peers = {name: peer for name, peer in _nms_peers(boxes, scores).items() if name in ("Paddle", "torchvision")}
    return Benchmark(Implementation(lambda: plain_nms(boxes, scores)), peers, indices_differ)


def paddle_nms() -> Benchmark:
    boxes, scores = calls.nms(seeded(), 1000).tensors
    call = Request("paddle.nms", [boxes], {"iou_threshold": 0.5, "scores": scores})
    return Benchmark(Implementation(call.bind()), _nms_peers(boxes, scores), indices_differ)


def torchvision_nms() -> Benchmark:
    call = calls.nms(seeded(), 1000)._replace(operator="torchvision.nms")
    return Benchmark(Implementation(call.bind()), _nms_peers(*call.tensors), indices_differ)


def batched_nms() -> Benchmark:
    boxes, scores = calls.nms(seeded(), 3000).tensors
    classes, iou = labels_by_place(boxes, 20), {"iou_threshold": 0.5}
    call = Request("torchvision.batched_nms", [boxes, scores, classes], iou)
    by_category = iou | {"scores": scores, "category_idxs": classes, "categories": list(range(20))}
    peers: Peers = {
        "torchvision": partial(torchvision.same_call, call),
        "OpenCV": partial(opencv.batched_nms, call),
        "Paddle": partial(paddle.operator, "nms", [boxes], by_category),
    }
    return Benchmark(Implementation(call.bind()), peers, indices_differ)


def multiclass_peers(call: Request) -> Peers:
    return {"OpenVINO": partial(openvino.multiclass_nms, call), "Paddle": partial(paddle.multiclass_nms, call)}


def _scan_benchmark(call: Request, peers: Peers) -> Benchmark:
    return Benchmark(Implementation(call.bind()), peers, detections_differ, read_once(call.tensors[1]))


def multiclass_nms(threshold: float, count: int = 8400, classes: int = 80) -> Benchmark:
    call = calls.multiclass_nms(seeded(), count, classes, threshold)
    return _scan_benchmark(call, multiclass_peers(call))


def multiclass_nms_per_class() -> Benchmark:
    call = calls.multiclass_nms_per_class(seeded(), 1000, 81)
    return _scan_benchmark(call, multiclass_peers(call))


def matrix_nms() -> Benchmark:
    call = calls.matrix_nms(seeded(), 8400, 80, 0.01)
    peers: Peers = {"OpenVINO": partial(openvino.matrix_nms, call), "Paddle": partial(paddle.same_call, call)}
    return _scan_benchmark(call, peers)


def onnx_nms() -> Benchmark:
    call = calls.onnx_nms(seeded(), 8400, 80, 0.01)
    peers: Peers = {
        "ONNX Runtime": partial(onnxruntime.non_max_suppression, call),
        "OpenVINO": partial(openvino.non_max_suppression, call),
    }
    return Benchmark(Implementation(call.bind()), peers, arrays_differ, read_once(call.tensors[1]))


def box_iou() -> Benchmark:
    call = calls.box_iou(seeded(), 100, 3000)
    peers: Peers = {"torchvision": partial(torchvision.same_call, call), "NumPy": partial(opencv.box_iou, call)}
    return dense_benchmark(call, peers)


def yolo_box(threshold: float) -> Benchmark:
    tensors = [noise_head(seeded(), 3, 80, 52, 52), np.array([[416, 416]], np.int32)]
    attributes = {"anchors": [10, 13, 16, 30, 33, 23], "class_num": 80, "conf_thresh": threshold, "downsample_ratio": 8}
    return paddle_benchmark(Request("paddle.yolo_box", tensors, attributes))
