"""Random calls of NNAPI's operators."""

from functools import partial

import numpy as np
import pytest
from references.storage import Quantized, load
from support.inputs import F, choose

from cases import draw, ssd
from cases.case import Case
from cases.compare import boxes_close, clipped_boxes_close, close, same


def transform(rng, storage):
    store, count = draw.Storage(rng, storage), draw.count(rng)
    classes, images = draw.classes_and_images(rng, count)
    rois = store.coordinates(draw.boxes(rng, (count,), ("clustered", "crowded", "lattice")))
    deltas = draw.deltas(rng, (count, classes), draw.flag(rng, 0.8))
    has_area = (load(rois)[:, 2:] > load(rois)[:, :2]).all(1)[:, None, None]
    deltas[..., 2:] += choose(rng, 0, 0, 200, -200) * (has_area & (rng.random((count, classes, 2)) < 0.1))
    sizes = store.coordinates(rng.uniform(5, choose(rng, 20, 300, 1400), (images, 2)))
    tensors = rois, store.deltas(deltas.reshape(count, -1)), rng.integers(0, images, count, np.int32), sizes
    return Case("nnapi.axis_aligned_bbox_transform", tensors, {}, (clipped_boxes_close,))


def _box_with_nms_limit(rng, storage, kernel, iou_thresholds, lowest_scores):
    store, count = draw.Storage(rng, storage), draw.count(rng)
    classes, images = draw.classes_and_images(rng, count)
    if kernel == "gaussian":
        count, kinds = min(count, 65), ("clustered", "crowded", "lattice")
        table = draw.scores(rng, (count, classes + 1), ("distinct", "distinct", "tied", "signed"))
    else:
        kinds = (*draw.ORDERED, "tiny", "far_from_zero") if storage == "float32" else draw.ORDERED
        table = draw.scores(rng, (count, classes + 1))
    rois = draw.boxes(rng, (classes + 1, count), kinds).transpose(1, 0, 2).reshape(count, -1)
    batch_index = np.repeat(rng.integers(0, 6, images + 1, np.int32), draw.split(rng, count, images + 1))
    scores = store.scores(table)
    on_a_score = draw.score_threshold(rng, scores, *lowest_scores)
    attributes = {
        "score_threshold": draw.score_threshold(rng, scores, -1.0, 0.0, 0.0, 0.25, 0.3),
        "max_detections": draw.limit(rng, count, -1, -1, -7, rarely=0),
        "kernel": kernel,
        "iou_threshold": choose(rng, *iou_thresholds),
        "sigma": choose(rng, 0.3, 0.5, 1.0),
        "nms_score_threshold": on_a_score
        if min(lowest_scores) < on_a_score <= max(lowest_scores)
        else lowest_scores[0],
    }
    comparisons = close if kernel == "gaussian" else same, same, same, same
    return Case("nnapi.box_with_nms_limit", (scores, store.coordinates(rois), batch_index), attributes, comparisons)


POSITIVE_IOUS, POSITIVE_SCORES = (0.1, 0.25, 0.3, 1 / 3, 0.5, 0.5, 0.7, 1.0, 1.5), (0.001, 0.001, 0.25, 0.3, 0.95)
ANY_SCORES = (0.0, -0.5, *POSITIVE_SCORES)


def hard_nms(rng, storage):
    return _box_with_nms_limit(rng, storage, "hard", POSITIVE_IOUS, POSITIVE_SCORES)


def soft_nms(rng, storage):
    settings = choose(
        rng,
        ("hard", POSITIVE_IOUS, (0.0, -0.5, -1.0)),
        ("hard", (0.0, -0.5), ANY_SCORES),
        *[("linear", (0.0, *POSITIVE_IOUS), ANY_SCORES), ("gaussian", POSITIVE_IOUS, ANY_SCORES)] * 2,
    )
    if settings[0] != "gaussian":
        return _box_with_nms_limit(rng, storage, *settings)
    return draw.steady(lambda: _box_with_nms_limit(rng, storage, *settings), lambda out: np.c_[load(out[1]), out[2]])


