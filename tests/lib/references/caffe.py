"""Caffe-SSD's layers."""

import numpy as np

from references.priors import height_and_width, ratio_list, ssd_priors, with_variances
from references.stages import F, best_first, best_in_place, corners, exp, first, greedy, pool

LOWEST = np.finfo(F).min


def prior_box(
    feature,
    image,
    *,
    min_size,
    max_size=(),
    aspect_ratio=(),
    flip=True,
    clip=False,
    variance=(),
    img_size=None,
    img_h=None,
    img_w=None,
    step=None,
    step_h=None,
    step_w=None,
    offset=0.5,
):
    grid, (height, width) = height_and_width(feature), height_and_width(image)
    picture = np.array([img_size or img_w or width, img_size or img_h or height])
    steps = (step or step_w, step or step_h) if step or step_w else picture / grid[::-1]
    least, most = ([int(size) for size in sizes] for sizes in (min_size, max_size))
    boxes = ssd_priors(grid, picture, steps, offset, least, most, ratio_list(aspect_ratio, flip), clip)
    return np.reshape(with_variances(boxes, variance or 0.1), (1, 2, -1))


def _decode(deltas, priors, code_type):
    sizes = priors[..., 2:] - priors[..., :2]
    if code_type == "corner":
        return priors + deltas
    if code_type == "corner_size":
        return priors + deltas * np.tile(sizes, 2)
    centres = (priors[..., :2] + priors[..., 2:]) / F(2) + deltas[..., :2] * sizes
    return corners(centres, sizes * exp(deltas[..., 2:]) / F(2))


@np.errstate(all="ignore")
def detection_output(
    loc,
    conf,
    priors,
    *,
    num_classes,
    share_location=True,
    background_label_id=0,
    nms_threshold=0.3,
    top_k=-1,
    keep_top_k=-1,
    confidence_threshold=LOWEST,
    code_type="corner",
    variance_encoded_in_target=False,
    eta=1.0,
):
    priors, variances = priors.reshape(2, -1, 1, 4)
    rows = []
    for image, table in enumerate(conf.reshape(len(conf), -1, num_classes)):
        deltas = loc[image].reshape(len(priors), 1 if share_location else num_classes, 4)
        boxes = _decode(deltas if variance_encoded_in_target else deltas * variances, priors, code_type)
        boxes, kept = np.broadcast_to(boxes, (*table.shape, 4)), {}
        for label, column in enumerate(table.T):
            if label != background_label_id:
                order = first(best_first(column, column > F(confidence_threshold)), top_k)
                kept[label] = greedy(boxes[:, label], order, F(nms_threshold), eta=eta)
        labels, indices = pool(kept)
        best = best_in_place(table[indices, labels], keep_top_k)
        at = indices[best], labels[best]
        rows += np.c_[np.full(len(best), image), labels[best], table[at], boxes[at]].tolist()
    return F(rows or [[image, *[-1] * 6] for image in range(len(conf))]).reshape(-1, 7)
