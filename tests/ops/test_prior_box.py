import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.backends import CPU_TARGETS, Guarded

from tvm_detops.ops import paddle
from tvm_detops.ops._priors import CACHE


@pytest.fixture
def kernel_runs(execute_by):
    runs, cpu = [], Guarded(CPU_TARGETS[-1])
    execute_by(lambda *step: runs.append(step) or cpu.run(*step))
    return runs


@pytest.mark.parametrize(
    ("caffe_order", "sizes"),
    [(False, [[20, 20], [40, 10], [10, 40], [40, 40]]), (True, [[20, 20], [40, 40], [40, 10], [10, 40]])],
)
def test_order_of_priors(backend, caffe_order, sizes):
    [[boxes]], _ = paddle.prior_box(
        (1, 1), (100, 100), [20], [80], [4], flip=True, min_max_aspect_ratios_order=caffe_order
    )
    assert_allclose((boxes[:, 2:] - boxes[:, :2]) * 100, sizes, rtol=1e-6)


def test_priors_are_computed_once_for_a_shape_and_handed_out_as_copies(kernel_runs):
    first = paddle.prior_box(np.zeros((1, 8, 3, 5)), np.zeros((1, 3, 30, 50)), [4.0])
    saved = first.boxes.copy()
    first.boxes.fill(9)
    assert_array_equal(paddle.prior_box((2, 16, 3, 5), (30, 50), [4.0]).boxes, saved)
    assert len(kernel_runs) == 1


def test_other_shapes_or_attributes_are_computed_anew(kernel_runs):
    base = {"input": (3, 5), "image": (30, 50), "min_sizes": [40.0], "aspect_ratios": [2.0]}
    changes = [{}, {"input": (5, 3)}, {"image": (50, 30)}, {"min_sizes": [5.0]}, {"max_sizes": [50.0]}, {"flip": True}]
    changes += [{"clip": True}, {"offset": 0.0}, {"steps": [3.0, 3.0]}, {"variance": [1, 1, 1, 1]}]
    results = {np.array(paddle.prior_box(**base | change)).tobytes() for change in changes * 2}
    assert len(results) == len(kernel_runs) == len(changes)


def test_the_cache_is_bounded():
    for width in range(1, 100):
        paddle.prior_box((1, width), (300, 300), [30])
    assert len(CACHE) == 32


def test_shapes_need_no_kernel(kernel_runs):
    assert paddle.PriorBox([30], [60], [2, 3], flip=True).output_shapes((1, 8, 38, 19)) == ((38, 19, 6, 4),) * 2
    assert paddle.prior_box((0, 5), (300, 300), [30]).boxes.shape == (0, 5, 1, 4)
    assert not kernel_runs


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"min_sizes": []}, "min_sizes must not be empty"),
        ({"min_sizes": [4, -1]}, r"min_sizes\[1\] must be positive"),
        ({"max_sizes": [8, 9]}, "max_sizes must be as long as min_sizes"),
        ({"max_sizes": [4]}, r"max_sizes\[0\] must be greater"),
        ({"aspect_ratios": [0]}, r"aspect_ratios\[0\] must be positive"),
        ({"variance": [0.1] * 3}, "variance must have 4 values"),
        ({"variance": [0.1, 0.1, 0, 0.2]}, r"variance\[2\] must be positive"),
        ({"steps": [8]}, "steps must have 2 values"),
        ({"steps": [-8, 8]}, r"steps\[0\], the width step, must be at least 0"),
        ({"steps": [8, -8]}, r"steps\[1\], the height step, must be at least 0"),
        ({"input": np.zeros((3, 3, 3))}, "input must be an NCHW array"),
        ({"image": (0, 5)}, "image must have a height and a width"),
        ({"input": (2**20, 2**20)}, "priors of input .* the limit is"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises((ValueError, TypeError), match=message):
        paddle.prior_box(**{"input": (2, 2), "image": (30, 30), "min_sizes": [4], **change})
