"""Priors that a pipeline generates."""

import numpy as np
import pytest
from cases.pipelines.call import create
from cases.pipelines.ssd import prior_table
from numpy.testing import assert_allclose
from references.pipelines.priors import generate
from references.stages import corners


def boxes_of(priors, input_size, count):
    """With no deltas and no suppression, the boxes are the priors."""
    options = {"iou_threshold": 1, "max_detections": None, "layout": "nhwc"}
    pipeline = create("ssd", num_classes=2, input_size=input_size, priors=priors, **options)
    return pipeline(np.zeros((1, count, 4), np.float32), np.zeros((1, count, 2), np.float32))[0].boxes


@pytest.mark.parametrize("input_size", [[128, 128], [150, 100], [96, 130]], ids=str)
@pytest.mark.parametrize("convention", ["caffe", "tensorflow", "mediapipe"])
def test_priors_equal_their_reference(cpu, convention, input_size):
    for seed in range(12):
        table = prior_table(np.random.default_rng(seed), convention)
        priors = generate(input_size, **table) * np.tile(input_size, 2)
        assert_allclose(boxes_of(table, input_size, len(priors)), corners(priors[:, :2], priors[:, 2:] / 2), atol=1e-3)


def test_on_a_wide_input_only_tensorflows_priors_stay_square(cpu):
    shapes = {"min_scale": 0.5, "max_scale": 0.5, "aspect_ratios": [1], "interpolated_scale_aspect_ratio": 0}
    tensorflow = {"convention": "tensorflow", "feature_maps": [1, 1], "reduce_boxes_in_lowest_layer": False}
    mediapipe = {"convention": "mediapipe", "strides": [200, 200], "fixed_anchor_size": False}
    assert_allclose(boxes_of(tensorflow | shapes, [200, 100], 2), [[75, 25, 125, 75]] * 2, atol=1e-4)
    assert_allclose(boxes_of(mediapipe | shapes, [200, 100], 2), [[50, 25, 150, 75]] * 2, atol=1e-4)
