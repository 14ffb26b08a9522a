"""Rows on finished boxes."""

from functools import partial

from tvm_detops import nms as plain_nms
from tvm_detops.bench.compare import arrays_differ, detections_differ, indices_differ
from tvm_detops.bench.measure import Benchmark, Implementation
from tvm_detops.bench.peers import onnxruntime, opencv, openvino, paddle, topi, torchvision
from tvm_detops.bench.rows.shared import Peers, dense_benchmark, paddle_benchmark, read_once, seeded
from tvm_detops.workloads import boxes as calls
from tvm_detops.workloads.request import Request
from tvm_detops.workloads.scenes import Floats, labels_by_place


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
    boxes, scores = calls.nms(seeded(), count, side, per_object).tensors
    return nms_benchmark(boxes, scores, 0.5)


def nms_benchmark(boxes: Floats, scores: Floats, iou: float) -> Benchmark:
    return Benchmark(
        Implementation(lambda: plain_nms(boxes, scores, iou)), _nms_peers(boxes, scores, iou), indices_differ
    )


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
    return _scan_benchmark(
        call, {"OpenVINO": partial(openvino.matrix_nms, call), "Paddle": partial(paddle.same_call, call)}
    )


def onnx_nms() -> Benchmark:
    call = calls.onnx_nms(seeded(), 8400, 80, 0.01)
    peers: Peers = {
        "ONNX Runtime": partial(onnxruntime.non_max_suppression, call),
        "OpenVINO": partial(openvino.non_max_suppression, call),
    }
    return Benchmark(Implementation(call.bind()), peers, arrays_differ, read_once(call.tensors[1]))


def box_iou() -> Benchmark:
    call = calls.box_iou(seeded(), 100, 3000)
    return dense_benchmark(
        call, {"torchvision": partial(torchvision.same_call, call), "NumPy": partial(opencv.box_iou, call)}
    )


def box_encode() -> Benchmark:
    return paddle_benchmark(calls.box_encode(seeded(), 8, 8732))


def box_decode() -> Benchmark:
    return paddle_benchmark(calls.box_decode(seeded(), 1, 8732, axis=0))
