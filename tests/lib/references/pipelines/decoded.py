"""Exports that have decoded their own boxes and scores."""

import numpy as np

from references.nms import to_corners
from references.pipelines.anchors import assemble, channels_last
from references.stages import F

DEFAULTS = {"objectness": False, "box_units": "pixels", "box_format": "cxcywh"}


def decode(settings, tensor):
    table, first = channels_last(settings, tensor), 4 + settings.objectness
    unit = F(settings.input_size if settings.box_units == "fractions" else (1, 1))
    boxes = to_corners(table[:, :4] * np.tile(unit, 2), settings.box_format)
    classes, tail = np.split(table[:, first:], [settings.num_classes], 1)
    return assemble(settings, boxes, table[:, 4] if settings.objectness else None, classes, tail, lambda at: at * unit)


FAMILIES = {"yolo_decoded": (decode, DEFAULTS)}
