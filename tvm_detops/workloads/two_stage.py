"""Calls that a two-stage detector makes: proposals, feature pyramids, RoI pooling and the box head."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.random import Generator

from tvm_detops.workloads import scenes
from tvm_detops.workloads.request import Request, stored

STRIDE = 16
SIDES = (32, 64, 128, 256, 512)


def generate_proposals(
    rng: Generator, grid: tuple[int, int], before: int, after: int, sides: Sequence[int] = SIDES
) -> Request:
    anchors = scenes.anchor_grid(scenes.cell_anchors(sides), *grid, STRIDE)
    count = anchors.shape[2]
    scores = scenes.distinct_scores(rng, anchors.size // 4).reshape(1, count, *grid)
    image_size = np.array([grid], np.float32) * STRIDE
    tensors = [scores, scenes.noise(rng, 0.2, (1, 4 * count, *grid)), image_size, anchors, np.ones_like(anchors)]
    attributes = {"pre_nms_top_n": before, "post_nms_top_n": after, "nms_thresh": 0.7, "min_size": 1.0}
    return Request("paddle.generate_proposals", tensors, attributes | {"return_rois_num": True}, (2, 3, 4))


def _coordinates(values: scenes.Floats, storage: str, quantised: str = "uint16") -> Any:
    """NNAPI's 8-bit signatures hold coordinates in eighths of a pixel."""
    return stored(values, storage if storage.startswith("float") else quantised, 0.125, 0)


def nnapi_proposals(call: Request, storage: str, layout: str) -> Request:
    """Paddle's call as NNAPI's. The answers are the same unless a value lies on a threshold."""
    (scores, deltas, image_size, anchors, _), given = call.tensors, call.attributes
    axes = (0, 1, 2, 3) if layout == "nchw" else (0, 2, 3, 1)
    tensors = [
        stored(scores.transpose(axes), storage, 1 / 256, 0),
        stored(deltas.transpose(axes), storage, 1 / 128, 128),
        _coordinates(anchors[0, 0], storage, "int16"),
        _coordinates(image_size, storage),
    ]
    attributes = {
        **{name: given[name] for name in ("pre_nms_top_n", "post_nms_top_n", "min_size")},
        **{"stride_h": float(STRIDE), "stride_w": float(STRIDE), "iou_threshold": given["nms_thresh"]},
    }
    return Request("nnapi.generate_proposals", tensors, attributes | {"layout": layout}, (2, 3))


def nnapi_transform(rng: Generator, count: int, classes: int, storage: str) -> Request:
    tensors = [
        _coordinates(scenes.proposals(rng, count, 800, 1333), storage),
        stored(scenes.noise(rng, 0.2, (count, 4 * classes)), storage, 1 / 128, 128),
        np.zeros(count, np.int32),
        _coordinates(np.array([[800, 1333]], np.float32), storage),
    ]
    return Request("nnapi.axis_aligned_bbox_transform", tensors, {}, (0, 3))


def nnapi_nms(call: Request, storage: str, kernel: str) -> Request:
    """Paddle's `multiclass_nms` on per-class boxes as NNAPI's call. With the hard kernel they keep the same boxes."""
    (boxes, scores, _), given = call.tensors, call.attributes
    rois, images = _coordinates(boxes.reshape(len(boxes), -1), storage), np.zeros(len(boxes), np.int32)
    attributes = {
        **dict.fromkeys(("score_threshold", "nms_score_threshold"), given["score_threshold"]),
        **{"max_detections": given["keep_top_k"], "iou_threshold": given["nms_threshold"]},
        **{"kernel": kernel, "sigma": 0.5},
    }
    return Request("nnapi.box_with_nms_limit", [stored(scores, storage, 1 / 256, 0), rois, images], attributes, (1,))


def distribute_fpn_proposals(rng: Generator, count: int) -> Request:
    rois = scenes.proposals(rng, count, 267, 444) * 3  # large enough to reach every level
    levels = {"min_level": 2, "max_level": 5, "refer_level": 4, "refer_scale": 224}
    return Request("paddle.distribute_fpn_proposals", [rois], levels | {"rois_num": np.array([count], np.int32)})


def collect_fpn_proposals(rng: Generator, levels: int, per_level: int, kept: int) -> Request:
    rois = [scenes.proposals(rng, per_level, 800, 1333) for _ in range(levels)]
    scores = -np.sort(-scenes.distinct_scores(rng, levels * per_level).reshape(levels, -1, 1), axis=1)
    counts = [np.array([per_level], np.int32)] * levels
    return Request("paddle.collect_fpn_proposals", [rois, list(scores), counts], {"post_nms_top_n": kept})


def roi_align(
    rng: Generator, shape: tuple[int, int, int], count: int, size: int, samples: int, storage: str = "float32"
) -> Request:
    """ONNX's call, on one image's features of this (channels, height, width)."""
    features, rois = scenes.noise(rng, 1, (1, *shape)), scenes.proposals(rng, count, *np.multiply(shape[1:], STRIDE))
    tensors = [features.astype(storage), rois.astype(storage), np.zeros(count, np.int64)]
    attributes = {
        **{"output_height": size, "output_width": size, "sampling_ratio": samples, "spatial_scale": 1 / STRIDE},
        **{"mode": "avg", "coordinate_transformation_mode": "half_pixel"},
    }
    return Request("onnx.roi_align", tensors, attributes, (1,))


def _pooling(call: Request) -> dict[str, Any]:
    given = call.attributes
    shared = {name: given[name] for name in ("spatial_scale", "sampling_ratio")}
    return shared | {"output_size": (given["output_height"], given["output_width"]), "aligned": True}


def paddle_roi_align(call: Request) -> Request:
    """ONNX's call as Paddle's."""
    features, rois, _ = call.tensors
    return Request("paddle.roi_align", [features, rois, np.array([len(rois)], np.int32)], _pooling(call))


def torchvision_roi_align(call: Request) -> Request:
    """ONNX's call as torchvision's."""
    features, rois, _ = call.tensors
    return Request("torchvision.roi_align", [features, np.insert(rois, 0, 0, axis=1)], _pooling(call))
