"""Inputs of NNAPI's and TFLite's SSD post-processing."""

import numpy as np
from support import inputs
from support.inputs import F, choose

from cases import draw


def anchors(rng, count, kinds):
    """Centres, then sizes."""
    corners = draw.boxes(rng, (count,), kinds)
    return np.hstack([(corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]])


def deltas_and_scales(rng, shape, grows, special):
    """Now and then with columns of key points after the four that count."""
    scales = choose(rng, (10.0, 10.0, 5.0, 5.0), (1.0, 2.0, 4.0, 0.5), (3.3, 1.7, 2.1, 0.9))
    deltas = draw.deltas(rng, shape, grows) * F(scales)
    deltas = np.concatenate([deltas, rng.normal(0, 9, (*shape, choose(rng, 0, 0, 1, 12))).astype(F)], -1)
    return inputs.corrupt(rng, deltas) if special and draw.flag(rng, 0.15) else deltas, scales


def scores(rng, shape, may_be_nan):
    table = draw.scores(rng, shape)
    return table if may_be_nan else np.where(np.isnan(table), 0, table)
