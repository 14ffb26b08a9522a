"""Seeded inputs, made to hit ties, thresholds and special values."""

import numpy as np

from tvm_detops.workloads import scenes

F = np.float32
SPECIAL = np.array([np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-42, 3e38, -3e38, 1e20, -1e-20], F)


def choose(rng, *options):
    return options[rng.integers(len(options))]


def corrupt(rng, array, share=0.03):
    """A copy with some special values."""
    return np.where(rng.random(array.shape) < share, rng.choice(SPECIAL, array.shape), array)


def _lattice(rng, count):
    """Small whole numbers, so that many an IoU is exactly 1/2, 1/3 or 1/4."""
    corner = rng.integers(0, 3 + int(count**0.5), (count, 2))
    return np.hstack([corner, corner + rng.integers(0, 5, (count, 2))])


def _any_size(rng, count):
    centres, halves = rng.uniform(0, 2000, (count, 2)), 10 ** rng.uniform(-1, 3.3, (count, 2))
    return np.hstack([centres - halves, centres + halves])


def _flipped(rng, count):
    return rng.permuted(scenes.clustered_boxes(rng, count, 300).reshape(-1, 2, 2), axis=1).reshape(-1, 4)


BOX_KINDS = {
    "clustered": scenes.clustered_boxes,
    "crowded": lambda rng, count: scenes.clustered_boxes(rng, count, 200, 3),
    "sparse": lambda rng, count: scenes.clustered_boxes(rng, count, 20_000, 1),
    "far_from_zero": lambda rng, count: scenes.clustered_boxes(rng, count, per_object=4) + F(3e7),
    "tiny": lambda rng, count: scenes.clustered_boxes(rng, count, per_object=4) * F(1e-21),
    "identical": lambda rng, count: np.tile([1, 2, 30, 40], (count, 1)),
    "lattice": _lattice,
    "any_size": _any_size,
    "flipped": _flipped,
    "special": lambda rng, count: corrupt(rng, scenes.clustered_boxes(rng, count, per_object=4)),
}
SCORE_KINDS = {
    "distinct": scenes.distinct_scores,
    "tied": lambda rng, count: rng.integers(0, 5, count) / 4,
    "equal": lambda rng, count: np.full(count, 0.5),
    "signed": lambda rng, count: rng.normal(0, 1, count),
    "skewed": lambda rng, count: 10 ** rng.uniform(-30, 0, count),
    "neighbouring": lambda rng, count: 0.5 + rng.integers(0, 40, count) * 2.0**-24,
    "special": lambda rng, count: corrupt(rng, rng.random(count), 0.2),
}


def boxes(rng, count, kind=None):
    return BOX_KINDS[kind or choose(rng, *BOX_KINDS)](rng, count).astype(F)


def scores(rng, count, kind=None):
    return SCORE_KINDS[kind or choose(rng, *SCORE_KINDS)](rng, count).astype(F)
