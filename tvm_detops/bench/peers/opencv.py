"""What a careful user writes with NumPy and OpenCV."""

from typing import Any

import numpy as np

from tvm_detops.bench.measure import Implementation, only_up_to
from tvm_detops.bench.peers import numpy_heads
from tvm_detops.workloads.request import Request
from tvm_detops.workloads.scenes import Floats

MOST_BATCHED = 400  # NMSBoxesBatched compares boxes of different classes too, so many are better split by class


def _opencv() -> Any:
    import cv2

    cv2.setNumThreads(1)
    return cv2


def _rectangles(boxes: Floats) -> Any:
    return np.hstack([boxes[:, :2], boxes[:, 2:].astype(np.float64) - boxes[:, :2]])


def nms(boxes: Floats, scores: Floats, iou: float) -> Implementation:
    only_up_to(30_000, boxes)
    dnn, rectangles = _opencv().dnn, _rectangles(boxes)
    return Implementation(lambda: dnn.NMSBoxes(rectangles, scores, 0.0, iou), np.ravel)


def batched_nms(call: Request) -> Implementation:
    (boxes, scores, classes), iou = call.tensors, call.attributes["iou_threshold"]
    # It keeps classes apart by shifting their boxes, which fails for negative coordinates.
    dnn, rectangles, labels = _opencv().dnn, _rectangles(boxes - np.float64(boxes.min())), classes.astype(np.int32)
    return Implementation(lambda: dnn.NMSBoxesBatched(rectangles, scores, labels, 0.0, iou), np.ravel)


def box_iou(call: Request) -> Implementation:
    first, second = call.tensors

    def overlaps() -> Any:
        (left, top, right, bottom), (x1, y1, x2, y2) = first.T[:, :, None], second.T.copy()
        width, height = np.minimum(right, x2) - np.maximum(left, x1), np.minimum(bottom, y2) - np.maximum(top, y1)
        shared = np.maximum(width, 0) * np.maximum(height, 0)
        return shared / ((right - left) * (bottom - top) + (x2 - x1) * (y2 - y1) - shared)

    return Implementation(overlaps)


def pipeline(call: Request) -> Implementation:
    """NumPy finds the candidates, and OpenCV suppresses them by class."""
    settings: Any = call.operator
    dnn, iou = _opencv().dnn, settings.iou_threshold

    def suppress(boxes: Any, scores: Any, classes: Any) -> Any:
        if len(scores) <= MOST_BATCHED:
            return dnn.NMSBoxesBatched(boxes, scores, classes, 0.0, iou)
        order = np.argsort(classes, kind="stable")
        groups = np.split(order, np.flatnonzero(np.diff(classes[order])) + 1)
        kept = np.concatenate([group[dnn.NMSBoxes(boxes[group], scores[group], 0.0, iou)] for group in groups])
        return kept[np.lexsort((kept, -scores[kept]))]

    return Implementation(numpy_heads.detector(call, suppress))
