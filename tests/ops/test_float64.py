"""Boxes and scores that float32 cannot hold, and the type of each result."""

from unittest import mock

import numpy as np
import pytest
from cases import CASES, roi_align
from cases.case import as_tuple
from cases.paddle import dense
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from references import nms as reference

import tvm_detops as detops
from tvm_detops.ops import caffe, nnapi, onnx, paddle, tflite, torchvision
from tvm_detops.runtime.executor import kernels
from tvm_detops.workloads import scenes
from tvm_detops.workloads.arguments import record

ON_A_MAP = [500_000, 5_400_000, 500_001, 5_400_000.2]
APART = [[0, 0, 1, 1], [5, 5, 6, 6]]


def _batched(operator, boxes, scores, **attributes):
    listed = isinstance(boxes, list)
    return operator([boxes] if listed else boxes[None], np.asarray(scores)[None, None], **attributes)


# From boxes and scores to the indices kept, at an IoU of 0.5.
EACH_NMS = {
    "detops": detops.nms,
    "classes": lambda boxes, scores: detops.nms(boxes, scores, classes=np.ones(len(boxes), int)),
    "torchvision": lambda boxes, scores: torchvision.nms(boxes, scores, 0.5),
    "batched": lambda boxes, scores: torchvision.batched_nms(boxes, scores, np.ones(len(boxes), int), 0.5),
    "paddle": lambda boxes, scores: paddle.nms(boxes, 0.5, scores),
    "categories": lambda boxes, scores: paddle.nms(boxes, 0.5, scores, np.ones(len(boxes), int), [1]),
    "onnx": lambda *tensors: _batched(onnx.NonMaxSuppression(10_000, 0.5), *tensors)[:, 2],
    "multiclass": lambda *tensors: _batched(
        paddle.multiclass_nms, *tensors, nms_threshold=0.5, background_label=-1
    ).index[:, 0],
}
each_nms = pytest.mark.parametrize("nms", EACH_NMS.values(), ids=EACH_NMS)
WIDE_BOXES = {
    "float64": np.array([ON_A_MAP] * 2),
    "list": [ON_A_MAP] * 2,
    "degrees": np.array([[8.5417001, 47.3769001, 8.5417003, 47.3769003]] * 2),
    "int32": np.int32([[2**30, 0, 2**30 + 3, 3]] * 2),
    "uint32": np.uint32([[2**31, 0, 2**31 + 3, 3]] * 2),
    "int64": np.int64([[2**50, -(2**50), 2**50 + 3, 3 - 2**50]] * 2),
    "held_int64": np.int64([[2**60, 0, 2**60 + 256, 10]] * 2),
    "huge": np.array([[0, 0, 2.0**70, 2.0**70]] * 2),
    "tiny": np.array([[0, 0, 2.0**-90, 2.0**-90]] * 2),
}


def _as_if(is_built):
    """Whether the float64 kernel is built decides which kernel plain NMS tries."""
    return mock.patch("tvm_detops.ops._nms.is_built", return_value=is_built)


@pytest.fixture(autouse=True)
def float32_is_tried_first(monkeypatch):
    monkeypatch.setattr(kernels, "find_bundle", lambda _: None)


@each_nms
@pytest.mark.parametrize("kind", WIDE_BOXES)
def test_a_box_suppresses_its_twin(nms, kind):
    assert nms(WIDE_BOXES[kind], np.array([0.9, 0.8])).tolist() == [0]


@pytest.mark.parametrize("kind", WIDE_BOXES)
def test_its_iou_is_one(backend, kind):
    ious = torchvision.box_iou(WIDE_BOXES[kind], WIDE_BOXES[kind])
    assert_array_equal(ious, np.ones((2, 2), np.float32 if "int" in kind else np.float64), strict=True)


