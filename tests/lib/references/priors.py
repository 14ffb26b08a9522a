"""SSD's priors, in float64."""

import numpy as np

from references.stages import F, corners


def height_and_width(array_or_shape):
    return tuple(getattr(array_or_shape, "shape", array_or_shape))[-2:]


def cells(height, width):
    """[height, width, 1, 2]: the x and y of each cell."""
    return np.stack(np.meshgrid(np.arange(width), np.arange(height)), -1)[:, :, None]


def ratio_list(given, flip, keep_duplicates=False):
    ratios = [1.0]
    for ratio in given:
        if keep_duplicates or not np.any(np.abs(np.array(ratios) - ratio) < 1e-6):
            ratios += [ratio, 1 / ratio][: 1 + flip]
    return ratios


def ssd_priors(grid, picture, steps, offset, min_sizes, max_sizes, ratios, clip, squares_first=True):
    """[height, width, priors, 4]. `grid` is (height, width); `picture` and `steps` are (width, height)."""
    sizes = []
    for index, least in enumerate(min_sizes):
        square, *others = ((least * ratio**0.5, least / ratio**0.5) for ratio in ratios)
        large = [((least * max_sizes[index]) ** 0.5,) * 2] if max_sizes else []
        sizes += [square, *large, *others] if squares_first else [square, *others, *large]
    boxes = (corners((cells(*grid) + offset) * steps, np.array(sizes) / 2) / np.tile(picture, 2)).astype(F)
    return boxes.clip(0, 1) if clip else boxes


def with_variances(boxes, variances):
    return boxes, np.broadcast_to(np.array(variances, F), boxes.shape)
