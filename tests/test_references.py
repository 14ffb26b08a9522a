"""The references against the frameworks themselves, where those are installed."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from references import nms, paddle
from support import cases, inputs

from tvm_detops.bench import peers


def _paddle(name, tensors, attributes):
    pytest.importorskip("paddle")
    peer = peers.paddle_operator(name, list(tensors), attributes)
    return peer.answer(peer.call())


@pytest.mark.parametrize("iou_aware", [False, True])
def test_yolo_box_is_paddles(iou_aware):
    for seed in range(40):
        tensors, attributes = cases.yolo_box_case(np.random.default_rng(seed), {}, iou_aware)
        cases.assert_same_decode(paddle.yolo_box(*tensors, **attributes), _paddle("yolo_box", tensors, attributes))


def test_prior_box_is_paddles():
    for seed in range(60):
        tensors, attributes = cases.prior_box_case(np.random.default_rng(seed))
        cases.assert_same_priors(paddle.prior_box(*tensors, **attributes), _paddle("prior_box", tensors, attributes))


@pytest.mark.parametrize(
    ("package", "prepare", "score_kind"),
    [
        ("onnxruntime", peers.onnxruntime_nms, "distinct"),
        ("onnxruntime", peers.onnxruntime_nms, "tied"),
        ("paddle", peers.paddle_nms, "distinct"),
    ],
)
@pytest.mark.parametrize("kind", ["clustered", "crowded", "lattice", "any_size"])
def test_nms_is_the_frameworks(package, prepare, score_kind, kind):
    pytest.importorskip(package)
    for seed, threshold in enumerate([0.0, 0.25, 0.5, 0.7]):
        rng = np.random.default_rng(seed)
        boxes, scores = inputs.boxes(rng, 400, kind), inputs.scores(rng, 400, score_kind)
        peer = prepare(boxes, scores, threshold)
        assert_array_equal(nms.nms(boxes, scores, threshold), peer.answer(peer.call()))
