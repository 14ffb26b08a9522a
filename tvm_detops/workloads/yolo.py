"""Calls on YOLO heads."""

import numpy as np
from numpy.random import Generator

from tvm_detops.workloads import scenes
from tvm_detops.workloads.request import Request


def yolo_box(
    rng: Generator, anchors: int, classes: int, grid: tuple[int, int], threshold: float, iou_aware: bool
) -> Request:
    head = scenes.noise_head(rng, anchors, classes, *grid)
    ious = scenes.noise(rng, 1, (1, anchors * iou_aware, *grid)) - 3
    attributes = {
        "anchors": rng.integers(10, 200, 2 * anchors).tolist(),
        **{"class_num": classes, "conf_thresh": threshold, "downsample_ratio": 16, "scale_x_y": 1.05},
        **{"iou_aware": iou_aware, "iou_aware_factor": 0.4},
    }
    return Request(
        "paddle.yolo_box", [np.concatenate([ious, head], axis=1), np.array([[480, 640]], np.int32)], attributes
    )