@pytest.mark.parametrize("box_format", ["xywh", "cxcywh"])
def test_sides_that_float32_holds_but_not_their_corners(backend, box_format):
    boxes = np.array([[5_400_000, 5_400_000, 0.125, 0.125]] * 2)
    assert detops.nms(boxes, np.array([2, 1]), box_format=box_format).tolist() == [0]
    assert_array_equal(torchvision.box_iou(boxes, boxes, box_format), 1)


@each_nms
def test_thousands_of_boxes_on_a_map(nms):
    rng = np.random.default_rng(0)
    boxes = np.float64(scenes.clustered_boxes(rng, 6000)) / 50 + [500_000, 5_400_000] * 2
    scores = np.float64(scenes.distinct_scores(rng, 6000))
    assert_array_equal(nms(boxes, scores), reference.nms(boxes, scores, precision=np.float64))


@pytest.mark.parametrize("name", EACH_NMS)
def test_scores_that_float32_would_tie(backend, name):
    kept = EACH_NMS[name](np.array([APART[0]] * 2, np.float64), np.array([0.5, 0.5 + 1e-12]))
    assert kept.tolist() == [0 if name == "multiclass" else 1]  # where Paddle ties them too


def test_thousands_of_scores_that_differ_in_any_bits(backend):
    rng = np.random.default_rng(0)
    scores = rng.choice([-1e300, -0.5, 0, 1e-310, 0.5, 3], 2500) * (1 + rng.integers(0, 99, 2500) * 2.0**-38)
    assert_array_equal(detops.nms(np.zeros((2500, 4)), scores), np.argsort(-scores, kind="stable"))


def test_integer_scores_that_float32_would_tie():
    assert detops.nms(np.float32(APART), [2**24, 2**24 + 1]).tolist() == [1, 0]


def test_a_score_meets_its_threshold_in_its_own_type(backend):
    boxes = np.array([ON_A_MAP, APART[0]])
    for some in boxes, np.float32(APART):
        assert detops.nms(some, np.array([0.1, 0.1 + 1e-12]), score_threshold=0.1).tolist() == [1]
        assert detops.nms(some, np.float32([0.1, 0.2]), score_threshold=0.1).tolist() == [1]
        assert detops.nms(some, np.float64(np.float32([0.1, 0.2])), score_threshold=0.1).tolist() == [1, 0]


@pytest.mark.parametrize("width", [1, 1001, 1_000_001])
def test_an_iou_meets_its_threshold_as_a_double(backend, width):
    boxes, scores = np.array([[0, 0, 10 * width, 7], [0, 0, 3 * width, 7]], np.float64), np.array([2.0, 1.0])
    for nms in detops.nms, torchvision.nms:
        assert nms(boxes, scores, 0.3).tolist() == [0, 1]
        assert nms(boxes, scores, 0.3 - 1e-12).tolist() == [0]


@given(
    st.lists(st.tuples(*[st.integers(0, 6)] * 4, st.integers(0, 3)), min_size=1, max_size=12),
    st.sampled_from([1, 0.1, 0.25, 4099, 2**21 + 1]),
    st.sampled_from([0, 2**23, 5_400_000.1]),
    st.sampled_from([0, 0.2, 0.25, 0.3, 1 / 3, 0.5, 1]),
    st.sampled_from(["xyxy", "xywh", "cxcywh"]),
)
def test_whichever_kernel_runs_the_answer_is_that_of_float64(rows, scale, shift, iou, box_format):
    boxes, scores = np.array(rows, np.float64)[:, :4] * scale, np.array(rows)[:, 4] / 10
    boxes[:, : 4 if box_format == "xyxy" else 2] += shift
    expected = reference.nms(boxes, scores, iou, box_format=box_format, precision=np.float64)
    for is_built in False, True:
        with _as_if(is_built):
            assert_array_equal(detops.nms(boxes, scores, iou, box_format=box_format), expected)


