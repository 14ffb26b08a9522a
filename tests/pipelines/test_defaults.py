"""Answers that were once wrong with default settings."""

import numpy as np
import pytest
from cases.pipelines.small import detect, pairs
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import tvm_detops as detops
from tvm_detops import Geometry

SIDES = st.tuples(st.integers(1, 10_000), st.integers(1, 10_000))
WHOLE = Geometry((100, 100), (1, 1))


@given(SIDES, st.tuples(st.integers(32, 1500), st.integers(32, 1500)), st.booleans())
def test_a_letterbox_has_the_scale_that_was_applied(picture, room, centred):
    geometry = Geometry.letterbox(picture, room, centred)
    assert_allclose(np.divide(geometry.resized_size, geometry.scale), picture, rtol=1e-12)
    spare = np.subtract(room, geometry.resized_size)
    assert spare.min() == 0 and geometry.offset == tuple(spare // 2 * centred)


def test_the_bottom_of_the_resized_picture_is_the_pictures(backend):
    found = detect([0, 53, 320, 266, 1, 0], geometry=Geometry.letterbox((8192, 5461), (320, 320)))
    assert_allclose(found.boxes, [[0, 0, 8192, 5461]], rtol=1e-6)


@pytest.mark.parametrize("soft_nms", [None, "gaussian"])
@pytest.mark.parametrize("geometry", [None, WHOLE], ids=["input", "picture"])
def test_a_nan_box_is_dropped(backend, geometry, soft_nms):
    for side in range(4):
        corrupted = [np.nan if index == side else value for index, value in enumerate([5, 5, 20, 20])]
        found = detect(
            [*corrupted, 0.9, 0], [5, 5, 20, 20, 0.8, 0], geometry=geometry, soft_nms=soft_nms, max_detections=1
        )
        assert (pairs(found), found.scores.tolist()) == ([(1, 0)], [np.float32(0.8)])


def test_a_nan_keypoint_is_not_put_in_the_corner(backend):
    found = detect([5, 5, 20, 20, 0.9, 0, np.nan, 200], keypoints=1, keypoint_values=2, geometry=WHOLE)
    np.testing.assert_array_equal(found.keypoints, [[[np.nan, 100]]])


@pytest.mark.parametrize(("classes", "score"), [(1, 0.4), (2, 0.2)])
def test_yolov7_ignores_a_lone_class(backend, classes, score):
    keys = {"num_classes": classes, "ignores_lone_class": True, "score_threshold": 0.1, "layout": "nhwc"}
    raw = detops.YoloPipeline(heads=[detops.YoloHead(32, [(16, 16)])], box_coding="yolov5", **keys)
    [found] = raw(np.float32([[[[0, 0, 0, 0, np.log(0.4 / 0.6), *[0] * classes]]]]))
    [ready] = detops.DecodedPipeline(objectness=True, **keys)(np.float32([[[16, 16, 16, 16, 0.4, *[0.5] * classes]]]))
    assert_allclose([found.scores, ready.scores], [[score]] * 2, rtol=1e-6)