def check_unordered_boxes(rng, storage):
    case = hard_nms(rng, storage)
    if draw.flag(rng, 0.3):
        return case.check()
    rois = case.tensors[1]
    is_quantized = isinstance(rois, Quantized)
    boxes = (rois.data if is_quantized else rois).reshape(-1, 4)
    row, axis = choose(rng, 0, -1, *rng.integers(0, len(boxes), 3)), choose(rng, 0, 1)
    faults = [(40_000, 3), (2, 1)] if is_quantized else [(2, 1), (-1, -2), (np.nan, 1), (1, np.nan)]
    boxes[row, [axis, axis + 2]] = choose(rng, *faults)
    with pytest.raises(ValueError, match="rois"):
        case.actual()


def proposals(rng, storage):
    store, grows, (height, width, kinds) = draw.Storage(rng, storage), draw.flag(rng), draw.grid_and_anchors(rng)
    count, layout = int(height * width * kinds), choose(rng, "nhwc", "nchw")
    shape = 1 if count >= draw.MANY else choose(rng, 1, 2, 3), height, width, kinds
    axes, strides = (0, 3, 1, 2) if layout == "nchw" else (0, 1, 2, 3), rng.choice([1, 2, 4, 16, 3.3], 2)
    low = rng.integers(-2, 2, (kinds, 2)) if draw.flag(rng) else rng.uniform(-4, 2, (kinds, 2))
    anchors = np.hstack([low, low + rng.integers(choose(rng, 0, 3, 4), choose(rng, 7, 9, 40), (kinds, 2))])
    deltas = draw.deltas(rng, shape, grows, store.is_float).reshape(*shape[:3], -1)
    tensors = (
        store.scores(draw.scores(rng, shape).transpose(axes).copy()),
        store.deltas(deltas.transpose(axes).copy()),
        store.coordinates(anchors, np.int16),
        store.coordinates(np.ceil(strides * (height, width) * rng.uniform(0.6, 1.5, (shape[0], 2))) + 4),
    )
    attributes = {
        "stride_h": float(strides[0]),
        "stride_w": float(strides[1]),
        "pre_nms_top_n": draw.limit(rng, count, -1, 0, count - 1, count),
        "post_nms_top_n": draw.limit(rng, count, -1, -1, -1, rarely=0),
        "iou_threshold": draw.iou_threshold(rng, grows, 0.0, 1.5),
        "min_size": choose(rng, 0.0, 0.0, 1.0, 2.0, 2.3, -1.0),
        "layout": layout,
    }
    return Case("nnapi.generate_proposals", tensors, attributes, (same, clipped_boxes_close, same))


def postprocess(rng, storage, regular):
    store, grows, count = draw.Storage(rng, storage), draw.flag(rng), draw.count(rng)
    (classes, images), per_anchor = draw.classes_and_images(rng, count), choose(rng, 1, 1, 1, 2, 3, 7)
    scores = store.scores(ssd.scores(rng, (images, count, classes + 1), regular or per_anchor == 1))
    deltas, scales = ssd.deltas_and_scales(rng, (images, count), grows, special=True)
    anchors = ssd.anchors(rng, count, (*draw.ORDERED, "flipped")) / F(choose(rng, 1, 1, 1024))
    attributes = {
        **dict(zip(("scale_y", "scale_x", "scale_h", "scale_w"), scales, strict=True)),
        "use_regular_nms": regular,
        "max_detections": draw.limit(rng, count, 100),
        "max_classes_per_detection": per_anchor,
        "max_detections_per_class": draw.limit(rng, count, 100),
        "score_threshold": abs(draw.score_threshold(rng, scores, 0.0, 0.0, 0.3, 0.5)),
        "iou_threshold": draw.iou_threshold(rng, grows, 0.0, 1.5),
        "background_in_label": draw.flag(rng),
    }
    tensors = scores, store.deltas(deltas), store.values(anchors)
    return Case("nnapi.detection_postprocessing", tensors, attributes, (same, boxes_close, same, same))


_STORAGES = ("float32", "float16", "q8")
_OF_EVERY_STORAGE = {"transform": transform, "hard_nms": hard_nms, "soft_nms": soft_nms, "proposals": proposals}
CASES = {
    f"nnapi_{name}_{storage}": partial(make, storage=storage)
    for name, make in _OF_EVERY_STORAGE.items()
    for storage in _STORAGES
} | {
    f"nnapi_postprocess_{mode}_{storage}": partial(postprocess, storage=storage, regular=mode == "regular")
    for mode in ("fast", "regular")
    for storage in ("float32", "float16")
}
CHECKS = {
    f"unordered_boxes_{storage}": lambda rng, bands, storage=storage: check_unordered_boxes(rng, storage)
    for storage in _STORAGES
}
