"""Priors and box coding."""

from functools import partial

import numpy as np
from support import inputs
from support.inputs import F, choose

from cases import draw
from cases.case import Case
from cases.compare import boxes_close, clipped_boxes_close, close, same

DECODED = boxes_close, partial(close, rtol=3e-6)


def yolo_box(rng, bands, iou_aware=False, tame=False):
    anchors, classes = draw.size_in(rng, bands, "anchors", 1, 4), draw.size_in(rng, bands, "classes", 1, 15, "classes")
    images, grid = (
        choose(rng, 1, 2),
        (draw.size_in(rng, bands, "height", 1, 12), draw.size_in(rng, bands, "width", 1, 12, "long")),
    )
    if draw.wanted(rng, "long") and "height" not in bands:
        grid = choose(rng, 1, 1, 3), grid[1]
    head = rng.normal(0, 2, (images, anchors * (5 + iou_aware + classes), *grid)).astype(F)
    sizes = rng.integers(20, 900, (images, 2), np.int32)
    attributes = {
        "anchors": rng.integers(1, 300, 2 * anchors).tolist(),
        "class_num": classes,
        "conf_thresh": choose(rng, 0.0, 0.01, 0.4, 0.9, 2.0),
        "downsample_ratio": choose(rng, 8, 32),
        "clip_bbox": choose(rng, True, False),
        "scale_x_y": choose(rng, 1.0, 1.05, 2.0),
        "iou_aware": iou_aware,
        "iou_aware_factor": choose(rng, 0.0, 0.4, 1.0),
    }
    head = head if tame else choose(rng, head, head, inputs.corrupt(rng, head))
    # On a long, flat grid a narrow box has corners far smaller than the centre and height that they come from.
    comparisons = (clipped_boxes_close, DECODED[1]) if draw.wanted(rng, "long") else DECODED
    return Case("paddle.yolo_box", (head, sizes), attributes, comparisons)


def prior_box(rng):
    least = rng.uniform(2, 90, rng.integers(1, 4))
    tensors = np.zeros((1, 1, *draw.grid(rng, 12)), F), np.zeros((1, 1, *rng.integers(1, 400, 2)), F)
    attributes = {
        "min_sizes": least.tolist(),
        "max_sizes": choose(rng, None, (least * 1.7).tolist()),
        "aspect_ratios": choose(rng, [1.0], [2.0, 0.5], [2.0, 3.0, 0.333], [3.0, 1.0, 3.0]),
        "variance": rng.uniform(0.1, 1, 4).tolist(),
        "flip": choose(rng, True, False),
        "clip": choose(rng, True, False),
        "steps": choose(rng, [0.0, 0.0], [8.0, 0.0], [8.0, 12.5]),
        "offset": choose(rng, 0.5, 0.0, 0.3),
        "min_max_aspect_ratios_order": choose(rng, True, False),
    }
    return Case("paddle.prior_box", tensors, attributes, (boxes_close, same))


def density_prior_box(rng):
    sizes = int(rng.integers(1, 4))
    tensors = np.zeros((1, 1, *(grid := draw.grid(rng, 19))), F), np.zeros((1, 1, *rng.integers(20, 380, 2) + grid), F)
    attributes = {
        "densities": rng.integers(1, 5, sizes).tolist(),
        "fixed_sizes": rng.uniform(2, 90, sizes).tolist(),
        "fixed_ratios": choose(rng, [1.0], [2.0, 0.5], [3.0, 1.0, 3.0]),
        "variances": rng.uniform(0.1, 1, 4).tolist(),
        "clip": draw.flag(rng),
        "step_w": choose(rng, 0.0, 8.0, 3.0, 32.0),
        "step_h": choose(rng, 0.0, 8.0, 12.5, 33.0),
        "offset": choose(rng, 0.5, 0.0, 0.3),
        "flatten_to_2d": draw.flag(rng),
    }
    return Case("paddle.density_prior_box", tensors, attributes, (boxes_close, same))


def anchor_generator(rng):
    attributes = {
        "anchor_sizes": rng.choice([8, 32, 45.5, 128, 512], rng.integers(1, 4)).tolist(),
        "aspect_ratios": choose(rng, [1.0], [0.5, 1.0, 2.0], [0.25, 1.5, 0.3], [4.0, 4.0]),
        "variances": rng.uniform(0.1, 1, 4).tolist(),
        "stride": choose(rng, [16.0, 16.0], [5.0, 5.0], [8.0, 12.5], [32.0, 4.0]),
        "offset": choose(rng, 0.5, 0.0, 0.3),
    }
    feature = np.zeros((1, 1, *draw.grid(rng, 19)), F)
    return Case("paddle.anchor_generator", (feature,), attributes, (clipped_boxes_close, same))


def _priors_and_variances(rng, kinds):
    count = draw.wanted(rng, "long") or min(draw.count(rng), 200)
    per_prior = rng.uniform(0.1, 1, (count, 4)).astype(F)
    return draw.boxes(rng, (count,), kinds), choose(rng, per_prior, [0.1, 0.15, 0.2, 0.3])


def box_encode(rng):
    kinds = (*draw.ORDERED, "flipped")
    targets = draw.boxes(rng, (choose(rng, 1, 2, 5, 17),), kinds, special=True)
    attributes = {"code_type": "encode_center_size", "box_normalized": draw.flag(rng), "axis": choose(rng, 0, 1)}
    tensors = *_priors_and_variances(rng, kinds), targets
    return Case("paddle.box_coder", tensors, attributes, (partial(close, atol=2e-6),))


def box_decode(rng):
    (priors, variances), axis = _priors_and_variances(rng, draw.FINITE), choose(rng, 0, 1)
    deltas = draw.deltas(rng, (choose(rng, 1, 2, 5, 17), len(priors)), grows=True, special=True)
    attributes = {"code_type": "decode_center_size", "box_normalized": draw.flag(rng), "axis": axis}
    return Case("paddle.box_coder", (priors, variances, deltas.swapaxes(0, axis).copy()), attributes, (boxes_close,))


CASES = {make.__name__: make for make in (box_encode, box_decode, prior_box, density_prior_box, anchor_generator)}
CHECKS = {
    "yolo_box": lambda rng, bands: yolo_box(rng, bands).check(),
    "yolo_box_iou_aware": lambda rng, bands: yolo_box(rng, bands, iou_aware=True).check(),
}
