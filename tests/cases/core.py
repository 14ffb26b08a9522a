"""Random calls of plain NMS and of the YOLO pipeline, checked against their references."""

import numpy as np
from numpy.testing import assert_array_equal
from references import nms as nms_reference
from references import yolo as yolo_reference
from support import inputs
from support.inputs import F, choose

import tvm_detops as detops
from cases.compare import boxes_close, close
from cases.draw import size_in
from tvm_detops.spec.plans import MAX_HEADS


def nms_case(rng, bands, labelled):
    count = size_in(rng, bands, "boxes", 257, 900)
    return (inputs.boxes(rng, count), inputs.scores(rng, count)), {
        "iou_threshold": choose(rng, 0, 0.005, 0.1, 0.25, 1 / 3, 0.5, 0.5, 0.7, 0.95, 1),
        "classes": rng.integers(-1, 2, count) * choose(rng, 1, 2**32) if labelled else None,
        "score_threshold": choose(rng, None, None, 0.0, 0.25, 0.5),
        "max_detections": choose(rng, None, None, None, 1, 17, 200),
        "box_format": choose(rng, "xyxy", "xyxy", "xyxy", "xywh", "cxcywh"),
    }


def check_nms(rng, bands, labelled=False):
    tensors, attributes = nms_case(rng, bands, labelled)
    assert_array_equal(detops.nms(*tensors, **attributes), nms_reference.nms(*tensors, **attributes), strict=True)


def _head_shapes(rng, bands, classes):
    if bands:
        slots = [[bands[f"{axis}{slot}"][0] for axis in ("channels", "height", "width")] for slot in range(MAX_HEADS)]
        return [shape for shape in slots if shape[0] > 1]
    grid = rng.integers(1, 4, 2)
    return [(rng.integers(1, 4) * (5 + classes), *grid * choose(rng, 1, 2, 4)) for _ in range(choose(rng, 1, 2, 3, 6))]


def check_yolo_pipeline(rng, bands):
    classes, images = size_in(rng, bands, "classes", 1, 9), choose(rng, 1, 3)
    shapes = _head_shapes(rng, bands, classes)
    side = 16 * max(shape[1] for shape in shapes)
    heads = [
        detops.YoloHead(side // height, rng.uniform(8, 90, (channels // (5 + classes), 2)), choose(rng, 1.0, 1.2))
        for channels, height, _ in shapes
    ]
    pipeline = detops.YoloPipeline(
        heads=heads,
        num_classes=classes,
        score_threshold=choose(rng, 0.6, 0.9) if bands else choose(rng, 0.0, 0.03, 0.3, 0.6),
        iou_threshold=choose(rng, 0.1, 0.45, 0.7),
        max_detections=choose(rng, None, 5, 300),
        multi_label=choose(rng, True, False),
        class_agnostic=choose(rng, True, False),
        pre_nms_top_k=choose(rng, None, None, 40),
    )
    # Whole logits make scores tie exactly or differ widely, so that the last bit of an exp cannot reorder them.
    logits = [rng.normal(-0.5, 1.5, (images, *shape)).round().astype(F) for shape in shapes]
    if rng.random() < 0.3:
        logits = [np.where(rng.random(head.shape) < 0.02, F(np.nan), head) for head in logits]
    for image, found in enumerate(pipeline(*logits)):
        boxes, scores, labels, indices = yolo_reference.detect(pipeline, [head[image] for head in logits])
        assert_array_equal(found.indices, indices, strict=True)
        assert_array_equal(found.classes, labels, strict=True)
        boxes_close(found.boxes, boxes)
        close(found.scores, scores, rtol=3e-6)
