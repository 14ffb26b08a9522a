"""Greedy NMS, one kept box at a time, in float32 or the given `precision`."""

import numpy as np

F = np.float32


def to_corners(boxes, box_format, precision=F):
    boxes = np.asarray(boxes, precision).reshape(-1, 4)
    position, size = boxes[:, :2], boxes[:, 2:]
    if box_format == "xywh":
        return np.hstack([position, position + size])
    if box_format == "cxcywh":
        return np.hstack([position - size / F(2), position + size / F(2)])
    return boxes


def iou(box, others):
    sides = np.minimum(box[2:], others[:, 2:]) - np.maximum(box[:2], others[:, :2])
    shared = np.maximum(sides[:, 0], 0) * np.maximum(sides[:, 1], 0)
    areas = (others[:, 2] - others[:, 0]) * (others[:, 3] - others[:, 1])
    return shared / ((box[2] - box[0]) * (box[3] - box[1]) + areas - shared)


@np.errstate(all="ignore")
def nms(
    boxes,
    scores,
    iou_threshold=0.5,
    classes=None,
    score_threshold=None,
    max_detections=None,
    box_format="xyxy",
    precision=F,
):
    boxes, scores = to_corners(boxes, box_format, precision), np.asarray(scores, precision)
    classes = np.zeros(len(scores)) if classes is None else np.asarray(classes)
    passing = np.flatnonzero(~np.isnan(scores) if score_threshold is None else scores > precision(score_threshold))
    waiting, kept = passing[np.argsort(-scores[passing], kind="stable")], []
    while len(waiting) and len(kept) != max_detections:
        best, waiting = waiting[0], waiting[1:]
        kept.append(best)
        beaten = (iou(boxes[best], boxes[waiting]) > precision(iou_threshold)) & (classes[waiting] == classes[best])
        waiting = waiting[~beaten]
    return np.array(kept, np.int64)
