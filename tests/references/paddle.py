"""Paddle's operators."""

import numpy as np

from references.yolo import sigmoid

F = np.float32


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


def prior_box(
    input,
    image,
    min_sizes,
    max_sizes=None,
    aspect_ratios=(1.0,),
    variance=(0.1, 0.1, 0.2, 0.2),
    flip=False,
    clip=False,
    steps=(0.0, 0.0),
    offset=0.5,
    min_max_aspect_ratios_order=False,
):
    (height, width), picture = input.shape[2:], np.array(image.shape[:1:-1])
    ratios = [1.0]
    for ratio in aspect_ratios:
        if not np.any(np.abs(np.array(ratios) - ratio) < 1e-6):
            ratios += [ratio, 1 / ratio][: 1 + flip]
    sizes = []
    for index, least in enumerate(min_sizes):
        square, *others = ((least * ratio**0.5, least / ratio**0.5) for ratio in ratios)
        large = [((least * max_sizes[index]) ** 0.5,) * 2] if max_sizes else []
        sizes += [square, *large, *others] if min_max_aspect_ratios_order else [square, *others, *large]
    step = steps if all(steps) else picture / (width, height)
    centres = (np.stack(np.meshgrid(np.arange(width), np.arange(height)), -1)[:, :, None] + offset) * step
    halves = np.array(sizes) / 2
    boxes = np.concatenate([(centres - halves) / picture, (centres + halves) / picture], -1).astype(F)
    return boxes.clip(0, 1) if clip else boxes, np.broadcast_to(np.array(variance, F), boxes.shape)
