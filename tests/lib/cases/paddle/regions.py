"""Proposals, and their way through a feature pyramid."""

import numpy as np
from support.inputs import F, choose

from cases import draw
from cases.case import Case
from cases.compare import clipped_boxes_close, same


def generate_proposals(rng, tame=False):
    grows, grid = draw.flag(rng), draw.grid_and_anchors(rng)
    count = int(np.prod(grid))
    images = 1 if count >= draw.MANY else choose(rng, 1, 2, 3)
    anchors = draw.boxes(rng, (count,), ("clustered", "crowded", "lattice", "lattice", "identical", "flipped"))
    deltas = draw.deltas(rng, (images, *grid), grows, special=not tame)
    if grows:
        deltas[..., 2:] += 30 * (rng.random((images, *grid, 2)) < 0.02)  # over the cap on the exponent
    variances = choose(rng, F([0.1, 0.1, 0.2, 0.2]), F(1), rng.choice(F([0.25, 0.5, 1]), (*grid, 4)))
    tensors = (
        draw.scores(rng, (images, grid[2], *grid[:2]), ("distinct",) if tame else ()),
        deltas.reshape(images, *grid[:2], -1).transpose(0, 3, 1, 2).copy(),
        F(np.ceil(np.abs(anchors).max() * rng.uniform(0.5, 1.2, (images, 2))) + 1),
        anchors.reshape(*grid, 4),
        np.broadcast_to(variances, (*grid, 4)).copy(),
    )
    attributes = {
        "pre_nms_top_n": draw.limit(rng, count, -1, 0, count - 1, count),
        "post_nms_top_n": draw.limit(rng, count, -1, 0, 1000),
        "nms_thresh": draw.iou_threshold(rng, grows, 0.9, 0.9 if tame else 0.0),
        "min_size": choose(rng, 0.1, 0.0, 2.0, 2.0, 2.5, 30.0),
        "eta": choose(rng, 1.0, 1.0, 0.9, 0.99, 0.5),
        "pixel_offset": draw.flag(rng),
        "return_rois_num": True,
    }
    return Case("paddle.generate_proposals", tensors, attributes, (clipped_boxes_close, same, same))


def distribute_fpn_proposals(rng):
    count, plus, scale, least = draw.count(rng), draw.flag(rng), choose(rng, 224, 56, 3), choose(rng, 1, 2, 3)
    rois = draw.boxes(rng, (count,), ("any_size", "any_size", "clustered", "lattice", "flipped"))
    on_the_edge = np.c_[np.zeros((count, 2)), scale * 2.0 ** rng.integers(-3, 4, (count, 2)) - plus]
    rois = np.where(rng.random((count, 1)) < 0.3, F(on_the_edge), rois)
    attributes = {
        "min_level": least,
        "max_level": least + choose(rng, 1, 3, 3, 4, 20),
        "refer_level": choose(rng, 4, 4, 2, 7),
        "refer_scale": scale,
        "pixel_offset": plus,
        "rois_num": draw.split(rng, count, choose(rng, 1, 2, 4)),
    }
    return Case("paddle.distribute_fpn_proposals", (rois,), attributes, (same,) * 3)


def collect_fpn_proposals(rng, tame=False):
    total, levels, images = draw.count(rng), choose(rng, 1, 2, 5), choose(rng, 1, 2, 3)
    counts = [draw.split(rng, size, images) + np.int32(tame) for size in draw.split(rng, total, levels)]
    total, ends = int(np.sum(counts)), np.cumsum(np.sum(counts, 1))[:-1]
    rois, scores = draw.boxes(rng, (total,), special=True), draw.scores(rng, (total, 1), ("distinct",) if tame else ())
    attributes = {"post_nms_top_n": draw.limit(rng, total, total, total + 5, total // 2 + 1, rarely=int(tame))}
    tensors = np.split(rois, ends), np.split(scores, ends), counts
    return Case("paddle.collect_fpn_proposals", tensors, attributes, (same,) * 2)


CASES = {
    "generate_proposals": generate_proposals,
    "collect_fpn": collect_fpn_proposals,
    "distribute_fpn": distribute_fpn_proposals,
}
