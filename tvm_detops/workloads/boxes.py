"""Calls on finished boxes: suppression, overlap and coding."""

import numpy as np
from numpy.random import Generator

import tvm_detops
from tvm_detops.workloads import scenes
from tvm_detops.workloads.request import Request


def nms(rng: Generator, count: int, side: float = 1333, per_object: int = 15, iou: float = 0.5) -> Request:
    tensors = [scenes.clustered_boxes(rng, count, side, per_object), scenes.distinct_scores(rng, count)]
    return Request(tvm_detops.nms, tensors, {"iou_threshold": iou})


def with_classes(call: Request) -> Request:
    return call.but(classes=scenes.labels_by_place(call.tensors[0], 20))


def _boxes_and_class_scores(rng: Generator, count: int, classes: int) -> list[scenes.Floats]:
    return [
        scenes.clustered_boxes(rng, count, 640 * max(count / 8400, 1) ** 0.5)[None],
        scenes.class_scores(rng, (1, classes, count)),
    ]


def multiclass_nms(rng: Generator, count: int, classes: int, threshold: float) -> Request:
    limits = {"score_threshold": threshold, "nms_top_k": 1000, "keep_top_k": 100}
    attributes = limits | {"nms_threshold": 0.45, "background_label": -1}
    return Request("paddle.multiclass_nms", _boxes_and_class_scores(rng, count, classes), attributes)


def multiclass_nms_per_class(rng: Generator, count: int, classes: int, threshold: float = 0.05) -> Request:
    tensors = [*scenes.box_head(rng, count, classes), np.array([count], np.int32)]
    limits = {"score_threshold": threshold, "nms_top_k": -1, "keep_top_k": 100}
    return Request("paddle.multiclass_nms", tensors, limits | {"nms_threshold": 0.5, "background_label": 0})


def matrix_nms(rng: Generator, count: int, classes: int, threshold: float, gaussian: bool = False) -> Request:
    limits = {"score_threshold": threshold, "post_threshold": threshold, "nms_top_k": 400, "keep_top_k": 100}
    attributes = limits | {"use_gaussian": gaussian, "background_label": -1}
    return Request("paddle.matrix_nms", _boxes_and_class_scores(rng, count, classes), attributes)


def onnx_nms(rng: Generator, count: int, classes: int, threshold: float) -> Request:
    return Request(
        "onnx.non_max_suppression", [*_boxes_and_class_scores(rng, count, classes), 100, 0.45, threshold], {}
    )


def box_iou(rng: Generator, rows: int, columns: int) -> Request:
    return Request("torchvision.box_iou", [scenes.clustered_boxes(rng, count) for count in (rows, columns)], {})


def _box_coder(priors: scenes.Floats, targets: scenes.Floats, code_type: str, axis: int) -> Request:
    return Request("paddle.box_coder", [priors, [0.1, 0.1, 0.2, 0.2], targets], {"code_type": code_type, "axis": axis})


def box_encode(rng: Generator, targets: int, priors: int) -> Request:
    boxes = scenes.clustered_boxes(rng, priors + targets)
    return _box_coder(boxes[:priors], boxes[priors:], "encode_center_size", 0)


def box_decode(rng: Generator, rows: int, columns: int, axis: int) -> Request:
    priors = scenes.clustered_boxes(rng, rows if axis else columns)
    return _box_coder(priors, scenes.noise(rng, 1, (rows, columns, 4)), "decode_center_size", axis)
