"""Paddle's prior generators."""

from itertools import product

import numpy as np

from references.priors import cells, height_and_width, ratio_list, ssd_priors, with_variances
from references.stages import F, corners
from references.storage import round_half_away

VARIANCES = (0.1, 0.1, 0.2, 0.2)


def _geometry(input, image, steps):
    grid, picture = height_and_width(input), np.array(height_and_width(image)[::-1])
    return grid, picture, np.array(steps) if all(steps) else picture / grid[::-1]


def prior_box(
    input,
    image,
    min_sizes,
    max_sizes=None,
    aspect_ratios=(1.0,),
    variance=VARIANCES,
    flip=False,
    clip=False,
    steps=(0.0, 0.0),
    offset=0.5,
    min_max_aspect_ratios_order=False,
):
    shapes = min_sizes, max_sizes, ratio_list(aspect_ratios, flip)
    boxes = ssd_priors(*_geometry(input, image, steps), offset, *shapes, clip, min_max_aspect_ratios_order)
    return with_variances(boxes, variance)


def density_prior_box(
    input,
    image,
    densities,
    fixed_sizes,
    fixed_ratios,
    variances=VARIANCES,
    clip=False,
    step_w=0.0,
    step_h=0.0,
    offset=0.5,
    flatten_to_2d=False,
):
    grid, picture, steps = _geometry(input, image, (step_w, step_h))
    span, shifts, sizes = int(F(steps).sum() / 2), [], []
    for size, density in zip(fixed_sizes, densities, strict=True):
        for ratio, row, column in product(fixed_ratios, range(density), range(density)):
            shifts.append((np.array([column, row]) + 0.5) * (span // density) - span / 2)
            sizes.append((size * ratio**0.5, size / ratio**0.5))
    boxes = corners((cells(*grid) + offset) * steps + shifts, np.array(sizes) / 2) / np.tile(picture, 2)
    boxes = boxes.clip(0, 1) if clip else boxes.clip([0, 0, -np.inf, -np.inf], [np.inf, np.inf, 1, 1])
    return with_variances(F(boxes.reshape(-1, 4) if flatten_to_2d else boxes), variances)


def anchor_generator(input, anchor_sizes, aspect_ratios, variances=VARIANCES, stride=(16.0, 16.0), offset=0.5):
    stride, sizes = F(stride), []
    for ratio, size in product(F(aspect_ratios), anchor_sizes):
        width = round_half_away(np.sqrt(stride.prod() / ratio))
        sizes.append(size / stride * np.array([width, round_half_away(F(width) * ratio)]))
    centres = cells(*height_and_width(input)) * stride + offset * (stride - 1)
    return with_variances(F(corners(centres, (np.array(sizes) - 1) / 2)), variances)
