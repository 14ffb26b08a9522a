"""Exports that have decoded their own boxes: a score for each class, finished rows, and DETR's queries."""

import numpy as np

from references.nms import to_corners
from references.pipelines.anchors import activated, assemble, unit
from references.pipelines.parts import by_role, tail_width
from references.stages import ACTIVATIONS

DEFAULTS = {"objectness": False, "box_units": "pixels", "box_format": "cxcywh"}
ROWS_DEFAULTS = {"box_units": "pixels", "box_format": "xyxy", "nms": "none"}
DETR_DEFAULTS = {
    "box_units": "fractions",
    "box_format": "cxcywh",
    "nms": "none",
    "activation": "softmax",
    "parts": ["classes", "boxes"],
}


def _assemble(settings, values, objectness, classes):
    scale = unit(settings, settings.box_units)
    boxes = to_corners(values["boxes"] * np.tile(scale, 2), settings.box_format)
    return assemble(settings, boxes, objectness, classes, values["extras"], lambda points: points * scale)


def _values(settings, tensors, widths):
    widths |= {"extras": tail_width(settings)}
    return by_role(settings, tensors, settings.parts or ["+".join(widths)], widths)[0]


def decode(settings, *tensors):
    values = _values(
        settings, tensors, {"boxes": 4, "objectness": settings.objectness, "classes": settings.num_classes}
    )
    objectness = activated(settings, "objectness", values["objectness"].ravel()) if settings.objectness else None
    return _assemble(settings, values, objectness, activated(settings, "classes", values["classes"]))


def decode_rows(settings, *tensors):
    values = _values(settings, tensors, {"boxes": 4, "scores": 1, "classes": 1})
    is_own = np.floor(values["classes"] + 0.5) == np.arange(settings.num_classes)
    return _assemble(settings, values, None, np.where(is_own, values["scores"], np.nan))


def decode_detr(settings, *tensors):
    columns = settings.num_classes + (settings.activation == "softmax")
    values = _values(settings, tensors, {"boxes": 4, "classes": columns})
    return _assemble(
        settings, values, None, ACTIVATIONS[settings.activation](values["classes"])[:, : settings.num_classes]
    )


FAMILIES = {
    "yolo_decoded": (decode, DEFAULTS),
    "rows": (decode_rows, ROWS_DEFAULTS),
    "detr": (decode_detr, DETR_DEFAULTS),
}
