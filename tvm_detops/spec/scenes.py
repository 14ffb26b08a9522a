"""Generated inputs that behave like a detector's, for tuning, benchmarks and the demo."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]


def clustered_boxes(rng: np.random.Generator, count: int, side: float = 1333, per_object: int = 15) -> Floats:
    """Corners of boxes around objects that are spread evenly over a square, with sides log-uniform in 16 to 256.

    A box strays from its object by 6% in position and 8% in size.
    """
    objects = max(count // per_object, 1)
    centres, sizes = rng.uniform(0, side, (objects, 2)), np.exp(rng.uniform(np.log(16), np.log(256), (objects, 2)))
    owner = rng.permutation(count) % objects
    centres = centres[owner] + sizes[owner] * rng.normal(0, 0.06, (count, 2))
    sizes = sizes[owner] * np.exp(rng.normal(0, 0.08, (count, 2)))
    return np.hstack([centres - sizes / 2, centres + sizes / 2]).astype(np.float32)


def distinct_scores(rng: np.random.Generator, count: int) -> Floats:
    """Uniform in (0, 1), with no two equal."""
    return ((rng.choice(2**24 - 1, count, replace=False) + 1) / 2**24).astype(np.float32)


def noise_head(rng: np.random.Generator, anchors: int, classes: int, height: int, width: int) -> Floats:
    """One image's YOLO head with no object in it: objectness N(-8, 2), classes N(-5, 2), boxes N(0, 0.5)."""
    means, spreads = [0] * 4 + [-8] + [-5] * classes, [0.5] * 4 + [2] * (1 + classes)
    logits = rng.normal(np.c_[means], np.c_[spreads], (anchors, 5 + classes, height * width))
    return logits.reshape(1, anchors * (5 + classes), height, width).astype(np.float32)


def heads_with_objects(
    rng: np.random.Generator,
    shapes: Sequence[tuple[int, ...]],
    planes: Sequence[Sequence[float]],
    classes: int,
    objects: Sequence[tuple[Sequence[float], int]],
) -> list[Floats]:
    """Heads in which the anchors near each (corners, class) report it, with a detector's scatter and duplicates.

    `planes` has the width, height and stride of each anchor of each head in turn.
    """
    heads = [noise_head(rng, shape[1] // (5 + classes), classes, *shape[2:]) for shape in shapes]
    views = [plane for head in heads for plane in head.reshape(-1, 5 + classes, *head.shape[2:])]
    for corners, label in objects:
        centre, size = np.add(corners[:2], corners[2:]) / 2, np.subtract(corners[2:], corners[:2])
        misfits = [np.abs(np.log(size / plane[:2])).sum() for plane in planes]
        for rank, index in enumerate(np.argsort(misfits)[:3]):
            view, (*anchor, stride) = views[index], planes[index][:3]
            at = (centre + size * rng.normal(0, 0.015, 2)) / stride
            cell = np.clip(at.astype(int), 0, [view.shape[2] - 1, view.shape[1] - 1])
            offset, logits = np.clip(at - cell, 0.02, 0.98), view[:, cell[1], cell[0]]
            logits[:2], logits[2:4] = np.log(offset / (1 - offset)), np.log(size / anchor) + rng.normal(0, 0.03, 2)
            logits[4], logits[5 + label] = rng.normal(3 - 1.5 * rank, 0.5), rng.normal(3, 0.5)
    return heads
