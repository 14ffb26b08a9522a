"""Calls on YOLO heads."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from tvm_detops import YoloHead, YoloPipeline
from tvm_detops.bench.calls.call import Call
from tvm_detops.spec import scenes


def yolo_box(
    rng: Generator, anchors: int, classes: int, grid: tuple[int, int], threshold: float, iou_aware: bool
) -> Call:
    head = scenes.noise_head(rng, anchors, classes, *grid)
    ious = scenes.noise(rng, 1, (1, anchors * iou_aware, *grid)) - 3
    attributes = {
        "anchors": rng.integers(10, 200, 2 * anchors).tolist(),
        **{"class_num": classes, "conf_thresh": threshold, "downsample_ratio": 16, "scale_x_y": 1.05},
        **{"iou_aware": iou_aware, "iou_aware_factor": 0.4},
    }
    return Call("paddle.yolo_box", [np.concatenate([ious, head], axis=1), np.array([[480, 640]], np.int32)], attributes)


def scene(rng: Generator, pipeline: YoloPipeline, shapes: Sequence[tuple[int, ...]], objects: int) -> Call:
    side, classes = max(shapes[0][2:]) * pipeline.heads[0].stride, pipeline._classes
    planes = [(*size, head.stride) for head in pipeline.heads for size in head.anchors]
    found = [(box, int(rng.integers(classes))) for box in scenes.clustered_boxes(rng, objects, side, 1).tolist()]
    return Call(pipeline, scenes.heads_with_objects(rng, shapes, planes, classes, found), {})


def pipeline_for(shapes: Sequence[tuple[int, ...]], classes: int, side: int, threshold: float) -> YoloPipeline:
    """A model that has heads of these shapes, and an input about as large as `side`."""
    finest = max(shape[2:] for shape in shapes)
    least_stride, heads = 8 * math.ceil(side / (8 * max(finest))), []
    for _, channels, height, width in shapes:
        stride = math.ceil(least_stride * max(finest[0] / height, finest[1] / width))
        heads.append(YoloHead(stride, [(stride * (2 + anchor),) * 2 for anchor in range(channels // (5 + classes))]))
    return YoloPipeline(heads=heads, num_classes=classes, score_threshold=threshold, multi_label=threshold < 0.1)
