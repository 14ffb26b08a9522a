"""Random calls of Caffe-SSD's layers."""

import numpy as np
from support.inputs import F, choose

from cases import draw
from cases.case import Case
from cases.compare import boxes_close, by_columns, same


def prior_box(rng):
    least = rng.uniform(2, 90, rng.integers(1, 4))
    shapes = tuple((choose(rng, 1, 2), 3, *rng.integers(1, most, 2).tolist()) for most in (20, 400))
    attributes = {
        "min_size": least.tolist(),
        "max_size": choose(rng, [], (least * 1.7).tolist()),
        "aspect_ratio": choose(rng, [], [2.0], [1.0, 2.0, 0.5, 2.0], [2.0, 3.0, 0.333]),
        "variance": rng.uniform(0.1, 1, choose(rng, 0, 1, 4)).tolist(),
        **choose(rng, {}, {"flip": False}, {"clip": True}),
        **choose(rng, {}, {"img_size": 300}, {"img_h": 240, "img_w": 320}),
        **choose(rng, {}, {"step": 8.5}, {"step_h": 12.5, "step_w": 8.0}),
        **choose(rng, {}, {"offset": 0.0}, {"offset": 0.3}),
    }
    return Case("caffe.prior_box", shapes, attributes, (boxes_close,))


def detection_output(rng, tame=False):
    count, is_shared, code_type = draw.count(rng), draw.flag(rng), choose(rng, "corner", "corner_size", "center_size")
    (classes, images), grows = draw.classes_and_images(rng, count), draw.flag(rng)
    background = choose(rng, -1, 0, 0, classes)
    classes += background >= 0
    priors = draw.boxes(rng, (count,), (*draw.ORDERED, "flipped") if code_type == "corner" else draw.ORDERED)
    if code_type != "corner":
        priors[:, 2:] += 1
    priors /= F(choose(rng, 1, 1024))
    variances = choose(rng, F([0.1, 0.1, 0.2, 0.2]), F(1), rng.choice(F([0.25, 0.5, 1]), (count, 4)))
    loc = draw.deltas(rng, (images, count, 1 if is_shared else classes), grows, not tame)
    conf = draw.scores(rng, (images, count * classes), ("distinct",) if tame else ())
    attributes = {
        "num_classes": classes,
        "share_location": is_shared,
        "background_label_id": background,
        "nms_threshold": draw.iou_threshold(rng, grows and code_type == "center_size", 0.0, 0.9),
        "top_k": draw.limit(rng, count, -1, -1, -1, rarely=int(tame)),
        "keep_top_k": draw.limit(rng, count, -1, -1, -1, rarely=int(tame)),
        "code_type": code_type,
        "variance_encoded_in_target": draw.flag(rng, 0.3),
        "eta": 1.0 if tame else choose(rng, 1.0, 1.0, 0.9, 0.99, 0.5),
    }
    if tame or draw.flag(rng, 0.8):
        attributes["confidence_threshold"] = draw.score_threshold(rng, conf, 0.0, 0.01, 0.25, 0.5)
    tensors = loc.reshape(images, -1), conf, np.reshape(np.broadcast_arrays(priors, variances), (1, 2, -1))
    return Case(
        "caffe.detection_output", tensors, attributes, (by_columns((np.s_[:3], same), (np.s_[3:], boxes_close)),)
    )


CASES = {"detection_output": detection_output}
BORROWERS = {"caffe_prior_box": prior_box}
