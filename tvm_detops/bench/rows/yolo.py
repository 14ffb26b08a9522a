"""Rows on YOLO heads."""

import numpy as np

from tvm_detops.bench.measure import Benchmark
from tvm_detops.bench.rows.shared import paddle_benchmark, seeded
from tvm_detops.workloads import scenes
from tvm_detops.workloads.request import Request


def yolo_box(threshold: float) -> Benchmark:
    tensors = [scenes.noise_head(seeded(), 3, 80, 52, 52), np.array([[416, 416]], np.int32)]
    attributes = {"anchors": [10, 13, 16, 30, 33, 23], "class_num": 80, "conf_thresh": threshold, "downsample_ratio": 8}
    return paddle_benchmark(Request("paddle.yolo_box", tensors, attributes))
