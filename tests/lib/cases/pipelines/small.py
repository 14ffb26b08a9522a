"""Pipelines and outputs that are small enough to work out by hand."""

import numpy as np

import tvm_detops as detops

ANCHORED = detops.YoloPipeline(heads=[detops.YoloHead(32, [(16, 16)])], num_classes=1, score_threshold=0.2)


def detect(*rows, geometry=None, **keys):
    """One image's Detections. A row is x1, y1, x2, y2, ready scores of "cat" and "dog", then any other channels."""
    pipeline = detops.DecodedPipeline(**{"class_names": ["cat", "dog"], "box_format": "xyxy", "layout": "nhwc"} | keys)
    return pipeline(np.float32([rows]), geometry=geometry)[0]


def pairs(found):
    """(index, class) of each detection."""
    return list(zip(found.indices.tolist(), found.classes.tolist(), strict=True))
