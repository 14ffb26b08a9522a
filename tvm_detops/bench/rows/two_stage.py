"""Rows of a two-stage detector, on an 800-pixel picture."""

from functools import partial
from typing import Any

import numpy as np

from tvm_detops.bench.compare import arrays_differ, detections_differ
from tvm_detops.bench.measure import Benchmark, Implementation
from tvm_detops.bench.peers import onnxruntime, openvino, paddle, torchvision
from tvm_detops.bench.rows.boxes import multiclass_peers
from tvm_detops.bench.rows.shared import Peers, answered_as, dense_benchmark, read_once, seeded
from tvm_detops.workloads import two_stage as calls
from tvm_detops.workloads.boxes import multiclass_nms_per_class
from tvm_detops.workloads.request import Request

GRID = 50, 84
# Libraries round a sample's position differently, and the features are noise, so that shows in full.
_pooled_differ = partial(arrays_differ, slack=1e-5)


def _proposal_peers(call: Request) -> Peers:
    return {"OpenVINO": partial(openvino.generate_proposals, call), "Paddle": partial(paddle.same_call, call)}


def generate_proposals() -> Benchmark:
    call = calls.generate_proposals(seeded(), GRID, 6000, 1000)
    return Benchmark(Implementation(call.bind()), _proposal_peers(call), arrays_differ)


def nnapi_proposals() -> Benchmark:
    call = calls.generate_proposals(seeded(), GRID, 6000, 300)
    ours = Implementation(calls.nnapi_proposals(call, "float32", "nchw").bind(), lambda outputs: outputs[:2])
    peers = answered_as(lambda outputs: [outputs[1][:, 0], outputs[0]], _proposal_peers(call))
    return Benchmark(ours, peers, arrays_differ)


def nnapi_hard_nms() -> Benchmark:
    def as_rows(outputs: Any) -> Any:
        scores, boxes, classes, _ = outputs
        return np.column_stack([classes, scores, boxes])

    call = multiclass_nms_per_class(seeded(), 1000, 81)
    ours = Implementation(calls.nnapi_nms(call, "float32", "hard").bind(), as_rows)
    return Benchmark(ours, multiclass_peers(call), detections_differ, read_once(call.tensors[1]))


def nnapi_soft_nms() -> Benchmark:
    call = calls.nnapi_nms(multiclass_nms_per_class(seeded(), 1000, 81), "float32", "gaussian")
    return Benchmark(Implementation(call.bind()), {}, arrays_differ, read_once(call.tensors[0]))


def collect_fpn_proposals() -> Benchmark:
    call = calls.collect_fpn_proposals(seeded(), 5, 1000, 1000)
    return dense_benchmark(call, {"Paddle": partial(paddle.collect_fpn_proposals, call)})


def _pooling_peers(call: Request) -> Peers:
    return {
        "torchvision": partial(torchvision.same_call, calls.torchvision_roi_align(call)),
        "OpenVINO": partial(openvino.roi_align, call),
        "ONNX Runtime": partial(onnxruntime.roi_align, call),
        "Paddle": partial(paddle.same_call, calls.paddle_roi_align(call)),
    }


def torchvision_roi_align(shape: tuple[int, int, int] = (256, *GRID), count: int = 300, size: int = 7) -> Benchmark:
    call = calls.roi_align(seeded(), shape, count, size, 2)
    return Benchmark(Implementation(calls.torchvision_roi_align(call).bind()), _pooling_peers(call), _pooled_differ)


def paddle_roi_align() -> Benchmark:
    """A mask head's pooling, with as many samples as each box needs."""
    call = calls.roi_align(seeded(), (256, *GRID), 100, 14, 0)
    return Benchmark(Implementation(calls.paddle_roi_align(call).bind()), _pooling_peers(call), _pooled_differ)


def onnx_roi_align_max() -> Benchmark:
    """OpenVINO's max is another operator: it interpolates first."""
    call = calls.roi_align(seeded(), (256, *GRID), 300, 7, 2).but(mode="max")
    peers: Peers = {"ONNX Runtime": partial(onnxruntime.roi_align, call)}
    return Benchmark(Implementation(call.bind()), peers, _pooled_differ)
