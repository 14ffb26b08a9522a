"""What the three frameworks' RoI align have in common."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from tvm_detops.ops import onnx, paddle, torchvision

F = np.float32
RAMP = np.arange(2 * 5 * 7, dtype=F).reshape(1, 2, 5, 7)
ALIGNED = {
    "paddle": lambda x, rois, ratio: paddle.roi_align(x, rois, np.int32([len(rois)]), 2, sampling_ratio=ratio),
    "torchvision": lambda x, rois, ratio: torchvision.roi_align(x, [rois], 2, sampling_ratio=ratio, aligned=True),
    "onnx": lambda x, rois, ratio: onnx.roi_align(
        x, rois, np.zeros(len(rois), np.int64), output_height=2, output_width=2, sampling_ratio=ratio
    ),
}


@pytest.fixture(params=ALIGNED)
def pool(request, cpu):
    return lambda rois, ratio=0, x=RAMP: ALIGNED[request.param](x, F(rois).reshape(-1, 4), ratio)


@given(st.lists(st.floats(0.5, 4.5, width=32), min_size=4, max_size=4), st.integers(1, 5))
def test_a_ramp_is_read_at_the_centre_of_each_bin(pool, roi, ratio):
    x, y = (np.interp([0.25, 0.75], [0, 1], roi[axis::2]) - 0.5 for axis in (0, 1))
    assert_allclose(pool(roi, ratio)[0], np.add.outer([0, 35], 7 * y[:, None] + x), atol=1e-4)


@pytest.mark.parametrize("roi", [[2, 2, 2, 2], [1, 2, 4, 2], [6, 4, 1, 0], [90, 90, 95, 95], [-9, -9, -4, -4]])
def test_a_roi_with_no_sample_on_the_map_is_zero(pool, roi):
    assert_array_equal(pool(roi), np.zeros((1, 2, 2, 2), F), strict=True)


@pytest.mark.parametrize("roi", [[np.nan, 0, 2, 2], [0, 0, np.inf, 2], [0, -np.inf, 2, 2], [0, 0, 1e9, 2]])
def test_a_roi_that_cannot_be_sampled_is_nan_and_harms_no_other(pool, roi):
    bad, good = pool([roi, [1, 1, 3, 3]])
    assert np.isnan(bad).all()
    assert_array_equal(good, RAMP[0, :, 1:3, 1:3])


def test_a_huge_roi_with_a_fixed_ratio_reads_nothing(pool):
    assert not pool([-3e9, -3e9, 1e30, 1e30], 2).any()


def test_no_rois_or_no_channels(pool):
    assert pool([]).shape == (0, 2, 2, 2)
    assert pool([1, 1, 3, 3], x=RAMP[:, :0]).shape == (1, 0, 2, 2)
