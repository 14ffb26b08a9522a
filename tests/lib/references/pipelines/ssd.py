"""SSD, with priors that are passed in or generated."""

import numpy as np

from references.pipelines.anchors import assemble, channels_last
from references.pipelines.priors import centred, generate
from references.stages import F, corners, exp, sigmoid, softmax

DEFAULTS = {
    "activation": "softmax",
    "background": "class_0",
    "axis_order": "xy",
    "variances": (0.1, 0.1, 0.2, 0.2),
    "size_coding": "exp",
    "prior_format": "centres",
}
ACTIVATIONS = {"softmax": softmax, "sigmoid": sigmoid, "none": np.asarray}


def decode(settings, deltas, scores, priors=None):
    to_xy = [0, 1, 2, 3] if settings.axis_order == "xy" else [1, 0, 3, 2]
    if priors is None:
        priors = generate(settings.input_size, **settings.priors)
    else:
        priors = (centred(priors) if settings.prior_format == "corners" else priors)[:, to_xy]
    deltas, variances, size = channels_last(settings, deltas), F(settings.variances)[to_xy], F(settings.input_size)

    def fractions(points):
        return points[..., to_xy[:2]] * variances[:2] * priors[:, 2:] + priors[:, :2]

    growth = deltas[:, to_xy[2:]] * variances[2:]
    sides = (exp(growth) if settings.size_coding == "exp" else growth) * priors[:, 2:]
    boxes = corners(fractions(deltas), sides / 2) * np.tile(size, 2)
    scores = ACTIVATIONS[settings.activation](channels_last(settings, scores))
    classes = scores[:, 1:] if settings.background == "extra" else scores
    return assemble(settings, boxes, None, classes, deltas[:, 4:], lambda points: fractions(points) * size)


FAMILIES = {"ssd": (decode, DEFAULTS)}
