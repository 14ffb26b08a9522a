"""Distribution (DFL) heads and YOLOX."""

import numpy as np

from references.pipelines.anchors import activation, assemble, cells, channels_last
from references.stages import F, corners, exp, softmax

_SHARED = {"strides": (8, 16, 32), "parts": None, "grouped_by": "head"}
DFL_DEFAULTS = _SHARED | {"bins": 16, "activated": False}
YOLOX_DEFAULTS = _SHARED | {"activated": True}
CHANNEL_ORDER = ("whole", "boxes", "objectness", "classes", "extras")


def _gather(settings, tensors):
    """All channels [cells, channels], with each cell's column and row [cells, 2] and its stride [cells, 1]."""
    parts = settings.parts or ["whole"]
    each = len(tensors) // len(parts)
    by_part = {
        part: tensors[at :: len(parts)] if settings.grouped_by == "head" else tensors[at * each : (at + 1) * each]
        for at, part in enumerate(parts)
    }
    used = [by_part[part] for part in CHANNEL_ORDER if part in by_part]
    table = np.hstack([np.vstack([channels_last(settings, tensor) for tensor in heads]) for heads in used])
    if used[0][0].ndim == 3:
        grids = [tensor.shape[1:] if settings.layout == "nchw" else tensor.shape[:2] for tensor in used[0]]
    else:
        grids = [[-(-side // stride) for side in settings.input_size[::-1]] for stride in settings.strides]
    strides = np.repeat(F(settings.strides), np.prod(grids, 1))
    return table, np.vstack([cells(*grid) for grid in grids]), strides[:, None]


def decode_dfl(settings, *tensors):
    (table, cell, stride), bins, activate = _gather(settings, tensors), settings.bins, activation(settings)
    distances, classes, tail = np.split(table, [4 * bins, 4 * bins + settings.num_classes], 1)
    if bins > 1:
        distances = F((softmax(distances.reshape(-1, 4, bins)) * np.arange(bins)).sum(-1))
    boxes = np.hstack([cell + 0.5 - distances[:, :2], cell + 0.5 + distances[:, 2:]]) * stride
    return assemble(settings, boxes, None, activate(classes), tail, lambda at: (at * 2 + cell) * stride, activate)


def decode_yolox(settings, *tensors):
    (table, cell, stride), activate = _gather(settings, tensors), activation(settings)
    shifts, sizes, objectness, classes, tail = np.split(table, [2, 4, 5, 5 + settings.num_classes], 1)

    def place(points):
        return (points + cell) * stride

    boxes = corners(place(shifts), exp(sizes) * stride / 2)
    return assemble(settings, boxes, activate(objectness.ravel()), activate(classes), tail, place, activate)


FAMILIES = {"yolo_dfl": (decode_dfl, DFL_DEFAULTS), "yolox": (decode_yolox, YOLOX_DEFAULTS)}
