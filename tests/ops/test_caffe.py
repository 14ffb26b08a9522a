import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.calls import Call, each_change

from tvm_detops.ops import caffe

F = np.float32
prior_box = Call(caffe.prior_box, {"feature": (1, 8, 10, 10), "image": (1, 3, 100, 100)}, min_size=[4])


def priors(*boxes):
    return F([[np.ravel(boxes), np.full(4 * len(boxes), 0.5)]])


detect = Call(
    caffe.detection_output,
    {
        "loc": np.zeros((2, 8), F),
        "conf": F([[1, 0.25, 0.5, 1, 0.75, 0], [1, 0, 0, 1, 0, 0]]),
        "priors": priors([0, 0, 2, 2], [4, 4, 6, 8]),
    },
    num_classes=3,
    confidence_threshold=0.0,
)


def test_the_first_cell(cpu):
    long, short = 0.02 * 2**0.5, 0.02 / 2**0.5
    halves = np.array([[0.02, 0.02], [0.03, 0.03], [long, short], [short, long]])
    [[boxes, variances]] = prior_box(max_size=[9], aspect_ratio=[2])
    assert_allclose(boxes[:16].reshape(4, 4), 0.05 + np.c_[-halves, halves], atol=1e-7)
    assert_array_equal(variances, np.full(1600, F(0.1)), strict=True)


def test_sizes_are_truncated(cpu):
    assert_array_equal(prior_box(min_size=[4.9], max_size=[9.9]), prior_box(max_size=[9]))


def test_an_empty_map(cpu):
    assert prior_box(feature=(1, 8, 0, 3)).shape == (1, 2, 0)


@each_change(
    {"min_size": []},
    {"min_size": [0]},
    {"max_size": [8, 9]},
    {"max_size": [4]},
    {"aspect_ratio": [0]},
    *[{"variance": [0.1] * count} for count in (2, 3, 5)],
    {"variance": [0.1, 0.1, 0, 0.2]},
    {"step": 0},
    {"step_h": 8},
    {"step_h": 8, "step_w": -8},
    {"step": 8, "step_h": 8, "step_w": 8},
    {"img_size": 0},
    {"img_w": 300},
    {"img_size": 300, "img_h": 300, "img_w": 300},
    {"feature": np.zeros((3, 3, 3))},
    {"image": (1, 3, 0, 5)},
)
def test_bad_input_of_prior_box_is_named(cpu, change):
    prior_box.assert_rejects(change)


@pytest.mark.parametrize(
    ("change", "rows"),
    [
        ({}, [[0, 1, 0.75], [0, 1, 0.25], [0, 2, 0.5]]),
        ({"top_k": 1}, [[0, 1, 0.75], [0, 2, 0.5]]),
        ({"keep_top_k": 1}, [[0, 1, 0.75]]),
        ({"confidence_threshold": 0.5}, [[0, 1, 0.75]]),
        ({"background_label_id": -1, "keep_top_k": 1}, [[0, 0, 1], [1, 0, 1]]),
    ],
)
def test_rows_go_by_image_then_label_then_score(cpu, change, rows):
    assert detect(**change)[:, :3].tolist() == rows


@each_change({"confidence_threshold": 1.0}, {"top_k": 0}, {"keep_top_k": 0})
def test_a_batch_with_no_detection_has_a_marker_for_each_image(cpu, change):
    assert_array_equal(detect(**change), F([[0] + [-1] * 6, [1] + [-1] * 6]), strict=True)


def test_a_score_of_zero_passes_by_default(cpu):
    assert len(caffe.detection_output(*detect.tensors.values(), num_classes=3)) == 8


@pytest.mark.parametrize(
    ("change", "box"),
    [
        ({}, [3, 5, 6, 8]),
        ({"variance_encoded_in_target": True}, [2, 6, 6, 8]),
        ({"code_type": "corner_size"}, [2, 8, 6, 8]),
        ({"code_type": "center_size"}, [2, 8, 4, 12]),
    ],
)
def test_each_code_type(cpu, change, box):
    assert detect(loc=np.tile(F([-2, 2, 0, 0]), (2, 2)), **change)[0, 3:].tolist() == box


def test_empty_boxes_never_suppress(cpu):
    assert len(detect(priors=priors([1, 1, 1, 1], [1, 1, 1, 1]), nms_threshold=0.0)) == 3


def test_eta_lowers_the_threshold_after_each_kept_box(cpu):
    overlapping = {"priors": priors([0, 0, 4, 1], [0, 0, 3, 1]), "nms_threshold": 0.8}
    assert [len(detect(**overlapping, eta=eta)) for eta in (1.0, 0.9)] == [3, 2]


def test_no_images(cpu):
    assert detect(loc=np.zeros((0, 8), F), conf=np.zeros((0, 6), F)).shape == (0, 7)


@each_change(
    {"num_classes": 0},
    {"num_classes": 2},
    {"nms_threshold": -0.1},
    {"eta": 0.0},
    {"eta": 1.5},
    {"code_type": "centre"},
    {"top_k": 0.5},
    {"loc": np.zeros((2, 12), F)},
    {"loc": np.zeros((1, 8), F)},
    {"loc": np.zeros((2, 8), F), "share_location": False},
    {"conf": np.zeros((2, 5), F)},
    {"priors": np.ones((1, 2, 7), F)},
    {"priors": np.ones((1, 1, 8), F)},
    {"priors": priors([0, 0, 2, 2], [4, 4, 4, 8]), "code_type": "center_size"},
    {"priors": priors([0, 2, 2, 0], [4, 4, 6, 8]), "code_type": "corner_size"},
)
def test_bad_input_of_detection_output_is_named(cpu, change):
    detect.assert_rejects(change)