@given(
    st.lists(st.tuples(*[st.sampled_from([0, 1, 3, 10, np.inf, np.nan])] * 4), min_size=6, max_size=6),
    st.lists(st.sampled_from([0, -0.0, 1e-60, 0.1, 0.1 + 1e-12, 0.5, 1e60, np.inf, np.nan]), min_size=6, max_size=6),
    st.sampled_from(["float32", "float64"]),
    st.sampled_from([detops.Nms(0.3), detops.Nms(0.1, 0.1, 3), torchvision.Nms(0.3), paddle.Nms(0.3)]),
)
def test_what_is_built_changes_no_answer(boxes, scores, dtype, nms):
    with _as_if(False):
        expected = nms(np.array(boxes, dtype), np.array(scores, np.float64))
    with _as_if(True):
        assert_array_equal(nms(np.array(boxes, dtype), np.array(scores, np.float64)), expected)


@pytest.mark.parametrize(("bundle", "expected"), [(None, "nms"), (object(), "nms_float64")])
def test_the_float64_kernel_is_looked_for_once_and_runs_if_found(bundle, expected):
    with mock.patch.object(kernels, "find_bundle", return_value=bundle) as find:
        ran = record(lambda: [detops.nms(APART, [2, 1]) for _ in range(2)])
    assert [step.kernel for step, _ in ran] == [expected] * 2
    find.assert_called_once()


def test_once_loaded_the_float64_kernel_takes_all_wide_boxes():
    detops.nms([ON_A_MAP], [1])
    assert [step.kernel for step, _ in record(lambda: detops.nms(APART, [2, 1]))] == ["nms_float64"]


TOO_FAR = [2**60, 0, 2**60 + 10, 10]


@each_nms
@pytest.mark.parametrize(
    "boxes", [np.int64([TOO_FAR]), np.uint64([TOO_FAR]), -np.int64([TOO_FAR]), [TOO_FAR], [[2**63, 0, 2**63 + 10, 0.5]]]
)
def test_integers_that_float64_cannot_hold_are_refused(nms, boxes):
    with pytest.raises(ValueError, match=r"boxes holds the integer -?\d{19}, .* float64"):
        nms(boxes, np.ones(1))


def test_so_are_such_scores_and_corners(backend):
    with pytest.raises(ValueError, match="scores holds the integer"):
        detops.nms(np.float32(APART), np.int64([2**53, 2**53 + 1]))
    sides = np.int64([[2**60, 0, 10, 10]])
    for call in (
        lambda: torchvision.box_iou(np.int64([TOO_FAR]), np.int64([TOO_FAR])),
        lambda: torchvision.box_iou(sides, sides, "xywh"),
        lambda: detops.nms(sides, np.ones(1), box_format="cxcywh"),
        lambda: _batched(onnx.NonMaxSuppression(1, center_point_box=1), sides, [0.5]),
        lambda: ONLY_FLOAT32["nnapi_transform"](TOO_FAR),
    ):
        with pytest.raises(ValueError, match="holds the integer"):
            call()


@pytest.mark.parametrize(
    "boxes",
    [[[0, 0, 2, 1], [0, 0, 1, 1]], np.int64(APART), np.float64(scenes.clustered_boxes(np.random.default_rng(0), 300))],
)
def test_what_float32_holds_needs_no_other_kernel(boxes):
    ran = record(lambda: detops.nms(boxes, np.linspace(0.9, 0.1, len(boxes)), score_threshold=0.05))
    assert {step.kernel for step, _ in ran} == {"nms"}


def test_paddles_rows_hold_the_boxes_and_scores_as_given(backend):
    boxes, scores = np.array([[ON_A_MAP] * 2]), np.array([[[0.9, 0.8]]])
    for out in (
        paddle.multiclass_nms(boxes, scores, background_label=-1).out,
        paddle.matrix_nms(boxes, scores, 0.1, 0.1, -1, -1, background_label=-1).out,
    ):
        assert_array_equal(out, np.array([[0, 0.9, *ON_A_MAP]]), strict=True)


