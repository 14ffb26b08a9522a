"""What NNAPI's and TFLite's SSD post-processing share. `scores` has no background column."""

import numpy as np

from references.stages import F, best_first, corners, exp, pool


def decode(deltas, anchors, scales):
    centres = anchors[:, :2] + (anchors[:, 2:] * deltas[:, :2]) / scales[:2]
    return corners(centres, anchors[:, 2:] * exp(deltas[:, 2:4] / scales[2:]) * F(0.5))


def regular(scores, suppress, per_class, limit):
    """(labels, anchors), best first. `suppress` maps one score per anchor to the kept anchors."""
    labels, anchors = pool({label: suppress(column)[:per_class] for label, column in enumerate(scores.T)})
    best = best_first(scores[anchors, labels])[:limit]
    return labels[best], anchors[best]


def fast(scores, suppress, per_anchor, limit):
    """(labels, anchors), both [kept anchors, classes of each]."""
    anchors = suppress(np.fmax.reduce(scores, 1))[:limit]
    labels = np.argsort(-scores[anchors], axis=1, kind="stable")[:, :per_anchor]
    return labels, np.broadcast_to(anchors[:, None], labels.shape)
