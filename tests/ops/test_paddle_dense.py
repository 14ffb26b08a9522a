"""box_coder, density_prior_box and anchor_generator."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal
from support.calls import Call, each_change, shapes

from tvm_detops.ops import paddle

F = np.float32
PRIORS = F([[0, 0, 9, 9], [2, 4, 6, 5]])
DECODE = {"code_type": "decode_center_size"}
coder = Call(paddle.box_coder, {"prior_box": PRIORS, "prior_box_var": [1.0] * 4, "target_box": PRIORS[:1]})
density = Call(
    paddle.density_prior_box,
    {"input": (1, 1, 1, 1), "image": (1, 3, 10, 10)},
    densities=[3],
    fixed_sizes=[4.0],
    fixed_ratios=[1.0],
)
anchors = Call(paddle.anchor_generator, {"input": (1, 1, 1, 2)}, anchor_sizes=[128.0], aspect_ratios=[0.5])


def test_plus_one_sizes_shift_the_centre_of_the_prior_only(cpu):
    assert_allclose(coder(box_normalized=False)[0, 0], [-0.05, -0.05, 0, 0], atol=1e-7)


@given(arrays(F, (5, 4), elements=st.floats(1, 50, width=32)))
def test_decoding_undoes_encoding(cpu, rectangles):
    boxes, variances = np.c_[rectangles[:, :2], rectangles[:, :2] + rectangles[:, 2:]], [0.1, 0.2, 0.3, 0.4]
    deltas = paddle.box_coder(boxes[:2], variances, boxes[2:])
    decoded = paddle.box_coder(boxes[:2], variances, deltas, **DECODE)
    assert_allclose(decoded, np.stack([boxes[2:]] * 2, 1), atol=1e-3)
    transposed = paddle.box_coder(boxes[:2], variances, deltas.swapaxes(0, 1), **DECODE, axis=1)
    assert_array_equal(transposed, decoded.swapaxes(0, 1))


def test_no_targets_or_no_priors(cpu):
    assert coder(target_box=PRIORS[:0]).shape == (0, 2, 4)
    assert coder(prior_box=PRIORS[:0]).shape == (1, 0, 4)
    assert coder(target_box=np.zeros((2, 0, 4), F), axis=1, **DECODE).shape == (2, 0, 4)


@each_change(
    {"prior_box": PRIORS[:, :3]},
    {"prior_box_var": [1.0] * 3},
    {"prior_box_var": np.ones((3, 4), F)},
    {"target_box": PRIORS[None]},
    {"target_box": PRIORS, **DECODE},
    {"target_box": np.zeros((2, 3, 4), F), **DECODE},
    {"target_box": np.zeros((3, 2, 4), F), "axis": 1, **DECODE},
    {"axis": 2, "target_box": np.zeros((2, 2, 4), F), **DECODE},
    {"code_type": "decode"},
)
def test_bad_input_of_box_coder_is_named(cpu, change):
    coder.assert_rejects(change, next(iter(change)))


def test_dense_priors_are_a_whole_number_of_pixels_apart_and_always_clipped_outwards(cpu):
    [[boxes]], _ = density()
    assert_allclose(boxes[:3, ::2] * 10, [[0, 3.5], [2.5, 6.5], [5.5, 9.5]], atol=1e-6)
    assert_allclose(boxes[::3, 1::2], boxes[:3, ::2], atol=1e-7)


@pytest.mark.parametrize(("clip", "x1"), [(False, 1.3), (True, 1)])
def test_clip_adds_the_inward_bounds(cpu, clip, x1):
    boxes, _ = density(densities=[1], step_w=30.0, step_h=30.0, clip=clip, flatten_to_2d=True)
    assert_allclose(boxes, [[x1, x1, 1, 1]], rtol=1e-6)


@each_change(
    {"densities": [1, 2]},
    {"densities": [0]},
    {"densities": [1.5]},
    {"fixed_sizes": [0.0]},
    {"fixed_ratios": [-1.0]},
    {"variances": [0.1] * 3},
    {"step_w": -1.0},
    {"step_h": -1.0},
    {"input": (1, 1, 10, 1)},
    {"input": (1, 1, 1, 11)},
)
def test_bad_input_of_density_prior_box_is_named(cpu, change):
    density.assert_rejects(change)


def test_too_many_dense_priors(cpu):
    density.assert_rejects({"densities": [2**20]}, "densities", "input")


def test_anchors_shift_along_a_grid_that_is_not_square(cpu):
    assert anchors()[0].tolist() == [[[[-84, -40, 99, 55]], [[-68, -40, 115, 55]]]]


def test_anchor_sides_round_halves_away_from_zero(cpu):
    box = anchors(anchor_sizes=[5.0], aspect_ratios=[4.0], stride=[5.0, 5.0])[0][0, 0, 0]
    assert (box[2:] - box[:2] + 1).tolist() == [3, 12]


def test_an_empty_map(cpu):
    assert shapes(anchors(input=(1, 1, 0, 2))) == ((0, 2, 1, 4),) * 2
    assert shapes(density(input=(1, 1, 0, 2))) == ((0, 2, 9, 4),) * 2


@each_change(
    {"anchor_sizes": []},
    {"anchor_sizes": [0.0]},
    {"aspect_ratios": [0.0]},
    {"variances": [0.1] * 3},
    {"stride": [16.0]},
    {"stride": [16.0, 0.0]},
    {"input": np.zeros((3, 3, 3))},
    {"input": (2**20, 2**20)},
)
def test_bad_input_of_anchor_generator_is_named(cpu, change):
    anchors.assert_rejects(change)
