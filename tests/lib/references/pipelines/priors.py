"""Generated priors, as [priors, 4] of cx, cy, w, h in fractions of the input."""

from itertools import groupby

import numpy as np

from references import caffe
from references.priors import cells
from references.stages import F


def centred(boxes):
    return np.hstack([(boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]])


def _caffe(input_size, feature_maps, min_sizes, max_sizes=None, aspect_ratios=None, steps=None, **shared):
    lists = {"min_size": min_sizes, "max_size": max_sizes, "aspect_ratio": aspect_ratios, "step": steps}
    for index, grid in enumerate(feature_maps):
        own = {name: values[index] for name, values in lists.items() if values}
        boxes = caffe.prior_box(np.broadcast_to(grid, 2)[::-1].tolist(), input_size[::-1], **own, **shared)[0, 0]
        yield centred(boxes.reshape(-1, 4))


def _sides_by_layer(layers, least, most, ratios, reduced, between):
    """For each layer, the width and height of a cell's priors."""
    scales = [*(np.linspace(least, most, layers) if layers > 1 else [(least + most) / 2]), 1]
    for layer, own in enumerate(scales[:-1]):
        shapes = [(own, ratio) for ratio in ratios]
        if between > 0:
            shapes.append(((own * scales[layer + 1]) ** 0.5, between))
        if reduced and layer == 0:
            shapes = [(0.1, 1), (own, 2), (own, 0.5)]
        yield np.array([(scale * ratio**0.5, scale / ratio**0.5) for scale, ratio in shapes])


def _tile(grid, offset, sides):
    width, height = np.broadcast_to(grid, 2)
    centres = (cells(height, width) + offset) / (width, height)
    return np.concatenate(np.broadcast_arrays(centres, sides), -1).reshape(-1, 4)


def _tensorflow(
    input_size,
    feature_maps,
    min_scale=0.2,
    max_scale=0.95,
    aspect_ratios=(1, 2, 0.5, 3, 1 / 3),
    reduce_boxes_in_lowest_layer=True,
    interpolated_scale_aspect_ratio=1.0,
):
    """A scale is a share of the input's shorter side, so a prior of ratio 1 is square in pixels."""
    shapes = aspect_ratios, reduce_boxes_in_lowest_layer, interpolated_scale_aspect_ratio
    layers = _sides_by_layer(len(feature_maps), min_scale, max_scale, *shapes)
    for grid, sides in zip(feature_maps, layers, strict=True):
        yield _tile(grid, 0.5, sides * min(input_size) / input_size)


def _mediapipe(
    input_size,
    strides,
    min_scale,
    max_scale,
    aspect_ratios=(1,),
    fixed_anchor_size=True,
    reduce_boxes_in_lowest_layer=False,
    interpolated_scale_aspect_ratio=1.0,
    offset=0.5,
):
    """Neighbouring layers of one stride share a map. A scale is a share of each side of the input."""
    shapes = aspect_ratios, reduce_boxes_in_lowest_layer, interpolated_scale_aspect_ratio
    layers = _sides_by_layer(len(strides), min_scale, max_scale, *shapes)
    for stride, run in groupby(strides):
        sides = np.vstack([next(layers) for _ in run])
        grid = [-(-side // stride) for side in input_size]
        yield _tile(grid, offset, np.ones_like(sides) if fixed_anchor_size else sides)


def generate(input_size, convention, **keys):
    maps = {"caffe": _caffe, "tensorflow": _tensorflow, "mediapipe": _mediapipe}[convention](input_size, **keys)
    return np.vstack(list(maps)).astype(F)
