"""Anchor-based YOLO: decode everything, then threshold and suppress."""

import numpy as np

from references.nms import nms

F = np.float32


def sigmoid(x):
    return (1 / (1 + np.exp(-np.asarray(x, np.float64)))).astype(F)


def decode_head(logits, stride, anchors, scale_x_y):
    """Boxes [anchors, 4] and scores [anchors, classes] of one image's head."""
    _, height, width = logits.shape
    values = logits.reshape(len(anchors), -1, height, width).transpose(0, 2, 3, 1)
    cells = np.stack(np.meshgrid(np.arange(width), np.arange(height)), -1)
    centres = (cells + sigmoid(values[..., :2]) * scale_x_y - (scale_x_y - 1) / 2) * stride
    sizes = np.exp(values[..., 2:4]) * np.array(anchors, F)[:, None, None]
    boxes = np.concatenate([centres - sizes / 2, centres + sizes / 2], -1).astype(F)
    scores = sigmoid(values[..., 4:5]) * sigmoid(values[..., 5:])
    return boxes.reshape(-1, 4), scores.reshape(-1, scores.shape[-1])


@np.errstate(all="ignore")
def detect(pipeline, heads):
    """(boxes, scores, classes, indices) of one image. `pipeline` only supplies the settings."""
    decoded = [
        decode_head(logits, head.stride, head.anchors, head.scale_x_y)
        for logits, head in zip(heads, pipeline.heads, strict=True)
    ]
    boxes, scores = map(np.concatenate, zip(*decoded, strict=True))
    passes = scores > F(pipeline.score_threshold)
    if not pipeline.multi_label:
        passes &= np.arange(scores.shape[1]) == np.where(passes, scores, -1).argmax(1)[:, None]
    anchors, classes = np.nonzero(passes)
    best = np.argsort(-scores[anchors, classes], kind="stable")[: pipeline.pre_nms_top_k]
    anchors, classes = anchors[best], classes[best]
    groups = None if pipeline.class_agnostic else classes
    kept = nms(boxes[anchors], scores[anchors, classes], pipeline.iou_threshold, groups, None, pipeline.max_detections)
    return boxes[anchors[kept]], scores[anchors[kept], classes[kept]], classes[kept], anchors[kept]
