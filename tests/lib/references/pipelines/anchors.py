"""What every family is decoded to, and the parts of decoding that they share."""

from typing import NamedTuple

import numpy as np

from references.stages import F, sigmoid


class Anchors(NamedTuple):
    """One image, with a row for each anchor, in input pixels."""

    boxes: np.ndarray
    objectness: np.ndarray  # infinite where the family has none, so that it passes any threshold
    scores: np.ndarray  # final, [anchors, classes]
    keypoints: np.ndarray
    extras: np.ndarray


def channels_last(settings, tensor):
    """[positions, channels] of one image's tensor."""
    tensor = np.moveaxis(tensor, 0, -1) if settings.layout == "nchw" else tensor
    return tensor.reshape(-1, tensor.shape[-1])


def cells(height, width):
    """[height * width, 2]: the column and row of each cell."""
    return F([(column, row) for row in range(height) for column in range(width)]).reshape(-1, 2)


def activation(settings):
    return np.asarray if settings.activated else sigmoid


def assemble(settings, boxes, objectness, classes, tail, place, confidence=np.asarray):
    """`tail` has the keypoints' channels, then the extra ones. `place` decodes points, as [keypoints, anchors, 2]."""
    used = settings.keypoints * settings.keypoint_values
    assert (classes.shape[1], tail.shape[1]) == (settings.num_classes, used + settings.extra_channels)
    raw = tail[:, :used].reshape(len(tail), settings.keypoints, settings.keypoint_values).swapaxes(0, 1)
    keypoints = np.concatenate([place(raw[..., :2]), confidence(raw[..., 2:])], -1).swapaxes(0, 1)
    if objectness is None:
        return Anchors(boxes, np.full(len(boxes), np.inf, F), classes, keypoints, tail[:, used:])
    if settings.ignores_lone_class and settings.num_classes == 1:
        classes = np.ones_like(classes)
    return Anchors(boxes, objectness, objectness[:, None] * classes, keypoints, tail[:, used:])
