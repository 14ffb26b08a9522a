"""Paddle's box coding."""

import numpy as np

from references.stages import F, corners, exp, sigmoid


@np.errstate(all="ignore")
def yolo_box(
    x,
    img_size,
    anchors,
    class_num,
    conf_thresh,
    downsample_ratio,
    clip_bbox=True,
    scale_x_y=1.0,
    iou_aware=False,
    iou_aware_factor=0.5,
):
    images, _, height, width = x.shape
    count = len(anchors) // 2
    values = x[:, count * iou_aware :].reshape(images, count, 5 + class_num, height, width).transpose(0, 1, 3, 4, 2)
    confidence = sigmoid(values[..., 4])
    if iou_aware:
        confidence = confidence ** F(1 - iou_aware_factor) * sigmoid(x[:, :count]) ** F(iou_aware_factor)
    picture, grid = np.asarray(img_size, F)[:, None, None, None, ::-1], np.array([width, height], F)
    cells = np.stack(np.meshgrid(np.arange(width), np.arange(height)), -1)
    centres = (cells + scale_x_y * sigmoid(values[..., :2]) - (scale_x_y - 1) / 2) * picture / grid
    sizes = np.exp(values[..., 2:4]) * np.array(anchors, F).reshape(-1, 1, 1, 2) * picture / (downsample_ratio * grid)
    low, high = centres - sizes / 2, centres + sizes / 2
    if clip_bbox:
        low, high = np.fmax(low, 0), np.fmin(high, picture - 1)
    boxes, scores = np.concatenate([low, high], -1).astype(F), confidence[..., None] * sigmoid(values[..., 5:])
    dropped = confidence < F(conf_thresh)
    boxes[dropped], scores[dropped] = 0, 0
    return boxes.reshape(images, -1, 4), scores.reshape(images, -1, class_num)


def _centres_and_sizes(priors, plus):
    sizes = priors[..., 2:] - priors[..., :2] + F(plus)
    return priors[..., :2] + sizes / F(2), sizes


def decode(priors, scaled_deltas, plus, largest_exponent=np.inf):
    centres, sizes = _centres_and_sizes(priors, plus)
    exponents = np.minimum(scaled_deltas[..., 2:], sizes.dtype.type(largest_exponent))
    halves = (np.exp if sizes.dtype == np.float64 else exp)(exponents) * sizes / F(2)
    return corners(scaled_deltas[..., :2] * sizes + centres, halves) - F([0, 0, plus, plus])


@np.errstate(all="ignore")
def box_coder(prior_box, prior_box_var, target_box, code_type="encode_center_size", box_normalized=True, axis=0):
    plus, variances = not box_normalized, prior_box_var if hasattr(prior_box_var, "dtype") else F(prior_box_var)
    variances = np.broadcast_to(variances, prior_box.shape)
    if code_type == "decode_center_size":
        return decode(np.expand_dims(prior_box, axis), np.expand_dims(variances, axis) * target_box, plus)
    centres, sizes = _centres_and_sizes(prior_box, plus)
    low, high = target_box[:, None, :2], target_box[:, None, 2:]
    shifts, growth = ((low + high) / F(2) - centres) / sizes, np.log(np.abs((high - low + F(plus)) / sizes))
    return np.concatenate([shifts, growth], -1) / variances
