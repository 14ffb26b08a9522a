"""Paddle's kinds of NMS."""

from functools import partial

import numpy as np
from support.inputs import choose

from cases import draw
from cases.case import Case
from cases.compare import by_columns, close, same


def _sizes_and_background(rng):
    count = draw.count(rng)
    classes, images = draw.classes_and_images(rng, count)
    background = choose(rng, -1, 0, 0, classes)
    return images, classes + (background >= 0), count, background


def multiclass_nms(rng, per_class=False):
    images, classes, count, background = _sizes_and_background(rng)
    if per_class:
        boxes = draw.boxes(rng, (classes, count), special=True).transpose(1, 0, 2).copy()
        tensors = boxes, draw.scores(rng, (count, classes)), draw.split(rng, count, images)
    else:
        tensors = draw.boxes(rng, (images, count), special=True), draw.scores(rng, (images, classes, count))
    attributes = {
        "score_threshold": draw.score_threshold(rng, tensors[1], -1.0, 0.0, 0.01, 0.5),
        "nms_top_k": draw.limit(rng, count, -1, -1, -1, rarely=0),
        "keep_top_k": draw.limit(rng, count, -1, -1, -1, rarely=0),
        "nms_threshold": draw.iou_threshold(rng, False, 0.0, 0.9),
        "normalized": draw.flag(rng),
        "nms_eta": choose(rng, 1.0, 1.0, 0.9, 0.99, 0.5),
        "background_label": background,
    }
    return Case("paddle.multiclass_nms", tensors, attributes, (same,) * 3)


def _matrix_nms(rng, use_gaussian, tame):
    images, classes, count, background = _sizes_and_background(rng)
    count = min(count, 130) if use_gaussian else count
    boxes = draw.boxes(rng, (images, count), draw.ORDERED if use_gaussian else draw.FINITE, special=not use_gaussian)
    kinds = ("distinct",) if tame else ("distinct", "tied", "signed") if use_gaussian else ()
    scores = draw.scores(rng, (images, classes, count), kinds)
    attributes = {
        "score_threshold": draw.score_threshold(rng, scores, -1.0, 0.0, 0.01, 0.5),
        "post_threshold": draw.score_threshold(rng, scores, 0.0 if tame else -1.0, 0.0, 0.05, 0.25),
        "nms_top_k": draw.limit(rng, count, -1, -1, -1, rarely=int(tame)),
        "keep_top_k": draw.limit(rng, count, -1, -1, -1, rarely=0),
        "use_gaussian": use_gaussian,
        "gaussian_sigma": choose(rng, 2.0, 0.5, 3.3),
        "background_label": background,
        "normalized": draw.flag(rng),
        "return_index": True,
        "return_rois_num": True,
    }
    # Paddle takes the linear decay in float64, so its last bit differs too.
    rows = by_columns((0, same), (1, close if use_gaussian or tame else same), (np.s_[2:], same))
    return Case("paddle.matrix_nms", (boxes, scores), attributes, (rows, same, same))


def matrix_nms(rng, tame=False):
    if draw.flag(rng, 0.6):
        return _matrix_nms(rng, False, tame)
    return draw.steady(lambda: _matrix_nms(rng, True, tame), lambda out: np.c_[out[0][:, 0], out[2]])


def nms(rng, tame=False):
    count = draw.count(rng)
    scored = {"scores": draw.scores(rng, (count,), ("distinct",) if tame else ()), "top_k": choose(rng, None, 1, count)}
    labelled = {"category_idxs": rng.integers(0, 4, count), "categories": choose(rng, [0, 1, 2, 3], [3, 0, 9], [1])}
    attributes = {"iou_threshold": draw.iou_threshold(rng, False, 0.0)}
    attributes |= choose(rng, {}, scored, scored | labelled, scored | labelled)
    return Case("paddle.nms", (draw.boxes(rng, (count,), special=not tame),), attributes, (same,))


CASES = {
    "multiclass_nms": multiclass_nms,
    "multiclass_nms_per_class": partial(multiclass_nms, per_class=True),
    "matrix_nms": matrix_nms,
}
BORROWERS = {"paddle_nms": nms}
