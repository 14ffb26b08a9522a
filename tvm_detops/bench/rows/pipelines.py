"""Rows on whole pipelines."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tvm_detops import Quantized, YoloHead, YoloPipeline
from tvm_detops.bench.measure import Benchmark, Implementation
from tvm_detops.bench.peers import onnxruntime, opencv
from tvm_detops.bench.rows.shared import Peers, beside, on_sample, read_once, seeded
from tvm_detops.workloads import pipelines as calls
from tvm_detops.workloads.pipelines import Heads
from tvm_detops.workloads.request import Request

# Smaller than usual where OpenCV's quadratic NMS would take seconds.
CROWDS: dict[str, tuple[Callable[..., Request], Heads]] = {
    "yolo_anchors": (calls.yolo, Heads(10_647, 80)),
    "yolo_decoded": (calls.decoded, Heads(8400, 80)),
    "yolo_dfl": (calls.dfl, Heads(8400, 80)),
    "yolox": (calls.yolox, Heads(8400, 80, "nhwc")),
    "ssd": (partial(calls.ssd, score_threshold=0.01, multi_label=True), Heads(1917, 21, "nhwc")),
}


def benchmark(call: Request, peers: Peers | None = None, **others: Any) -> Benchmark:
    """Beside NumPy with OpenCV, and any further `peers`."""
    ours = Implementation(call.bind(), lambda found: [found[0].boxes, found[0].scores, found[0].classes])
    return beside(call, {"NumPy + cv2": opencv.pipeline, **(peers or {})}, ours=ours, **others)


def yolov3_deploy() -> Benchmark:
    heads = [YoloHead(32, [(115, 73), (119, 199), (242, 238)]), YoloHead(16, [(12, 18), (37, 49), (52, 132)])]
    pipeline = YoloPipeline(heads=heads, num_classes=80, input_size=(320, 320), max_detections=100, multi_label=True)
    call, note = on_sample("yolo_fastest_xl", Request(pipeline, calls.yolo_heads(seeded(), pipeline, 5), {}))
    return benchmark(call, note=note)


def _read_scores(call: Request) -> Callable[[], Any]:
    """Of 80 classes that end each head's channels. NumPy reads float16 at the memory's speed only as integers."""
    planes = [(tensor.data if isinstance(tensor, Quantized) else tensor)[0, -80:] for tensor in call.tensors]
    reads = [read_once(one.view(np.uint16) if one.dtype == np.float16 else one) for one in planes]
    return lambda: [read() for read in reads]


def yolov8(sample: str, make: Callable[..., Request], storage: Any = "float32", **options: Any) -> Benchmark:
    call, note = on_sample(sample, make(seeded(), Heads(8400, 80, storage=storage), **options))
    return benchmark(call, {"ONNX Runtime": onnxruntime.pipeline}, floor=_read_scores(call), note=note)


def ssd_softmax() -> Benchmark:
    call = calls.ssd(seeded(), Heads(8732, 21, "nhwc"), multi_label=True, max_detections=200)
    return benchmark(call, floor=read_once(call.tensors[1]))
