import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.calls import Call, each_change

from tvm_detops.ops import onnx

F = np.float32
nms = Call(
    onnx.non_max_suppression,
    {
        "boxes": F([[[0, 0, 2, 2], [0, 1, 2, 3], [2, 0, 4, 2]]]),
        "scores": F([[[0.5, -1, -np.inf]]]),
        "max_output_boxes_per_class": 9,
        "iou_threshold": 0.5,
        "score_threshold": None,
    },
)
roi_align = Call(
    onnx.roi_align, {"X": F([[[[5, 6], [9, 10]]]]), "rois": F([[0, 0, 2, 2]]), "batch_indices": np.int64([0])}
)


@pytest.mark.parametrize(
    ("change", "kept"),
    [
        ({}, [0, 1, 2]),
        ({"max_output_boxes_per_class": None}, []),
        ({"max_output_boxes_per_class": 0}, []),
        ({"max_output_boxes_per_class": -1}, []),
        ({"max_output_boxes_per_class": np.int64([2])}, [0, 1]),
        ({"max_output_boxes_per_class": np.int64([2**63 - 1])}, [0, 1, 2]),
        ({"iou_threshold": None}, [0, 2]),
        ({"iou_threshold": F([0.25])}, [0, 2]),
        ({"score_threshold": F([-1])}, [0]),
        ({"score_threshold": np.array(0, F)}, [0]),
        ({"scores": F([[[np.nan, 1, 1]]])}, [1, 2]),
        ({"boxes": np.ones((1, 3, 4), F), "iou_threshold": 0}, [0, 1, 2]),
        ({"boxes": np.ones((1, 3, 4), F), "iou_threshold": 0, "center_point_box": 1}, [0]),
        ({"boxes": np.ones((1, 3, 4), F), "iou_threshold": 1, "center_point_box": 1}, [0, 1, 2]),
        ({"boxes": -np.ones((1, 3, 4), F), "center_point_box": 1}, [0, 1, 2]),
        ({"boxes": np.ones((1, 0, 4), F), "scores": np.ones((1, 2, 0), F)}, []),
        ({"boxes": np.ones((0, 3, 4), F), "scores": np.ones((0, 2, 3), F)}, []),
        ({"scores": np.ones((1, 0, 3), F)}, []),
    ],
)
def test_known_answers(cpu, change, kept):
    assert_array_equal(nms(**change), np.int64([[0, 0, index] for index in kept]).reshape(-1, 3), strict=True)


@each_change(
    {"boxes": np.ones((3, 4), F)},
    {"boxes": np.ones((1, 3, 5), F)},
    {"scores": np.ones((1, 3, 1), F)},
    {"scores": np.ones((2, 1, 3), F)},
    {"max_output_boxes_per_class": 1.5},
    {"max_output_boxes_per_class": np.int64([1, 2])},
    {"iou_threshold": -0.1},
    {"iou_threshold": 1.1},
    {"score_threshold": F([])},
    {"center_point_box": 2},
)
def test_bad_input_of_nms_is_named(cpu, change):
    nms.assert_rejects(change)


@pytest.mark.parametrize(
    ("change", "value"),
    [
        ({}, 7.5),
        ({"sampling_ratio": 1, "mode": "max"}, 2.5),
        ({"rois": F([[0, 0, 1, 1]])}, 5),
        ({"rois": F([[0, 0, 0, 0]]), "coordinate_transformation_mode": "output_half_pixel"}, 7.5),
        ({"rois": F([[0, 0, 16, 16]]), "spatial_scale": 0.125}, 7.5),
        ({"rois": F([[2, 2, 0, 0]]), "mode": "max"}, 0),
    ],
)
def test_known_values_of_roi_align(cpu, change, value):
    assert_array_equal(roi_align(**change), np.full((1, 1, 1, 1), value, F), strict=True)


@each_change(
    {"X": np.ones((1, 2, 2), F)},
    {"rois": F([[0, 0, 0, 2, 2]])},
    {"batch_indices": np.int64([1])},
    {"batch_indices": np.int64([-1])},
    {"batch_indices": np.int64([2**32])},
    {"batch_indices": np.int64([0, 0])},
    {"mode": "sum"},
    {"output_height": 0},
    {"output_width": -1},
    {"output_height": 2**20, "output_width": 2**20},
    {"sampling_ratio": -1},
    {"coordinate_transformation_mode": "asymmetric"},
)
def test_bad_input_of_roi_align_is_named(cpu, change):
    roi_align.assert_rejects(change)
