"""Random calls of plain NMS, checked against its reference."""

from functools import partial

from numpy.testing import assert_array_equal
from references import nms as nms_reference
from support import inputs
from support.inputs import choose

import tvm_detops as detops
from cases.draw import size_in


def nms_case(rng, bands, labelled):
    count = size_in(rng, bands, "boxes", 193, 900, "long")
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


CHECKS = {"nms": check_nms, "nms_classes": partial(check_nms, labelled=True)}
