"""Random calls of the three frameworks' RoI align."""

from functools import partial

import numpy as np
from support.inputs import choose

from cases import draw
from cases.case import Case
from cases.compare import close

COMPARISONS = (partial(close, atol=2e-5),)  # features are of order 1, and sums may be taken in any order


def _lattice_rois(rng, count, picture, sampling_ratio):
    """With a fixed ratio, samples fall exactly on the map's edges. Otherwise bins are exactly whole pixels."""
    margin = 3 if sampling_ratio > 0 else 0
    return rng.integers(-2 * margin, 2 * (picture + margin) + 1, (count, 2, 2)) / 2


def _scene(rng, dtype, tame):
    """(features, rois, bins, spatial_scale, sampling_ratio), the last at least 0."""
    channels, count = choose(rng, 1, 2, 3, 7, 8, 9, 15, 16, 17, 31, 33, 64, 65), choose(rng, 1, 2, 5, 9)
    channels, count = draw.wanted(rng, "long", channels), draw.wanted(rng, "classes", count)
    if channels < 4 and draw.flag(rng, 0.3):
        count = 35
    picture, ratio = rng.integers(1, choose(rng, 4, 14, 14, 40 if channels < 10 else 14), 2), choose(rng, 0, 0, 1, 2, 4)
    features = (rng.normal(choose(rng, 0, 0, -3), 1, (choose(rng, 1, 2, 3), channels, *picture[::-1]))).astype(dtype)
    if draw.flag(rng, 0.4):
        bins, scale = rng.choice([1, 2, 4], 2), choose(rng, 1.0, 0.25, 2.0)
        rois = _lattice_rois(rng, count, picture, ratio)
    else:
        bins, ratio = choose(rng, (7, 7), (1, 17), rng.integers(1, 6, 2)), choose(rng, ratio, ratio, 3)
        rois, scale = rng.uniform(-2 - 0.2 * picture, 2 + 1.2 * picture, (count, 2, 2)), choose(rng, 1.0, 1 / 16, 0.3)
    if (tame and ratio == 0) or draw.flag(rng, 0.8):
        rois = np.sort(rois, 1) + np.array([[0], [0.5 * tame]])
    rois = (rois.reshape(count, 4) / scale).astype(dtype)
    if not tame and draw.flag(rng, 0.15):
        rois[rng.integers(count), rng.integers(4)] = choose(rng, np.nan, np.inf, -np.inf)
    return features, rois, tuple(map(int, bins)), scale, ratio


def onnx(rng, mode, dtype, tame=False):
    features, rois, bins, scale, ratio = _scene(rng, dtype, tame)
    attributes = {
        "mode": mode,
        "output_height": bins[0],
        "output_width": bins[1],
        "sampling_ratio": ratio,
        "spatial_scale": scale,
        "coordinate_transformation_mode": choose(rng, "half_pixel", "output_half_pixel"),
    }
    return Case("onnx.roi_align", (features, rois, rng.integers(0, len(features), len(rois))), attributes, COMPARISONS)


def _attributes(rng, bins, scale, ratio):
    return {
        "output_size": bins[0] if bins[0] == bins[1] else bins,
        "spatial_scale": scale,
        "sampling_ratio": ratio or choose(rng, 0, -1),
        **choose(rng, {}, {"aligned": True}, {"aligned": False}),
    }


def paddle(rng, tame=False):
    features, rois, *settings = _scene(rng, "float32", tame)
    tensors = features, rois, draw.split(rng, len(rois), len(features))
    return Case("paddle.roi_align", tensors, _attributes(rng, *settings), COMPARISONS)


def torchvision(rng, tame=False):
    features, rois, *settings = _scene(rng, "float32", tame)
    by_image = np.split(rois, np.cumsum(draw.split(rng, len(rois), len(features)))[:-1])
    boxes = choose(rng, by_image, np.c_[rng.integers(0, len(features), len(rois)), rois].astype(rois.dtype))
    return Case("torchvision.roi_align", (features, boxes), _attributes(rng, *settings), COMPARISONS)


def of_any_framework(rng):
    return choose(rng, paddle, torchvision, partial(onnx, mode="avg", dtype="float32"))(rng)


CASES = {
    "roi_align_avg_float32": of_any_framework,
    "roi_align_avg_float16": partial(onnx, mode="avg", dtype="float16"),
    "roi_align_max_float32": partial(onnx, mode="max", dtype="float32"),
    "roi_align_max_float16": partial(onnx, mode="max", dtype="float16"),
}
