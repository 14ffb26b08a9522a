"""What a careful user writes with NumPy and OpenCV."""

from typing import Any

import numpy as np

from tvm_detops.bench.calls.call import Call
from tvm_detops.bench.measure import Contender
from tvm_detops.bench.peers.limits import only_up_to
from tvm_detops.pipelines import YoloPipeline
from tvm_detops.spec.scenes import Floats


def _opencv() -> Any:
    import cv2

    cv2.setNumThreads(1)
    return cv2


def _rectangles(boxes: Floats) -> Any:
    return np.hstack([boxes[:, :2], boxes[:, 2:].astype(np.float64) - boxes[:, :2]])


def nms(boxes: Floats, scores: Floats, iou: float) -> Contender:
    only_up_to(30_000, boxes)
    dnn, rectangles = _opencv().dnn, _rectangles(boxes)
    return Contender(lambda: dnn.NMSBoxes(rectangles, scores, 0.0, iou), np.ravel)


def batched_nms(call: Call) -> Contender:
    (boxes, scores, classes), iou = call.tensors, call.attributes["iou_threshold"]
    # It keeps classes apart by shifting their boxes, which fails for negative coordinates.
    dnn, rectangles, labels = _opencv().dnn, _rectangles(boxes - np.float64(boxes.min())), classes.astype(np.int32)
    return Contender(lambda: dnn.NMSBoxesBatched(rectangles, scores, labels, 0.0, iou), np.ravel)


def box_iou(call: Call) -> Contender:
    first, second = call.tensors

    def overlaps() -> Any:
        (left, top, right, bottom), (x1, y1, x2, y2) = first.T[:, :, None], second.T.copy()
        width, height = np.minimum(right, x2) - np.maximum(left, x1), np.minimum(bottom, y2) - np.maximum(top, y1)
        shared = np.maximum(width, 0) * np.maximum(height, 0)
        return shared / ((right - left) * (bottom - top) + (x2 - x1) * (y2 - y1) - shared)

    return Contender(overlaps)


def yolo(pipeline: YoloPipeline, heads: list[Floats]) -> Contender:
    """Thresholds raw objectness, decodes only the survivors, then runs OpenCV's NMS by class."""
    dnn, threshold = _opencv().dnn, pipeline.score_threshold
    cut = np.log(threshold / (1 - threshold))
    anchors = [np.array(head.anchors, np.float32) for head in pipeline.heads]

    def detect() -> list[Any]:
        rows, cells, sizes, strides = [], [], [], []
        for logits, head, anchor_sizes in zip(heads, pipeline.heads, anchors, strict=True):
            planes = logits.reshape(len(anchor_sizes), -1, *logits.shape[2:])
            anchor, row, column = np.nonzero(planes[:, 4] > cut)
            rows.append(planes[anchor, :, row, column])
            cells.append(np.array([column, row]).T)
            sizes.append(anchor_sizes[anchor])
            strides += [head.stride] * len(anchor)
        raw = np.concatenate(rows)
        probabilities = 1 / (1 + np.exp(-raw))
        scores = probabilities[:, 4:5] * probabilities[:, 5:]
        which, classes = np.nonzero(scores > threshold)
        size = np.exp(raw[:, 2:4]) * np.concatenate(sizes)
        corner = (probabilities[:, :2] + np.concatenate(cells)) * np.array(strides)[:, None] - size / 2
        boxes, scores = np.concatenate([corner, size], axis=1)[which], scores[which, classes]
        kept = dnn.NMSBoxesBatched(boxes, scores, classes, threshold, pipeline.iou_threshold)[: pipeline.max_detections]
        boxes = boxes[kept]
        boxes[:, 2:] += boxes[:, :2]
        return [boxes, scores[kept], classes[kept]]

    return Contender(detect)