@pytest.mark.parametrize("dtype", ["float16", "uint8", "int32", "int64", "float32", "float64"])
def test_the_type_of_an_iou_is_torchvisions(dtype):
    boxes, expected = np.array(APART, dtype), np.eye(2, dtype=dtype if dtype == "float64" else "float32")
    assert_array_equal(torchvision.box_iou(boxes, boxes), expected, strict=True)
    assert_array_equal(torchvision.box_iou(np.float32(APART), boxes[None]), expected[None], strict=True)


IN_FLOAT32 = {
    "yolo_box": lambda rng: dense.yolo_box(rng, {}),
    "paddle_roi_align": roi_align.paddle,
    "torchvision_roi_align": roi_align.torchvision,
    **{name: CASES[name] for name in ("prior_box", "density_prior_box", "anchor_generator", "roi_align_max_float32")},
}


@pytest.mark.parametrize("name", IN_FLOAT32)
def test_float64_features_give_float64(backend, name):
    case = IN_FLOAT32[name](np.random.default_rng(1))
    wide = type(case)(case.operator, (np.float64(case.tensors[0]), *case.tensors[1:]), case.attributes, ())
    for actual, narrow in zip(as_tuple(wide.actual()), as_tuple(case.actual()), strict=True):
        assert_array_equal(actual, np.float64(narrow), strict=True)


def test_deltas_decode_to_the_boxes_that_were_encoded(backend):
    growth = np.exp(np.linspace(-15, 600, 40))[:, None]
    priors, boxes = np.array([[0.0, 0, 1, 1]]), [0, 0, 1, 1] * growth
    deltas = paddle.box_coder(priors, [1, 1, 1, 1], boxes)
    assert_allclose(deltas[:, 0, 2:], np.log(boxes[:, 2:]), rtol=1e-15)
    deltas[..., :2] = -0.5
    decoded = paddle.box_coder(priors, [1, 1, 1, 1], deltas, "decode_center_size")
    assert_allclose(decoded[:, 0, 2:] * 2, np.exp(deltas[:, 0, 2:]), rtol=1e-15)


def _centred(box):
    return np.array([[box[1], box[0], box[3] - box[1], box[2] - box[0]]])


ONLY_FLOAT32 = {
    "nnapi_nms": lambda box: nnapi.box_with_nms_limit(
        np.ones((1, 2)), np.array([box * 2]), [0], score_threshold=0, iou_threshold=0.5, nms_score_threshold=0
    ),
    "nnapi_transform": lambda box: nnapi.axis_aligned_bbox_transform(np.array([box]), np.zeros((1, 4)), [0], [[9, 9]]),
    "caffe": lambda box: caffe.detection_output(
        np.zeros((1, 4)), np.ones((1, 2)), np.array([[box, [0.1] * 4]]), num_classes=2
    ),
    "tflite": lambda box: tflite.detection_postprocess(
        np.zeros((1, 1, 4)),
        np.ones((1, 1, 1)),
        _centred(box) + 0.1,
        **{"num_classes": 1, "max_detections": 1, "nms_score_threshold": 0, "nms_iou_threshold": 0.5},
        **dict.fromkeys(("y_scale", "x_scale", "h_scale", "w_scale"), 1),
    ),
}


@pytest.mark.parametrize("name", ONLY_FLOAT32)
def test_a_framework_without_float64_refuses_only_boxes_that_would_change(backend, name):
    assert len(as_tuple(ONLY_FLOAT32[name]([1000.1, 0.2, 1003.3, 0.7]))[0]) == 1
    with pytest.raises(ValueError, match=r"(rois|priors|anchors) has the box .* float32"):
        ONLY_FLOAT32[name](ON_A_MAP)


def test_no_boxes(backend):
    boxes, scores = np.zeros((0, 4)), np.zeros(0)
    assert all(len(nms(boxes, scores)) == 0 for nms in EACH_NMS.values())
    assert_array_equal(torchvision.box_iou(boxes, np.array([ON_A_MAP])), np.zeros((0, 1)), strict=True)
