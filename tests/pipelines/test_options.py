"""What each option means, on inputs that can be worked out by hand."""

import numpy as np
import pytest
from cases.pipelines.small import detect, pairs
from numpy.testing import assert_allclose

import tvm_detops as detops

BOX, HALF, APART = [0, 0, 10, 10], [0, 0, 10, 5], [50, 50, 60, 60]
ROWS = [*BOX, 0.9, 0.6], [*HALF, 0.3, 0.8], [*APART, 0.5, 0.5]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [(0, 0), (1, 1), (2, 0)]),
        ({"class_agnostic": True}, [(0, 0), (2, 0)]),
        ({"class_agnostic": True, "iou_threshold": 0.5}, [(0, 0), (1, 1), (2, 0)]),
        ({"multi_label": True}, [(0, 0), (1, 1), (2, 0), (2, 1)]),
        ({"multi_label": True, "pre_nms_top_k": 3}, [(0, 0), (1, 1)]),
        ({"multi_label": True, "max_detections": 3}, [(0, 0), (1, 1), (2, 0)]),
        ({"classes": ["dog"]}, [(1, 1)]),
        ({"classes": [1], "multi_label": True}, [(1, 1), (2, 1)]),
        ({"classes": [1], "pre_nms_top_k": 1}, [(1, 1)]),
        ({"score_threshold": 0.5}, [(0, 0), (1, 1)]),
    ],
    ids=str,
)
def test_selection(cpu, options, expected):
    assert pairs(detect(*ROWS, **options)) == expected


def test_a_nan_does_not_hide_the_best_class(cpu):
    assert pairs(detect([*BOX, np.nan, 0.6], [*APART, np.nan, np.nan])) == [(0, 1)]


def test_objectness_must_pass_too(cpu):
    assert pairs(detect([*BOX, 0.25, 2, 0], [*APART, 0.5, 0, 0.6], objectness=True, check=False)) == [(1, 1)]


@pytest.mark.parametrize(("kind", "decayed"), [("linear", 0.8 * 0.5), ("gaussian", 0.8 * np.exp(-0.25 / 0.5))])
def test_soft_nms_ranks_by_the_new_scores(cpu, kind, decayed):
    found = detect(*ROWS, soft_nms=kind, class_agnostic=True)
    assert found.indices.tolist() == [0, 2, 1]
    assert_allclose(found.scores, [0.9, 0.5, decayed], rtol=1e-6)
    assert detect(*ROWS, soft_nms=kind, class_agnostic=True, score_threshold=0.49).indices.tolist() == [0, 2]


def ssd(scores, **keys):
    keys = {"num_classes": 2, "background": "none", "activation": "none", "layout": "nhwc"} | keys
    priors = np.float32([[0.2, 0.2, 0.1, 0.1], [0.7, 0.7, 0.1, 0.1]])
    deltas = np.zeros((1, 2, 4), np.float32)
    return pairs(detops.SsdPipeline(input_size=(100, 100), **keys)(deltas, np.float32([scores]), priors)[0])


def test_the_background_is_never_the_best_class(cpu):
    assert ssd([[0.7, 0.3], [0.9, 0.1]], background="class_0") == [(0, 1)]
    assert ssd([[0.7, 0.3], [0.9, 0.1]], background="extra", num_classes=1) == [(0, 0)]


def test_tflite_rules(cpu):
    scores = [[0.25, 0.5], [0.5, 0]]
    assert ssd(scores, multi_label=True) == [(0, 1), (1, 0)]
    assert ssd(scores, multi_label=True, tflite_rules=True) == [(1, 0), (0, 1), (0, 0)]
    assert ssd(scores, tflite_rules=True) == [(0, 1), (1, 0)]


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_the_threshold_is_exact_at_every_step_of_a_quantized_score(cpu, dtype):
    steps, lowest, scale = np.arange(256), int(np.iinfo(dtype).min), np.float32(0.0039)
    output = np.zeros((1, 256, 5), int)
    output[0, :, 4] = steps
    output = detops.Quantized((output + lowest).astype(dtype), float(scale), lowest)
    for step in steps:
        pipeline = detops.DecodedPipeline(num_classes=1, score_threshold=float(np.float32(step) * scale))
        assert pipeline(output)[0].indices.tolist() == list(range(255, step, -1))
