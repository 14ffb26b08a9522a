"""Assertions on one output. Each takes (actual, expected), and demands the same shape and dtype."""

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from references.storage import Quantized


def _steps_apart(actual, expected):
    assert (actual.data.shape, actual.data.dtype) == (expected.data.shape, expected.data.dtype)
    assert (np.float32(actual.scale), actual.zero_point) == (np.float32(expected.scale), expected.zero_point)
    return np.abs(actual.data.astype(int) - expected.data).max(initial=0)


def same(actual, expected):
    if expected is None:
        assert actual is None
    elif isinstance(expected, list):
        for pair in zip(actual, expected, strict=True):
            same(*pair)
    elif isinstance(expected, Quantized):
        assert _steps_apart(actual, expected) == 0
    else:
        assert_array_equal(actual, expected, strict=True)


def close(actual, expected, rtol=2e-5, atol=1e-30):
    """At least one step of the storage is allowed."""
    if isinstance(expected, Quantized):
        assert _steps_apart(actual, expected) <= 1
    else:
        step = np.finfo(expected.dtype)
        rtol, atol = max(rtol, float(step.eps)), max(atol, float(step.smallest_subnormal))
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        assert_allclose(np.float64(actual), np.float64(expected), rtol, atol)


def boxes_close(actual, expected, least_scale=1):
    """A corner is the difference of larger numbers, so the tolerance follows the size of the whole box."""
    if isinstance(expected, Quantized):
        return close(actual, expected)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    tolerance = max(2e-6, float(np.finfo(expected.dtype).eps))
    actual, expected = np.float64(actual).reshape(-1, 4), np.float64(expected).reshape(-1, 4)
    scale = np.abs(np.where(np.isfinite(expected), expected, 0)).max(-1, keepdims=True, initial=least_scale)
    assert_allclose(actual / scale, expected / scale, atol=tolerance, rtol=0)


def clipped_boxes_close(actual, expected):
    """Clipping hides how large the box was."""
    boxes_close(actual, expected, least_scale=300)


def by_columns(*parts):
    """For a table: pairs of a slice of its columns and their assertion."""

    def compare(actual, expected):
        assert actual.shape == expected.shape
        for columns, assertion in parts:
            assertion(actual[:, columns], expected[:, columns])

    return compare
