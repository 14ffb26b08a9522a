"""Calls on SSD heads."""

import numpy as np
from numpy.random import Generator

from tvm_detops.workloads import scenes
from tvm_detops.workloads.priors import VARIANCES
from tvm_detops.workloads.request import Request, stored

SSD300 = (38, 19, 10, 5, 3, 1), (4, 6, 6, 6, 4, 4), (8, 16, 32, 64, 100, 300)  # grids, priors in a cell, steps
MOBILENET = (19, 10, 5, 3, 2, 1), (3, 6, 6, 6, 6, 6), None
MOBILENET_640 = (40, 20, 10, 5, 3, 2), (3, 6, 6, 6, 6, 6), None
Layers = tuple[tuple[int, ...], tuple[int, ...], tuple[int, ...] | None]


def detection_output(rng: Generator, layers: Layers, classes: int, threshold: float = 0.01) -> Request:
    """With the published settings."""
    centres, sizes = np.hsplit(scenes.ssd_priors(*layers), 2)
    corners = np.hstack([centres - sizes / 2, centres + sizes / 2])
    priors = np.array([corners, np.broadcast_to(VARIANCES, corners.shape)], np.float32).reshape(1, 2, -1)
    offsets, scores = scenes.noise(rng, 0.5, (1, corners.size)), scenes.softmax_scores(rng, len(corners), classes)
    attributes = {
        **{"num_classes": classes, "share_location": True, "background_label_id": 0, "code_type": "center_size"},
        **{"nms_threshold": 0.45, "top_k": 400, "keep_top_k": 200, "confidence_threshold": threshold},
    }
    return Request("caffe.detection_output", [offsets, scores.reshape(1, -1), priors], attributes, (2,))


def tflite_postprocess(
    rng: Generator, layers: Layers, classes: int, threshold: float, regular: bool, storage: str
) -> Request:
    """`classes` counts the background."""
    priors, y_first = scenes.ssd_priors(*layers), [1, 0, 3, 2]
    offsets, scores = scenes.ssd_heads(rng, priors, classes, objects=8)
    tensors = [
        stored(offsets[None][..., y_first], storage, 1 / 16, 128),
        stored(scores[None], storage, 1 / 256, 0),
        stored(priors[:, y_first], storage, 1 / 160, 0),
    ]
    options = {
        **{"max_detections": 100, "max_classes_per_detection": 1, "detections_per_class": 100},
        **{"num_classes": classes - 1, "use_regular_nms": regular},
        **{"nms_score_threshold": threshold, "nms_iou_threshold": 0.6},
        **{"y_scale": 10.0, "x_scale": 10.0, "h_scale": 5.0, "w_scale": 5.0},
    }
    return Request("tflite.detection_postprocess", tensors, options, (2,))


def as_nnapi(call: Request) -> Request:
    """TFLite's call as NNAPI's. The answers are the same unless a value lies on a threshold."""
    (offsets, scores, anchors), options = call.tensors, call.attributes
    attributes = {
        **{f"scale_{axis}": options[f"{axis}_scale"] for axis in "yxhw"},
        **{name: options[name] for name in ("use_regular_nms", "max_detections", "max_classes_per_detection")},
        "max_detections_per_class": options["detections_per_class"],
        "score_threshold": options["nms_score_threshold"],
        "iou_threshold": options["nms_iou_threshold"],
        "background_in_label": False,
    }
    return Request("nnapi.detection_postprocessing", [scores, offsets, anchors], attributes, (2,))
