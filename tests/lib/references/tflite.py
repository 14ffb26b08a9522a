"""TFLite_Detection_PostProcess."""

import numpy as np

from references import ssd
from references.stages import F, best_first, greedy
from references.storage import load


@np.errstate(all="ignore")
def detection_postprocess(
    box_encodings,
    class_predictions,
    anchors,
    *,
    max_detections,
    max_classes_per_detection,
    num_classes,
    nms_score_threshold,
    nms_iou_threshold,
    y_scale,
    x_scale,
    h_scale,
    w_scale,
    detections_per_class=100,
    use_regular_nms=False,
    _output_quantized=False,
):
    table = load(class_predictions)[0, :, -num_classes:]
    boxes = ssd.decode(load(box_encodings)[0], load(anchors), F([y_scale, x_scale, h_scale, w_scale]))

    def suppress(column):
        return greedy(boxes, best_first(column, column >= F(nms_score_threshold)), F(nms_iou_threshold))

    if use_regular_nms:
        labels, kept = ssd.regular(table, suppress, detections_per_class, max_detections)
        rows = np.arange(len(kept))
    else:
        labels, kept = ssd.fast(table, suppress, max_classes_per_detection, max_detections)
        rows = np.arange(len(kept))[:, None] * max_classes_per_detection + np.arange(labels.shape[1])
    size = max_detections * max_classes_per_detection
    out_boxes, classes, scores = np.zeros((1, size, 4), F), np.zeros((1, size), F), np.zeros((1, size), F)
    out_boxes[0, rows], classes[0, rows], scores[0, rows] = boxes[kept], labels, table[kept, labels]
    return out_boxes, classes, scores, F([len(kept)])
