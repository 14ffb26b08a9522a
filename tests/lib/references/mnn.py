"""MNN's PriorBox."""

import numpy as np

from references.priors import height_and_width, ratio_list, ssd_priors, with_variances


def prior_box(
    feature,
    image,
    *,
    min_sizes,
    variances,
    max_sizes=(),
    aspect_ratios=(),
    flip=False,
    clip=False,
    image_width=0,
    image_height=0,
    step_width=0,
    step_height=0,
    offset=0.0,
    keep_duplicate_ratios=False,
):
    grid, given, steps = height_and_width(feature), np.r_[image_width, image_height], np.r_[step_width, step_height]
    picture = np.where(given > 0, given, height_and_width(image)[::-1])
    steps = np.where(steps > 0, steps, picture / grid[::-1])
    ratios = ratio_list(aspect_ratios, flip, keep_duplicate_ratios)
    boxes = ssd_priors(grid, picture, steps, offset, min_sizes, max_sizes, ratios, clip)
    return np.reshape(with_variances(boxes, variances), (1, 2, -1, 1))
