"""Detectors of rotated boxes. An anchor's box is cx, cy, width, height and radians."""

from types import SimpleNamespace

import numpy as np

from references.pipelines import anchor_free
from references.pipelines.anchors import activated, assemble, unit
from references.pipelines.parts import by_role
from references.rotated import box_iou_rotated, corners
from references.stages import F, softmax

DEFAULTS = {"box_units": "pixels", "nms": "fast", "iou_rule": "probiou", "iou_threshold": 0.7}
TINY = F(1e-7)


def _listed(settings, tensors, widths):
    values = by_role(settings, tensors, settings.parts or ["+".join(widths)], widths)[0]
    return values, np.hstack([values["boxes"] * np.tile(unit(settings, settings.box_units), 2), values["angles"]])


def _assemble(settings, boxes, classes, levels=0):
    return assemble(settings, boxes, None, classes, boxes[:, :0], lambda points: points, levels)


def decode(settings, *tensors):
    values, boxes = _listed(settings, tensors, {"boxes": 4, "classes": settings.num_classes, "angles": 1})
    return _assemble(settings, boxes, activated(settings, "classes", values["classes"]))


def decode_rows(settings, *tensors):
    values, boxes = _listed(settings, tensors, {"boxes": 4, "scores": 1, "classes": 1, "angles": 1})
    is_own = np.floor(values["classes"] + 0.5) == np.arange(settings.num_classes)
    return _assemble(settings, boxes, np.where(is_own, values["scores"], np.nan))


def decode_dfl(settings, *tensors):
    widths = {"boxes": 4 * settings.bins, "classes": settings.num_classes, "angles": 1}
    values, cell, stride, levels = anchor_free.gather(settings, tensors, widths)
    sides, angle = values["boxes"], values["angles"]
    if settings.bins > 1:
        sides = F((softmax(sides.reshape(-1, 4, settings.bins)) * np.arange(settings.bins)).sum(-1))
    sides = sides / stride if settings.box_units == "pixels" else sides
    if settings.angle_coding == "yolov8":
        angle = (activated(settings, "angles", angle) - F(0.25)) * F(np.pi)
    along, across = np.split((sides[:, 2:] - sides[:, :2]) / 2, 2, 1)
    shift = np.hstack([along * np.cos(angle) - across * np.sin(angle), along * np.sin(angle) + across * np.cos(angle)])
    in_cells = np.hstack([cell + F(settings.cell_centre) + shift, sides[:, :2] + sides[:, 2:]])
    classes = activated(settings, "classes", values["classes"])
    return _assemble(settings, np.hstack([in_cells * stride, angle]), classes, levels)


def _covariance(boxes):
    along, across = boxes[..., 2] ** 2 / 12, boxes[..., 3] ** 2 / 12
    cos, sin = np.cos(boxes[..., 4]), np.sin(boxes[..., 4])
    xx, yy, xy = along * cos**2 + across * sin**2, along * sin**2 + across * cos**2, (along - across) * cos * sin
    return np.array([xx, yy, xy]), np.maximum(xx * yy - xy**2, 0)


def probiou(box, others):
    (own, own_determinant), (theirs, determinants) = _covariance(box), _covariance(others)
    (xx, yy, xy), (dx, dy) = own[:, None] + theirs, (box[:2] - others[:, :2]).T
    spread = xx * yy - xy**2
    distance = ((xx * dy**2 + yy * dx**2) / 4 - xy * dx * dy / 2) / (spread + TINY)
    distance += np.log(spread / (4 * np.sqrt(own_determinant * determinants) + TINY) + TINY) / 2
    return 1 - np.sqrt(1 - np.exp(-distance.clip(TINY, 100)) + TINY)


def _kept(settings, boxes, groups):
    """Of candidates that come best first. Under the fast rule, a box that is dropped suppresses too."""

    def overlapping(one, others):
        if settings.nms == "none":
            return np.zeros(len(others), bool)
        is_exact = settings.iou_rule == "exact"
        overlaps = F(box_iou_rotated(boxes[one], boxes[others])[0]) if is_exact else probiou(boxes[one], boxes[others])
        return (overlaps > F(settings.iou_threshold)) & (groups[others] == groups[one])

    waiting, kept = np.arange(len(boxes)), []
    while len(waiting) and len(kept) != settings.max_detections:
        best, waiting = waiting[0], waiting[1:]
        if settings.nms != "fast" or not overlapping(best, np.arange(best)).any():
            kept.append(best)
        waiting = waiting[~overlapping(best, waiting)]
    return np.array(kept, np.int64)


def _in_picture(boxes, size, scale, padding):
    """The boxes and their corners. Stretched, a box has the parallelogram's longer side, and its area."""
    centres = (boxes[:, :2] - padding) / scale
    if abs(scale[0] - scale[1]) * min(size) <= 1:
        return (mapped := np.c_[centres, boxes[:, 2:4] / scale, boxes[:, 4]]), corners(mapped)
    along, across = (np.c_[np.cos(boxes[:, 4] + turn), np.sin(boxes[:, 4] + turn)] / scale for turn in (0, np.pi / 2))
    gains = np.c_[np.hypot(*along.T), np.hypot(*across.T)]
    is_wide = (boxes[:, 2] * gains[:, 0] >= boxes[:, 3] * gains[:, 1])[:, None]
    gains = np.where(is_wide == [True, False], gains, 1 / (np.prod(scale) * gains[:, ::-1]))
    angles = np.arctan2(*np.where(is_wide, along, across[:, ::-1] * [1, -1]).T[::-1])
    angles = np.unwrap([boxes[:, 4], angles], axis=0)[1]
    return np.c_[centres, boxes[:, 2:4] * gains, angles], (corners(boxes) - padding) / scale


def detections(settings, anchors, indices, classes, picture):
    """Of the candidates, best first."""
    is_valid = np.isfinite(anchors.boxes[indices]).all(1)
    indices, classes = indices[is_valid], classes[is_valid]
    kept = _kept(settings, anchors.boxes[indices], classes * (not settings.class_agnostic))
    indices, classes = indices[kept], classes[kept]
    size, scale, padding = np.float64(F(picture or [(0, 0), (1, 1), (0, 0)]))
    boxes, points = _in_picture(np.float64(anchors.boxes[indices]), size, scale, padding)
    upright = np.hstack([points.min(1), points.max(1)])
    return SimpleNamespace(
        boxes=F(upright.clip(0, np.tile(size, 2)) if picture else upright),
        scores=anchors.scores[indices, classes],
        classes=classes,
        indices=indices,
        keypoints=None,
        extras=None,
        rotated=F(boxes),
        corners=F(points),
    )


FAMILIES = {
    "obb_decoded": (decode, DEFAULTS),
    "obb_rows": (decode_rows, DEFAULTS | {"nms": "none"}),
    "obb_dfl": (decode_dfl, anchor_free.DFL_DEFAULTS | DEFAULTS | {"box_units": "cells", "angle_coding": "yolov8"}),
}
