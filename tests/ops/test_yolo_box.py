import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.backends import CPU_TARGETS, Guarded

from tvm_detops.ops import paddle

CALL = {
    "x": np.zeros((1, 6, 1, 2), np.float32),
    "img_size": [[32, 64]],
    "anchors": [16, 16],
    "class_num": 1,
    "conf_thresh": 0.5,
    "downsample_ratio": 32,
}


def test_a_grid_that_is_not_square_and_a_confidence_on_the_threshold(backend):
    boxes, scores = paddle.yolo_box(**CALL)
    assert boxes.tolist() == [[[8, 8, 24, 24], [40, 8, 56, 24]]]
    assert scores.tolist() == [[[0.25], [0.25]]]


def test_nan_passes_the_threshold_and_clips_to_the_picture(backend):
    boxes, scores = paddle.yolo_box(**CALL | {"x": CALL["x"] + np.nan})
    assert boxes.tolist() == [[[0, 0, 63, 31]] * 2]
    assert np.isnan(scores).all()


def _exp_and_sigmoid(logits):
    """Through a box of width 2 exp(tw) around 0, and a score whose objectness is 1."""
    head = np.zeros((1, 6, len(logits), 1), np.float32)
    head[0, 0], head[0, 2, :, 0], head[0, 4], head[0, 5, :, 0] = -np.inf, logits, np.inf, logits
    boxes, scores = paddle.yolo_box(head, [[1, 1]], [1, 1], 1, 0, 1, clip_bbox=False)
    return boxes[0, :, 2] * 2, scores[0, :, 0]


def test_exp_and_sigmoid_are_accurate(cpu):
    logits = np.linspace(-85, 88.5, 400_001, dtype=np.float32)
    exp, sigmoid = _exp_and_sigmoid(logits)
    exact = np.exp(logits.astype(np.float64))
    np.testing.assert_array_max_ulp(exp, exact.astype(np.float32), 2)
    np.testing.assert_array_max_ulp(sigmoid, (1 / (1 + 1 / exact)).astype(np.float32), 3)
    exp, sigmoid = _exp_and_sigmoid(np.array([-np.inf, -200, 0, 200, np.inf, np.nan]))
    assert_array_equal(exp, [0, 0, 1, np.inf, np.inf, np.nan])
    assert_array_equal(sigmoid, [0, 0, 0.5, 1, 1, np.nan])


def test_every_back_end_gives_the_same_bits(backend, monkeypatch, execute_by):
    call = CALL | {"x": np.random.default_rng(0).normal(0, 3, (1, 26, 7, 9)), "class_num": 20, "iou_aware": True}
    here = paddle.yolo_box(**call)
    monkeypatch.undo()
    execute_by(Guarded(CPU_TARGETS[0]).run)
    for ours, plainest in zip(here, paddle.yolo_box(**call), strict=True):
        assert_array_equal(ours, plainest)


@pytest.mark.parametrize("shape", [(0, 6, 2, 2), (1, 6, 0, 2), (2, 6, 3, 5)])
def test_output_shapes(shape):
    operator = paddle.YoloBox([16, 16], 1, 0.5, 32)
    outputs = operator(np.zeros(shape), np.ones((shape[0], 2), int))
    rows = shape[2] * shape[3]
    assert (
        operator.output_shapes(shape)
        == tuple(one.shape for one in outputs)
        == ((shape[0], rows, 4), (shape[0], rows, 1))
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": np.zeros((6, 1, 2))}, r"x must have the shape \(N, C, H, W\)"),
        ({"class_num": 2}, "class_num=2 need .* 7 channels"),
        ({"iou_aware": True}, "7 channels"),
        ({"class_num": 0}, "class_num must be from 1"),
        ({"img_size": [32, 64]}, r"img_size must have the shape \(1, 2\)"),
        ({"img_size": [[32.0, 64.0]]}, "img_size must hold integers"),
        ({"img_size": [[2**40, 1]]}, "img_size must hold whole numbers that fit int32"),
        ({"anchors": [16]}, "anchors must be .* pairs"),
        ({"anchors": [16.5, 16]}, r"anchors\[0\] must be an integer"),
        ({"conf_thresh": None}, "conf_thresh must be a number"),
        ({"downsample_ratio": 0}, "downsample_ratio must be from 1"),
        ({"clip_bbox": "no"}, "clip_bbox must be true or false"),
        ({"scale_x_y": np.inf}, "scale_x_y must be finite"),
        ({"iou_aware": True, "iou_aware_factor": 1.5}, "iou_aware_factor must be from 0 to 1"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises((ValueError, TypeError), match=message):
        paddle.yolo_box(**CALL | change)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16"])
def test_integers_without_a_scale_are_refused(dtype):
    with pytest.raises(TypeError, match=f"x holds {dtype} with no scale"):
        paddle.yolo_box(np.zeros((1, 6, 1, 1), dtype), [[9, 9]], [1, 1], 1, 0.5, 8)
