"""Pipelines: decode every anchor, then threshold and suppress.

Settings are a dict with the keys of a pipeline file. `num_classes` and `layout` must be given, and `classes` as ids.
"""

from types import SimpleNamespace

import numpy as np

from references.pipelines import anchor_based, anchor_free, decoded, ssd
from references.pipelines.selection import detections
from references.storage import load

DEFAULTS = {
    "score_threshold": 0.25,
    "iou_threshold": 0.45,
    "max_detections": 300,
    "multi_label": False,
    "class_agnostic": False,
    "pre_nms_top_k": None,
    "classes": None,
    "soft_nms": None,
    "soft_sigma": 0.5,
    "keypoints": 0,
    "keypoint_values": 3,
    "extra_channels": 0,
    "background": "none",
    "tflite_rules": False,
    "ignores_lone_class": False,
}
FAMILIES = {
    "yolo_anchors": (anchor_based.decode, anchor_based.DEFAULTS),
    "yolo_decoded": (decoded.decode, decoded.DEFAULTS),
    "yolo_dfl": (anchor_free.decode_dfl, anchor_free.DFL_DEFAULTS),
    "yolox": (anchor_free.decode_yolox, anchor_free.YOLOX_DEFAULTS),
    "ssd": (ssd.decode, ssd.DEFAULTS),
}


def _completed(settings):
    return SimpleNamespace(**DEFAULTS | FAMILIES[settings["family"]][1] | settings)


@np.errstate(all="ignore")
def decode(settings, tensors):
    """The Anchors of each image."""
    decode_image, arrays = FAMILIES[settings["family"]][0], [load(tensor) for tensor in tensors]
    batched = 2 if settings["family"] == "ssd" else len(arrays)  # priors have no batch axis
    return [
        decode_image(_completed(settings), *image, *arrays[batched:]) for image in zip(*arrays[:batched], strict=True)
    ]


@np.errstate(all="ignore")
def select(settings, anchors, picture=None):
    """One image's detections. `picture` is (size, scale, padding), each as (x, y)."""
    return detections(_completed(settings), anchors, picture)
