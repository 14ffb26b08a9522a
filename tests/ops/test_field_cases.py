"""Kinds of fault that other tools have had, through every operator and dtype that could have them.

The files of single frameworks have the kinds that touch only one or two operators.
"""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from references import nms as reference
from support.suppressors import SUPPRESSORS, kept

from tvm_detops.ops import caffe, mnn, nnapi, onnx, paddle, torchvision

F = np.float32
CROWD = 25_200


def each_suppressor(*but):
    return pytest.mark.parametrize("name", [name for name in SUPPRESSORS if not any(part in name for part in but)])


@each_suppressor()
def test_corners_are_not_read_as_sizes(cpu, name):
    assert kept(name, [[500, 500, 520, 520], [530, 500, 550, 520]]) == [0, 1]


@each_suppressor("paddle-proposals")  # which drops boxes under one pixel
def test_fractions_are_not_rounded(cpu, name):
    assert kept(name, [[0.1, 0.1, 0.3, 0.3], [0.6, 0.6, 0.8, 0.8]]) == [0, 1]


@each_suppressor()
def test_a_float16_area_does_not_overflow(cpu, name):
    assert kept(name, np.float16([[0, 0, 300, 300], [5, 5, 305, 305]])) == [0]


def test_a_float16_area_does_not_overflow_in_box_iou(cpu):
    iou = torchvision.box_iou(np.float16([[0, 0, 300, 300]]), np.float16([[5, 5, 305, 305]]))
    assert_allclose(iou, [[295**2 / (2 * 300**2 - 295**2)]], rtol=1e-3)


@each_suppressor("proposals", "limit-uint8", "limit-int8")  # which have no negative coordinates
def test_classes_are_not_separated_by_shifting_boxes(cpu, name):
    assert kept(name, [[0, 0, 10, 10], [-11, -11, -1, -1]], labels=[0, 1]) == [0, 1]


@each_suppressor()
def test_the_lowest_index_wins_a_tie(cpu, name):
    assert kept(name, [[0, 0, 10, 10], [1, 0, 11, 10], [2, 0, 12, 10]], [0.5] * 3) == [0]


@each_suppressor()
def test_an_iou_on_the_threshold_suppresses_only_in_nnapi(cpu, name):
    assert kept(name, [[0, 0, 2, 1], [0, 0, 1, 1]]) == ([0] if "nnapi" in name else [0, 1])


@each_suppressor("nnapi-limit", "proposals", "tflite")  # which reject or filter such boxes
def test_only_onnx_repairs_flipped_corners(cpu, name):
    assert kept(name, [[0, 0, 10, 10], [11, 11, 1, 1]]) == ([0] if name == "onnx-corners" else [0, 1])


@pytest.mark.parametrize(("name", "answer"), [("onnx-corners", [0]), ("torchvision-nms", [0, 1])])
def test_a_box_and_its_mirror_image(cpu, name, answer):
    assert kept(name, [[0, 0, 10, 10], [10, 10, 0, 0]]) == answer


@each_suppressor("nnapi-ssd")  # whose threshold cannot be negative
def test_a_negative_score_is_a_score(cpu, name):
    assert kept(name, [[0, 0, 1, 1], [5, 5, 6, 6]], [-2, -3]) == [0, 1]


@given(st.lists(st.tuples(*[st.integers(0, 4)] * 2, *[st.integers(1, 4)] * 2), min_size=1, max_size=9, unique=True))
def test_frameworks_that_suppress_above_the_threshold_agree(cpu, rectangles):
    boxes, scores = reference.to_corners(rectangles, "xywh"), [1 + sum(one) % 3 for one in rectangles]
    expected = sorted(reference.nms(boxes, scores))
    for name in SUPPRESSORS:
        if not name.startswith(("nnapi", "paddle-matrix")):
            assert sorted(kept(name, boxes, scores)) == expected, name


def test_a_crowded_image_does_not_cost_the_next_its_box(cpu):
    scores, boxes = np.zeros((2, CROWD, 2), F), np.tile(F([0, 0, 8, 8]), (2, CROWD, 1))
    scores[0, :, 1], scores[1, -1, 1] = 0.9, 0.8
    by_class, per_class = scores.transpose(0, 2, 1), np.tile(boxes, 2).reshape(-1, 2, 4)
    assert paddle.multiclass_nms(boxes, by_class)[2].tolist() == [1, 1]
    assert paddle.multiclass_nms(per_class, scores.reshape(-1, 2), np.int32([CROWD] * 2))[2].tolist() == [1, 1]
    assert paddle.matrix_nms(boxes, by_class, 0.1, 0.1, 400, -1)[1].tolist() == [1, 1]
    assert onnx.non_max_suppression(boxes, by_class, 9, 0.5, 0.1).tolist() == [[0, 1, 0], [1, 1, CROWD - 1]]

    heads = np.zeros((2, 4 * CROWD), F), scores.reshape(2, -1), boxes.reshape(1, 2, -1)
    assert caffe.detection_output(*heads, num_classes=2, confidence_threshold=0.1)[:, 0].tolist() == [0, 1]

    rows = scores.reshape(-1, 2), per_class.reshape(-1, 8), np.repeat(np.int32([0, 1]), CROWD)
    thresholds = {"score_threshold": 0.1, "iou_threshold": 0.5}
    for kernel in "hard", "linear":
        options = {"max_detections": -1, "kernel": kernel, "sigma": 1, "nms_score_threshold": 0.1}
        assert nnapi.box_with_nms_limit(*rows, **thresholds, **options)[3].tolist() == [0, 1]

    options = dict.fromkeys(("scale_y", "scale_x", "scale_h", "scale_w", "max_classes_per_detection"), 1)
    options |= {"max_detections": 9, "max_detections_per_class": 9, "background_in_label": False, **thresholds}
    for regular in False, True:
        found = nnapi.detection_postprocessing(scores, boxes * 0, boxes[0], use_regular_nms=regular, **options)
        assert found[3].tolist() == [1, 1]


def test_caffe_and_mnn_put_the_large_square_second(cpu):
    shapes = (1, 1, 1, 1), (1, 3, 100, 100)
    for priors in (
        caffe.prior_box(*shapes, min_size=[20], max_size=[80], aspect_ratio=[4]),
        mnn.prior_box(*shapes, min_sizes=[20], max_sizes=[80], aspect_ratios=[4], variances=[0.1] * 4, flip=True),
    ):
        boxes = priors[0, 0].reshape(-1, 4) * 100
        assert_allclose(boxes[:, 2:] - boxes[:, :2], [[20, 20], [40, 40], [40, 10], [10, 40]], rtol=1e-6)
