"""Random calls of each operator, checked against its reference. Sizes lie in the bands that a variant accepts."""

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from references import nms as nms_reference
from references import paddle as paddle_reference
from references import yolo as yolo_reference

import tvm_detops as detops
from support import inputs
from support.inputs import F, choose
from tvm_detops.ops import paddle
from tvm_detops.spec.plans import MAX_HEADS


def size_in(rng, bands, name, usual_least, usual_most):
    least, most = bands.get(name, (usual_least, usual_most))
    return int(rng.integers(least, min(most, least + usual_most) + 1))


def assert_boxes_close(actual, expected):
    """A corner is the difference of larger numbers, so the tolerance follows the size of the whole box."""
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    finite = np.isfinite(expected)
    scale = np.abs(np.where(finite, expected, 0)).max(-1, keepdims=True, initial=1)
    assert_allclose(actual / scale, expected / scale, atol=2e-6, rtol=0)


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


def yolo_box_case(rng, bands, iou_aware):
    anchors, classes = size_in(rng, bands, "anchors", 1, 4), size_in(rng, bands, "classes", 1, 15)
    images, grid = choose(rng, 1, 2), [size_in(rng, bands, axis, 1, 12) for axis in ("height", "width")]
    head = rng.normal(0, 2, (images, anchors * (5 + iou_aware + classes), *grid)).astype(F)
    return (head, rng.integers(20, 900, (images, 2), np.int32)), {
        "anchors": rng.integers(1, 300, 2 * anchors).tolist(),
        "class_num": classes,
        "conf_thresh": choose(rng, 0.0, 0.01, 0.4, 0.9, 2.0),
        "downsample_ratio": choose(rng, 8, 32),
        "clip_bbox": choose(rng, True, False),
        "scale_x_y": choose(rng, 1.0, 1.05, 2.0),
        "iou_aware": iou_aware,
        "iou_aware_factor": choose(rng, 0.0, 0.4, 1.0),
    }


def assert_same_decode(actual, expected):
    assert_boxes_close(actual[0], expected[0])
    assert_allclose(actual[1], expected[1], rtol=3e-6, atol=1e-30, strict=True)


def check_yolo_box(rng, bands, iou_aware=False):
    (head, sizes), attributes = yolo_box_case(rng, bands, iou_aware)
    head = choose(rng, head, head, inputs.spoil(rng, head))
    expected = paddle_reference.yolo_box(head, sizes, **attributes)
    assert_same_decode(paddle.yolo_box(head, sizes, **attributes), expected)


def prior_box_case(rng):
    least = rng.uniform(2, 90, rng.integers(1, 4))
    tensors = [np.zeros((1, 1, *rng.integers(1, most, 2)), F) for most in (12, 400)]
    return tensors, {
        "min_sizes": least.tolist(),
        "max_sizes": choose(rng, None, (least * 1.7).tolist()),
        "aspect_ratios": choose(rng, [1.0], [2.0, 0.5], [2.0, 3.0, 0.333], [3.0, 1.0, 3.0]),
        "variance": rng.uniform(0.1, 1, 4).tolist(),
        "flip": choose(rng, True, False),
        "clip": choose(rng, True, False),
        "steps": choose(rng, [0.0, 0.0], [8.0, 0.0], [8.0, 12.5]),
        "offset": choose(rng, 0.5, 0.0, 0.3),
        "min_max_aspect_ratios_order": choose(rng, True, False),
    }


def assert_same_priors(actual, expected):
    assert_boxes_close(actual[0], expected[0])
    assert_array_equal(actual[1], expected[1], strict=True)


def check_prior_box(rng, bands):
    tensors, attributes = prior_box_case(rng)
    assert_same_priors(paddle.prior_box(*tensors, **attributes), paddle_reference.prior_box(*tensors, **attributes))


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
        assert_same_decode((found.boxes, found.scores), (boxes, scores))


CHECKS = {
    "nms": check_nms,
    "nms_classes": lambda rng, bands: check_nms(rng, bands, labelled=True),
    "yolo_box": check_yolo_box,
    "yolo_box_iou_aware": lambda rng, bands: check_yolo_box(rng, bands, iou_aware=True),
    "prior_box": check_prior_box,
    "yolo_pipeline": check_yolo_pipeline,
}
