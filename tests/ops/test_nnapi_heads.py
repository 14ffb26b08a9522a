"""generate_proposals and detection_postprocessing."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from references.storage import quantize
from support.calls import Call, each_change, shapes

from tvm_detops.ops import nnapi

F = np.float32
proposals = Call(
    nnapi.generate_proposals,
    {
        "scores": F([0.1, 0.9, -0.5]).reshape(1, 1, 3, 1),
        "deltas": np.zeros((1, 1, 3, 4), F),
        "anchors": F([[0, 0, 4, 6]]),
        "image_size": F([[10, 22]]),
    },
    stride_h=3.0,
    stride_w=10.0,
    pre_nms_top_n=-1,
    post_nms_top_n=-1,
    iou_threshold=0.5,
    min_size=1.0,
    layout="nhwc",
)
QUANTIZED = {
    "scores": quantize(proposals.tensors["scores"], np.int8, 0.01, 0),
    "deltas": quantize(proposals.tensors["deltas"], np.int8, 0.01, 0),
    "anchors": quantize(proposals.tensors["anchors"], np.int16, 0.125, 0),
    "image_size": quantize(proposals.tensors["image_size"], np.uint16, 0.125, 0),
}
postprocess = Call(
    nnapi.detection_postprocessing,
    {"scores": F([[[1, 0.9, 0], [1, 0, 0.8]]]), "deltas": np.zeros((1, 2, 4), F), "anchors": F([[5, 6, 2, 4]] * 2)},
    **dict.fromkeys(("scale_y", "scale_x", "scale_h", "scale_w"), 10.0),
    use_regular_nms=False,
    max_detections=3,
    max_classes_per_detection=1,
    max_detections_per_class=3,
    score_threshold=0.1,
    iou_threshold=0.5,
    background_in_label=False,
)
each_float = pytest.mark.parametrize("dtype", [np.float32, np.float16])


def test_anchors_shift_along_a_grid_that_is_not_square(cpu):
    assert proposals()[1].tolist() == [[10, 0, 14, 6], [0, 0, 4, 6], [20, 0, 22, 6]]


@pytest.mark.parametrize(
    ("change", "count"),
    [
        ({"post_nms_top_n": 0}, 0),
        ({"pre_nms_top_n": 0}, 3),
        ({"min_size": 2.0}, 2),
        ({"min_size": 4.0}, 0),
        ({"iou_threshold": 0.0}, 1),
        ({"scores": F([0.1, 0.2, 0.9]).reshape(1, 1, 3, 1), "pre_nms_top_n": 2, "min_size": 2.0}, 1),
        ({"scores": F([0.1, np.nan, -np.inf]).reshape(1, 1, 3, 1)}, 2),
    ],
)
def test_known_counts_of_proposals(cpu, change, count):
    assert shapes(proposals(**change)) == ((count,), (count, 4), (count,))


@each_change(
    {"scores": np.zeros((0, 1, 3, 1), F), "deltas": np.zeros((0, 1, 3, 4), F), "image_size": np.zeros((0, 2), F)},
    {"scores": np.zeros((1, 0, 3, 1), F), "deltas": np.zeros((1, 0, 3, 4), F)},
    {"scores": np.zeros((1, 3, 1), F)},
    {"deltas": np.zeros((1, 3, 1, 4), F)},
    {"deltas": np.zeros((1, 1, 3, 4), np.float16)},
    {"anchors": F([[0, 0, 4, 6]] * 2)},
    {"anchors": F([[4, 0, 0, 6]])},
    {"anchors": F([[0, 0, 4, np.nan]])},
    {"image_size": F([[10, 22]] * 2)},
    {"layout": "hwc"},
    {"pre_nms_top_n": 0.5},
    {"stride_h": None},
)
def test_bad_input_of_proposals_is_named(cpu, change):
    proposals.assert_rejects(change)


@each_change(
    {"deltas": quantize(proposals.tensors["deltas"], np.uint8, 0.01, 128)},
    {"anchors": quantize([[0, 0, 4, 6]], np.int16, 0.25, 0)},
    {"anchors": quantize([[0, 0, 4, 6]], np.uint16, 0.125, 0)},
    {"anchors": quantize([[0, 0, -4, 6]], np.int16, 0.125, 0)},
    {"image_size": quantize([[10, 22]], np.uint16, 0.25, 0)},
    {"image_size": quantize([[10, 22]], np.int16, 0.125, 0)},
)
def test_bad_quantized_input_of_proposals_is_named(cpu, change):
    proposals.assert_rejects(QUANTIZED | change, *change)


@each_float
@pytest.mark.parametrize(("regular", "count"), [(False, 1), (True, 2)])
def test_only_the_fast_mode_suppresses_across_classes(cpu, dtype, regular, count):
    tensors = {name: tensor.astype(dtype) for name, tensor in postprocess.tensors.items()}
    assert postprocess(**tensors, use_regular_nms=regular)[3].tolist() == [count]


@each_float
@pytest.mark.parametrize("first_label", [0, 1])
def test_an_anchors_classes_are_adjacent_and_unused_rows_are_zero(cpu, dtype, first_label):
    scores, boxes, classes, count = postprocess(
        scores=dtype([[[1, 0.9, 0.8, 0.1]]]),
        deltas=np.zeros((1, 1, 4), dtype),
        anchors=dtype([[5, 6, 2, 4]]),
        max_classes_per_detection=2,
        score_threshold=0.85,
        background_in_label=bool(first_label),
    )
    assert_array_equal(scores, dtype([[0.9, 0.8, 0, 0, 0, 0]]), strict=True)
    assert boxes.tolist() == [[[4, 4, 6, 8]] * 2 + [[0] * 4] * 4]
    assert (classes.tolist(), count.tolist()) == ([[first_label, first_label + 1, 0, 0, 0, 0]], [2])


@pytest.mark.parametrize("regular", [False, True])
def test_a_score_on_the_threshold_is_dropped(cpu, regular):
    found = postprocess(score_threshold=0.9, use_regular_nms=regular, background_in_label=True)
    assert shapes(found) == ((1, 3), (1, 3, 4), (1, 3), (1,))
    assert not any(output.any() for output in found)


def test_each_mode_ignores_the_limit_of_the_other(cpu):
    assert postprocess(max_detections_per_class=0)[3].tolist() == [1]
    assert postprocess(use_regular_nms=True, max_classes_per_detection=0)[3].tolist() == [2]


@each_change(
    {"scores": np.ones((1, 2, 1), F)},
    {"scores": np.ones((1, 0, 3), F), "deltas": np.ones((1, 0, 4), F), "anchors": np.ones((0, 4), F)},
    {"scores": np.ones((0, 2, 3), F), "deltas": np.ones((0, 2, 4), F)},
    {"scores": quantize(np.ones((1, 2, 3)), np.uint8, 0.01, 0)},
    {"deltas": np.ones((1, 2, 3), F)},
    {"deltas": np.ones((2, 2, 4), F)},
    {"anchors": np.ones((3, 4), F)},
    {"anchors": np.ones((2, 4), np.float16)},
    *[{name: 0.0} for name in ("scale_y", "scale_x", "scale_h", "scale_w")],
    {"max_detections": 0},
    {"max_detections": -1},
    {"max_detections": 2**40},
    {"max_classes_per_detection": 0},
    {"max_classes_per_detection": -1},
    {"max_detections_per_class": 0, "use_regular_nms": True},
    {"score_threshold": -0.1},
    {"iou_threshold": -0.1},
)
def test_bad_input_of_postprocessing_is_named(cpu, change):
    postprocess.assert_rejects(change)
