"""Random calls of ONNX's NonMaxSuppression."""

import numpy as np
from support.inputs import choose

from cases import draw
from cases.case import Case
from cases.compare import same


@np.errstate(all="ignore")
def nms(rng, tame=False):
    count, is_centred = draw.count(rng), draw.flag(rng, 0.4)
    classes, images = draw.classes_and_images(rng, count)
    boxes = draw.boxes(rng, (images, count), (*draw.FINITE, "flipped"), special=not tame)
    if is_centred:
        boxes = np.concatenate([(boxes[..., :2] + boxes[..., 2:]) / 2, boxes[..., 2:] - boxes[..., :2]], -1)
    scores = draw.scores(rng, (images, classes, count))
    attributes = {
        "max_output_boxes_per_class": draw.limit(rng, count, 2**63 - 1, 1000, rarely=choose(rng, None, 0, -1)),
        "iou_threshold": draw.iou_threshold(rng, False, None, 0.0),
        "score_threshold": draw.score_threshold(rng, scores, None, None, 0.0, 0.25),
        "center_point_box": int(is_centred),
    }
    if tame and attributes["score_threshold"] is None:
        scores[np.isnan(scores)] = -np.inf
    return Case("onnx.non_max_suppression", (boxes, scores), attributes, (same,))


CASES = {"onnx_nms": nms}
