"""ONNX's operators."""

import numpy as np

from references import roi_align as pooling
from references.stages import F, best_first, corners, greedy


@np.errstate(all="ignore")
def non_max_suppression(
    boxes, scores, max_output_boxes_per_class=None, iou_threshold=None, score_threshold=None, *, center_point_box=0
):
    head, tail = boxes[..., :2], boxes[..., 2:]
    if center_point_box:
        boxes = corners(head, tail / F(2))
    else:
        boxes = np.concatenate([np.minimum(head, tail), np.maximum(head, tail)], -1)
    rows = []
    for image, label in np.ndindex(scores.shape[:2]):
        column = scores[image, label]
        order = best_first(column, score_threshold is None or column > column.dtype.type(score_threshold))
        kept = greedy(boxes[image], order, boxes.dtype.type(iou_threshold or 0))[
            : max(max_output_boxes_per_class or 0, 0)
        ]
        rows += [(image, label, index) for index in kept]
    return np.array(rows, np.int64).reshape(-1, 3)


def roi_align(
    features,
    rois,
    batch_indices,
    *,
    mode="avg",
    output_height=1,
    output_width=1,
    sampling_ratio=0,
    spatial_scale=1.0,
    coordinate_transformation_mode="half_pixel",
):
    bins, aligned = (output_height, output_width), coordinate_transformation_mode == "half_pixel"
    return pooling.roi_align(features, rois, batch_indices, bins, spatial_scale, sampling_ratio, aligned, mode)
