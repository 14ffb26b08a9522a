import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.calls import Call, each_change

from tvm_detops.ops import mnn

prior_box = Call(
    mnn.prior_box,
    {"feature": (1, 8, 1, 1), "image": (1, 3, 100, 200)},
    min_sizes=[20.5],
    max_sizes=[82.0],
    aspect_ratios=[1.0, 4.0, 0.25, 4.0],
    variances=[0.1, 0.1, 0.2, 0.2],
    flip=True,
    offset=0.5,
)


def pixels(priors, picture=(200, 100)):
    return priors[0, 0].reshape(-1, 2, 2) * picture


@pytest.mark.parametrize(
    ("keep", "widths"), [(False, [2, 4, 4, 1]), (True, [2, 4, 2, 2, 4, 1, 1, 4, 4, 1])], ids=["today", "older"]
)
def test_each_rule_has_values_to_match_its_count(cpu, keep, widths):
    priors = prior_box(keep_duplicate_ratios=keep)
    low, high = pixels(priors).transpose(1, 0, 2)
    assert_allclose((high - low)[:, 0], np.multiply(widths, 10.25), rtol=1e-5)
    assert_allclose((high - low).prod(1), [20.5**2, 41**2] + [20.5**2] * (len(widths) - 2), rtol=1e-5)
    operator = mnn.PriorBox(**prior_box.attributes, keep_duplicate_ratios=keep)
    assert operator.output_shapes(*prior_box.tensors.values()) == (priors.shape,) == ((1, 2, 4 * len(widths), 1),)


def test_image_size_and_step_fall_back_on_each_axis_alone(cpu):
    first = pixels(prior_box(image_height=60, image_width=-1, step_width=16), (200, 60))[0]
    assert_allclose(first.mean(0), [8, 30], rtol=1e-5)


def test_an_empty_map(cpu):
    assert prior_box(feature=(1, 8, 0, 3)).shape == (1, 2, 0, 1)


@each_change(
    {"min_sizes": [10, 20]},
    {"max_sizes": [80, 90]},
    {"variances": [0.1]},
    {"aspect_ratios": [0.0]},
    {"step_width": 8.5},
    {"image_height": "60"},
    {"feature": np.zeros((3, 3, 3))},
    {"feature": (1, 1, 2**20, 2**20)},
    {"image": (1, 3, 0, 5)},
)
def test_bad_input_is_named(cpu, change):
    prior_box.assert_rejects(change)
