"""How time and memory grow when an input is ten times as large.

It is timed beside ten different small ones in turn. One alone would stay in the caches and the branch predictor.
"""

import math
import tracemalloc
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

from numpy.random import Generator

import tvm_detops
from tvm_detops.bench.measure import time_in_turn
from tvm_detops.bench.rows import cliffs
from tvm_detops.bench.rows.shared import seeded
from tvm_detops.workloads import operators, pipelines
from tvm_detops.workloads.operators import MOBILENET, SSD300, Layers
from tvm_detops.workloads.pipelines import Heads
from tvm_detops.workloads.request import Request


class Growth(NamedTuple):
    """Each of the last three is the larger input's over the smaller's."""

    name: str
    microseconds: float  # of the larger
    time: float
    memory: float
    n_log_n: float


def _nms(count: int, side: float, per_object: int, rng: Generator, scale: int) -> Request:
    return operators.nms(rng, count * scale, side * scale**0.5, per_object)


def _cliff(name: str, rng: Generator, scale: int) -> Request:
    *tensors, iou = cliffs.scene(rng, name, cliffs.COUNT * scale)
    return Request(tvm_detops.nms, tensors, {"iou_threshold": iou})


def _multiclass(threshold: float, rng: Generator, scale: int) -> Request:
    return operators.multiclass_nms(rng, 8400 * scale, 80, threshold)


def _yolo_box(threshold: float, rng: Generator, scale: int) -> Request:
    return operators.yolo_box(rng, 3, 80, (52, 52 * scale), threshold, False)


def _pipeline(make: Callable[..., Request], heads: Heads, rng: Generator, scale: int, **options: Any) -> Request:
    return make(rng, heads._replace(anchors=heads.anchors * scale, objects=heads.objects * scale), **options)


def _layers(layers: Layers, scale: int) -> Layers:
    grids, per_cell, *_ = layers
    return tuple(round(grid * scale**0.5) for grid in grids), per_cell, None


_YOLOV8 = partial(_pipeline, pipelines.decoded, Heads(8400, 80))
# By name: the smaller input's size, and the call at a scale. Boxes keep their density.
CALLS: dict[str, tuple[int, Callable[[Generator, int], Request]]] = {
    **{f"nms {count:,}": (count, partial(_nms, count, 1333, 15)) for count in (100, 1000, 6000, 30_000)},
    "nms 300,000": (300_000, partial(_nms, 300_000, 4200, 15)),
    "nms 10,000 sparse": (10_000, partial(_nms, 10_000, 20_000, 1)),
    **{f"yolo_box {threshold:g}": (689_520, partial(_yolo_box, threshold)) for threshold in (0.005, 0.0)},
    "prior_box": (8664, lambda rng, scale: operators.paddle_prior_box(round(38 * scale**0.5), [2.0, 3.0])),
    "yolov3 deploy": (127_500, partial(_pipeline, pipelines.yolo, Heads(1500, 80))),
    **{f"multiclass_nms {one}": (672_000, partial(_multiclass, one)) for one in (0.25, 0.01, 0.001)},
    "matrix_nms": (672_000, lambda rng, scale: operators.matrix_nms(rng, 8400 * scale, 80, 0.01)),
    "generate_proposals": (63_000, lambda rng, n: operators.generate_proposals(rng, (50, 84 * n), 6000 * n, 1000 * n)),
    "roi_align": (300, lambda rng, scale: operators.roi_align(rng, (256, 50, 84), 300 * scale, 7, 2)),
    "detection_output": (183_372, lambda rng, scale: operators.detection_output(rng, _layers(SSD300, scale), 21)),
    "tflite ssd": (
        174_447,
        lambda rng, n: operators.tflite_postprocess(rng, _layers(MOBILENET, n), 91, 0.3, False, "uint8"),
    ),
    "yolov8 deploy": (672_000, _YOLOV8),
    "yolov8 evaluate": (672_000, partial(_YOLOV8, score_threshold=0.001, iou_threshold=0.7, multi_label=True)),
    "yolov8 int8": (672_000, partial(_pipeline, pipelines.decoded, Heads(8400, 80, storage="int8"))),
    "yolov8 dfl": (672_000, partial(_pipeline, pipelines.dfl, Heads(8400, 80, storage="float16"))),
    **{f"nms {name}": (cliffs.COUNT, partial(_cliff, name)) for name in cliffs.SCENES},
}


def measure_growth(name: str, seconds: float) -> Growth:
    size, make = CALLS[name]
    rng = seeded()
    smaller, larger = [make(rng, 1).bind() for _ in range(10)], make(rng, 10).bind()

    def ten_small() -> None:
        for call in smaller:
            call()

    ten_small()
    larger()
    ten, large = (one.minimum_us for one in time_in_turn({"ten": ten_small, "one": larger}, seconds).values())
    small, memory = ten / 10, _peak_bytes(larger) / _peak_bytes(smaller[0])
    return Growth(name, large, large / small, memory, 10 * math.log(10 * size) / math.log(size))


def _peak_bytes(call: Callable[[], Any]) -> int:
    """Of scratch and results. A new thread has no scratch yet."""
    tracemalloc.start()
    try:
        with ThreadPoolExecutor(1) as thread:
            thread.submit(call).result()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
