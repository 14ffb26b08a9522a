"""Android NNAPI's operators."""

import numpy as np

from references import ssd
from references.stages import F, best_first, corners, exp, first, greedy, iou_matrix, join, pool
from references.storage import as_attributes, load, store


def _move(boxes, deltas):
    sizes, centres = boxes[..., 2:] - boxes[..., :2], (boxes[..., :2] + boxes[..., 2:]) / F(2)
    return corners(centres + deltas[..., :2] * sizes, exp(deltas[..., 2:]) * sizes / F(2))


@np.errstate(all="ignore")
def axis_aligned_bbox_transform(rois, deltas, batch_index, image_size):
    count, columns = load(deltas).shape
    boxes = _move(load(rois)[:, None], load(deltas).reshape(count, columns // 4, 4))
    bounds = np.tile(load(image_size)[batch_index, ::-1], 2)[:, None]
    return store(np.minimum(np.maximum(boxes, 0), bounds).reshape(count, columns), rois)


def _soft_nms(boxes, scores, waiting, limit, decay, lowest):
    """The kept rows. Decays `scores` in place."""
    overlaps, kept = iou_matrix(boxes, boxes), []
    overlaps[np.isnan(overlaps)] = 0
    while len(waiting) and len(kept) != limit:
        kept.append(waiting[scores[waiting].argmax()])
        waiting = waiting[waiting != kept[-1]]
        scores[waiting] *= decay(overlaps[kept[-1], waiting])
        waiting = waiting[scores[waiting] >= lowest]
    return sorted(kept)


@np.errstate(all="ignore")
def box_with_nms_limit(
    scores,
    rois,
    batch_index,
    *,
    score_threshold,
    max_detections,
    kernel,
    iou_threshold,
    sigma,
    nms_score_threshold,
    exp=exp,
):
    passing, threshold, sigma, lowest = as_attributes(
        scores, score_threshold, iou_threshold, sigma, nms_score_threshold
    )
    decay = {
        "hard": lambda iou: (iou < threshold).astype(F),
        "linear": lambda iou: np.where(iou < threshold, 1, 1 - iou),
        "gaussian": lambda iou: exp(-(iou * iou) / sigma),
    }[kernel]
    values = load(scores).copy()
    boxes, images = load(rois).reshape(*values.shape, 4), []
    for rows in np.split(np.arange(len(values)), np.flatnonzero(np.diff(batch_index)) + 1):
        table, kept = values[rows], {}
        for label in range(1, table.shape[1]):
            waiting = np.flatnonzero(table[:, label] > passing)
            kept[label] = _soft_nms(boxes[rows, label], table[:, label], waiting, max_detections, decay, lowest)
        labels, indices = pool(kept)
        best = first(best_first(table[indices, labels]), max_detections)
        best = best[np.argsort(labels[best], kind="stable")]
        labels, indices = labels[best], indices[best]
        images.append((table[indices, labels], boxes[rows[indices], labels], labels, batch_index[rows[indices]]))
    values, boxes, labels, batch = join(images)
    return store(values, scores), store(boxes, rois), labels, batch


@np.errstate(all="ignore")
def generate_proposals(
    scores,
    deltas,
    anchors,
    image_size,
    *,
    stride_h,
    stride_w,
    pre_nms_top_n,
    post_nms_top_n,
    iou_threshold,
    min_size,
    layout,
):
    stride_h, stride_w, threshold, min_size = as_attributes(scores, stride_h, stride_w, iou_threshold, min_size)
    axes = (0, 2, 3, 1) if layout == "nchw" else (0, 1, 2, 3)
    values, offsets = load(scores).transpose(axes), load(deltas).transpose(axes)
    y, x = np.indices(values.shape[1:3], F)
    shifted = (load(anchors) + np.stack([x * stride_w, y * stride_h] * 2, -1)[:, :, None]).reshape(-1, 4)
    images = []
    for image, picture in enumerate(load(image_size)[:, ::-1]):
        boxes = np.minimum(np.maximum(_move(shifted, offsets[image].reshape(-1, 4)), 0), np.tile(picture, 2))
        sizes, flat = boxes[:, 2:] - boxes[:, :2], values[image].ravel()
        fits = ((sizes > min_size) & (boxes[:, :2] + sizes / F(2) < picture)).all(1)
        order = first(best_first(flat), pre_nms_top_n or -1)
        kept = first(greedy(boxes, order[fits[order]], threshold, np.greater_equal), post_nms_top_n)
        images.append((flat[kept], boxes[kept], np.full(len(kept), image, np.int32)))
    values, boxes, batch = join(images)
    return store(values, scores), store(boxes, image_size), batch


@np.errstate(all="ignore")
def detection_postprocessing(
    scores,
    deltas,
    anchors,
    *,
    scale_y,
    scale_x,
    scale_h,
    scale_w,
    use_regular_nms,
    max_detections,
    max_classes_per_detection,
    max_detections_per_class,
    score_threshold,
    iou_threshold,
    background_in_label,
):
    passing, threshold, *scales = as_attributes(
        scores, score_threshold, iou_threshold, scale_y, scale_x, scale_h, scale_w
    )
    select, each = (ssd.regular, max_detections_per_class) if use_regular_nms else (ssd.fast, max_classes_per_detection)
    shape = len(scores), max_detections * (1 if use_regular_nms else each)
    out_scores, out_boxes = np.zeros(shape, scores.dtype), np.zeros((*shape, 4), scores.dtype)
    classes, counts = np.zeros(shape, np.int32), np.zeros(len(scores), np.int32)
    for image, table in enumerate(load(scores)[:, :, 1:]):
        boxes = ssd.decode(load(deltas[image]), load(anchors), np.array(scales))

        def suppress(column, boxes=boxes):
            return greedy(boxes, best_first(column, column > passing), threshold, np.greater_equal)

        labels, kept = map(np.ravel, select(table, suppress, each, max_detections))
        counts[image], used = len(kept), np.s_[image, : len(kept)]
        out_scores[used], out_boxes[used] = table[kept, labels], boxes[kept]
        classes[used] = labels + background_in_label
    return out_scores, out_boxes, classes, counts
