"""From one image's decoded anchors to its detections."""

from types import SimpleNamespace

import numpy as np

from references.nms import iou, nms
from references.stages import F, best_first, exp


def _passes(settings, scores):
    return (np.greater_equal if settings.tflite_rules else np.greater)(scores, F(settings.score_threshold))


def _candidates(settings, anchors):
    """(indices, classes), in the order that settles a tie."""
    labels = np.arange(settings.num_classes)
    passing = _passes(settings, anchors.scores) & _passes(settings, anchors.objectness)[:, None]
    if settings.background == "class_0":
        passing[:, 0] = False
    if not settings.multi_label:
        passing &= labels == np.where(passing, anchors.scores, -np.inf).argmax(1)[:, None]
    if settings.classes is not None:
        passing &= np.isin(labels, settings.classes)
    indices, classes = (
        np.nonzero(passing.T)[::-1] if settings.tflite_rules and settings.multi_label else passing.nonzero()
    )
    best = np.sort(best_first(anchors.scores[indices, classes])[: settings.pre_nms_top_k])
    best = best[~np.isnan(anchors.boxes[indices[best]]).any(1)]
    return indices[best], classes[best]


def _decay(settings, overlaps):
    overlaps = np.where(np.isnan(overlaps), 0, overlaps)
    if settings.soft_nms == "linear":
        return np.where(overlaps > F(settings.iou_threshold), 1 - overlaps, 1)
    return exp(-(overlaps * overlaps) / F(settings.soft_sigma))


def _soft_nms(settings, boxes, scores, groups):
    """Lowers `scores`. No score ever rises, so the best of all groups in turn come in the pooled order."""
    waiting, kept = np.arange(len(scores)), []
    while len(waiting) and len(kept) != settings.max_detections:
        best = waiting[scores[waiting].argmax()]
        kept.append(best)
        waiting = waiting[waiting != best]
        same_group = waiting[groups[waiting] == groups[best]]
        scores[same_group] *= _decay(settings, iou(boxes[best], boxes[same_group]))
        waiting = waiting[_passes(settings, scores[waiting])]
    return np.array(kept, np.int64)


def _in_picture(points, size, scale, padding):
    return ((points - F(padding)) / F(scale)).clip(0, F(size))


def detections(settings, anchors, picture):
    indices, classes = _candidates(settings, anchors)
    boxes, scores = anchors.boxes[indices], anchors.scores[indices, classes]
    groups = np.zeros_like(classes) if settings.class_agnostic else classes
    if settings.soft_nms:
        kept = _soft_nms(settings, boxes, scores, groups)
    else:
        kept = nms(boxes, scores, settings.iou_threshold, groups, None, settings.max_detections)
    boxes, keypoints = boxes[kept], anchors.keypoints[indices[kept]]
    if picture:
        boxes = _in_picture(boxes.reshape(-1, 2), *picture).reshape(-1, 4)
        keypoints[..., :2] = _in_picture(keypoints[..., :2], *picture)
    return SimpleNamespace(
        boxes=boxes,
        scores=scores[kept],
        classes=classes[kept],
        indices=indices[kept],
        keypoints=keypoints if settings.keypoints else None,
        extras=anchors.extras[indices[kept]] if settings.extra_channels else None,
    )
