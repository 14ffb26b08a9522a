"""Rows of the operators. A two-stage detector's are on an 800-pixel picture, and our priors come from the cache."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tvm_detops import nms as plain_nms
from tvm_detops.bench.measure import (
    Benchmark,
    Difference,
    Implementation,
    arrays_differ,
    as_arrays,
    detections_differ,
    indices_differ,
)
from tvm_detops.bench.peers import litert, onnxruntime, opencv, openvino, paddle, topi, torchvision
from tvm_detops.bench.rows.shared import GENERATED, Peers, beside, read_once, read_sample, seeded
from tvm_detops.workloads import operators as calls
from tvm_detops.workloads.request import Request
from tvm_detops.workloads.scenes import Floats, noise_head

GRID = 50, 84
SSD_LAYER = 38, (2.0, 3.0)  # 38 x 38 x 6
# Libraries round a sample's position differently, and the features are noise, so that shows in full.
pooled_differ = partial(arrays_differ, slack=1e-5)

NMS_PEERS = {
    "OpenVINO": openvino.nms,
    "ONNX Runtime": onnxruntime.nms,
    "OpenCV": opencv.nms,
    "Paddle": paddle.nms,
    "torchvision": torchvision.nms,
    "TVM topi": topi.nms,
}
# By operator. No installable library has one that is not here.
PEERS: dict[Any, Peers] = {
    **{
        f"paddle.{name}": {"Paddle": paddle.same_call}
        for name in ("yolo_box", "prior_box", "box_coder", "distribute_fpn_proposals")
    },
    "paddle.anchor_generator": {"Paddle": paddle.anchor_generator},
    "paddle.collect_fpn_proposals": {"Paddle": paddle.collect_fpn_proposals},
    "paddle.generate_proposals": {"OpenVINO": openvino.generate_proposals, "Paddle": paddle.same_call},
    "paddle.matrix_nms": {"OpenVINO": openvino.matrix_nms, "Paddle": paddle.same_call},
    "paddle.multiclass_nms": {"OpenVINO": openvino.multiclass_nms, "Paddle": paddle.multiclass_nms},
    "caffe.detection_output": {"OpenVINO": openvino.detection_output},
    "onnx.non_max_suppression": {
        "ONNX Runtime": onnxruntime.non_max_suppression,
        "OpenVINO": openvino.non_max_suppression,
    },
    "onnx.roi_align": {
        "torchvision": lambda call: torchvision.same_call(calls.torchvision_roi_align(call)),
        "OpenVINO": openvino.roi_align,
        "ONNX Runtime": onnxruntime.roi_align,
        "Paddle": lambda call: paddle.same_call(calls.paddle_roi_align(call)),
    },
    "tflite.detection_postprocess": {"LiteRT": litert.detection_postprocess},
    "torchvision.batched_nms": {
        "torchvision": torchvision.same_call,
        "OpenCV": opencv.batched_nms,
        "Paddle": paddle.batched_nms,
    },
    "torchvision.box_iou": {"torchvision": torchvision.same_call, "NumPy": opencv.box_iou},
}


def benchmark(call: Request, **others: Any) -> Benchmark:
    return beside(call, PEERS.get(call.operator, {}), **others)


def dense(call: Request, peers: Peers | None = None, **others: Any) -> Benchmark:
    """For an operator whose floor is one write of its outputs."""
    as_bytes: list[Any] = [output.copy().view(np.uint8) for output in as_arrays(call.bind()())]
    peers = peers or PEERS.get(call.operator, {})
    return beside(call, peers, floor=lambda: [output.fill(0) for output in as_bytes], **others)


def scan(call: Request, difference: Difference = detections_differ, **others: Any) -> Benchmark:
    """For an operator whose floor is one read of the scores, which are its second tensor."""
    return benchmark(call, difference=difference, floor=read_once(call.tensors[1]), **others)


def _in_view(view: Callable[[Any], Any], difference: Difference = arrays_differ) -> Difference:
    """Compares only this view of each answer."""
    return lambda ours, theirs: difference(view(ours), view(theirs))


def nms(count: int, side: float = 1333, per_object: int = 15) -> Benchmark:
    return nms_benchmark(*calls.nms(seeded(), count, side, per_object).tensors)


def nms_benchmark(boxes: Floats, scores: Floats, iou: float = 0.5) -> Benchmark:
    ours = Implementation(lambda: plain_nms(boxes, scores, iou))
    return Benchmark(
        ours, {name: partial(peer, boxes, scores, iou) for name, peer in NMS_PEERS.items()}, indices_differ
    )


def map_nms() -> Benchmark:
    """In float64, at the coordinates of a UTM zone."""
    boxes, scores = calls.nms(seeded(), 6000).in_float64().tensors
    whole = nms_benchmark(boxes / 10 + [500_000, 5_400_000] * 2, scores)
    return whole._replace(peers={name: whole.peers[name] for name in ("Paddle", "torchvision")})


def paddle_nms() -> Benchmark:
    boxes, scores = calls.nms(seeded(), 1000).tensors
    call = Request("paddle.nms", [boxes], {"iou_threshold": 0.5, "scores": scores})
    return nms_benchmark(boxes, scores)._replace(ours=Implementation(call.bind()))


def torchvision_nms() -> Benchmark:
    call = calls.nms(seeded(), 1000)._replace(operator="torchvision.nms")
    return nms_benchmark(*call.tensors)._replace(ours=Implementation(call.bind()))


def batched_nms() -> Benchmark:
    return benchmark(calls.batched_nms(seeded(), 3000), difference=indices_differ)


def yolo_box(threshold: float) -> Benchmark:
    tensors = [noise_head(seeded(), 3, 80, 52, 52), np.array([[416, 416]], np.int32)]
    attributes = {"anchors": [10, 13, 16, 30, 33, 23], "class_num": 80, "conf_thresh": threshold, "downsample_ratio": 8}
    return dense(Request("paddle.yolo_box", tensors, attributes))


def priors_in_caffes_order(make: Callable[..., Request]) -> Benchmark:
    """Each library gives them in another shape."""
    peers: Peers = {
        "OpenVINO": lambda _: openvino.prior_box(calls.caffe_prior_box(*SSD_LAYER)),
        "Paddle": lambda _: paddle.same_call(calls.paddle_prior_box(*SSD_LAYER).but(min_max_aspect_ratios_order=True)),
    }
    return dense(make(*SSD_LAYER), peers, difference=_in_view(lambda outputs: np.ravel(as_arrays(outputs))))


def detection_output() -> Benchmark:
    without_image = _in_view(lambda rows: rows[:, 1:], detections_differ)
    return scan(calls.detection_output(seeded(), calls.SSD300, 21), without_image)


def _used_rows(outputs: Any) -> list[Any]:
    """Boxes, classes and scores. LiteRT leaves the rows after the count unwritten."""
    *columns, count = outputs
    return [column[0, : int(count[0])] for column in columns]


def tflite_ssd(case: str) -> Benchmark:
    if sample := read_sample("ssd_mobilenet_v1_uint8"):
        tensors, cases = sample
        options = {name: value for name, value in cases[case].items() if not name.startswith("_")}
        inputs = [tensors[name] for name in ("box_encodings", "class_scores", "anchors")]
        call = Request("tflite.detection_postprocess", inputs, options)
    else:
        call = calls.tflite_postprocess(seeded(), calls.MOBILENET, 91, 0.25, case == "regular", "uint8")
    return scan(call, _in_view(_used_rows), note="" if sample else GENERATED)


def nnapi_postprocess() -> Benchmark:
    def as_tflite(outputs: Any) -> list[Any]:
        scores, boxes, classes, count = outputs
        return [boxes, classes, scores, count]

    settings = calls.MOBILENET, 91, 0.25, False, "float32"
    ours = Implementation(calls.nnapi_postprocess(seeded(), *settings).bind(), as_tflite)
    return scan(calls.tflite_postprocess(seeded(), *settings), _in_view(_used_rows), ours=ours)


def nnapi_proposals() -> Benchmark:
    def as_paddle(outputs: Any) -> list[Any]:
        scores, boxes, _ = outputs
        return [boxes, scores[:, None], np.array([len(boxes)])]

    ours = Implementation(calls.nnapi_proposals(seeded(), GRID, 6000, 300, "nchw", "float32").bind(), as_paddle)
    return benchmark(calls.generate_proposals(seeded(), GRID, 6000, 300), ours=ours)


def nnapi_hard_nms() -> Benchmark:
    def as_paddle(outputs: Any) -> Any:
        scores, boxes, classes, _ = outputs
        return np.column_stack([classes, scores, boxes])

    ours = Implementation(calls.nnapi_nms(seeded(), 1000, 81, 0.05, "hard", "float32").bind(), as_paddle)
    return scan(calls.multiclass_nms_per_class(seeded(), 1000, 81, 0.05), ours=ours)


def nnapi_soft_nms() -> Benchmark:
    call = calls.nnapi_nms(seeded(), 1000, 81, 0.05, "gaussian", "float32")
    return benchmark(call, floor=read_once(call.tensors[0]))


def roi_align(
    ours: Callable[[Request], Request], shape: tuple[int, int, int], count: int, size: int, samples: int
) -> Benchmark:
    """`ours` turns ONNX's call into the one that is timed."""
    call = calls.roi_align(seeded(), shape, count, size, samples)
    return benchmark(call, difference=pooled_differ, ours=Implementation(ours(call).bind()))


def onnx_roi_align_max() -> Benchmark:
    """OpenVINO's max is another operator: it interpolates first."""
    call = calls.roi_align(seeded(), (256, *GRID), 300, 7, 2).but(mode="max")
    return beside(call, {"ONNX Runtime": onnxruntime.roi_align}, pooled_differ)
