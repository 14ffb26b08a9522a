"""Small inputs on which a preset once differed from its upstream."""

import json
from dataclasses import replace

import numpy as np
import pytest
from presets.scenes import outputs

import tvm_detops as detops
from tvm_detops.pipelines._files import presets
from tvm_detops.pipelines._pipeline import fixed_call
from tvm_detops.spec.fixed_call import Head

CAR, TRUCK = 2, 7


def preset(name, **changes):
    return replace(detops.load_pipeline(presets()[name]), **changes)


def logit(share):
    return np.log(share / (1 - share))


def empty_heads(name, channels=255):
    heads = [np.zeros((1, 3, channels // 3, *head.shape[2:]), np.float32) for head in outputs(name, "crowd")]
    for head in heads:
        head[:, :, 4:] = -10
    return [head.reshape(1, channels, *head.shape[3:]) for head in heads]


def test_yolov8_keeps_two_people_at_an_iou_of_six_tenths():
    head = np.zeros((1, 84, 8400), np.float32)
    head[0, :5, 25 * 80 + 25], head[0, :5, 25 * 80 + 28] = (204, 204, 100, 200, 0.9), (229, 204, 100, 200, 0.8)
    assert len(preset("yolov8")(head)[0]) == 2


def test_yolox_reports_a_box_once_whatever_its_classes():
    head = np.zeros((1, 8400, 85), np.float32)
    head[0, 2025, [0, 1, 2, 3, 4, 5 + CAR]] = 1, 0.5, 2, 2, 1, 0.8
    head[0, 2026, [0, 1, 2, 3, 4, 5 + TRUCK]] = 0, 0.5, 2, 2, 1, 0.7
    assert preset("yolox")(head)[0].classes.tolist() == [CAR]


@pytest.mark.parametrize("name", ["yolov3", "yolov3-tiny", "yolov4", "yolov4-tiny"])
def test_darknet_reports_each_class_of_an_anchor(name):
    heads = empty_heads(name)
    heads[0][0, [4, 5 + CAR, 5 + TRUCK], 6, 6] = 20, logit(0.7), logit(0.6)
    [found] = preset(name)(*heads)
    assert found.classes.tolist() == [CAR, TRUCK] and found.scores == pytest.approx([0.7, 0.6])


@pytest.mark.parametrize(("name", "scores"), [("yolov7", [0.4]), ("yolov7-tiny", [0.4]), ("yolov5", [])])
def test_only_yolov7_ignores_a_lone_class(name, scores):
    heads = empty_heads(name, 18)
    heads[0][0, 4:6, 6, 6] = logit(0.4), logit(0.5)
    [found] = preset(name, class_names=["thing"], num_classes=1)(*heads)
    assert found.scores.tolist() == pytest.approx(scores)


def test_mediapipe_passes_a_score_at_the_threshold():
    regressors, logits = outputs("mediapipe-face", "street")
    logits[:], logits[0, 100] = -10, 0
    assert preset("mediapipe-face")(regressors, logits)[0].scores.tolist() == [0.5]


@pytest.mark.parametrize("own_anchors", [False, True], ids=["generated anchors", "the model's anchors"])
@pytest.mark.parametrize(
    ("case", "changes"),
    [
        ("fast_100", {}),
        ("as_shipped", {"score_threshold": 1e-8, "max_detections": 10}),
        ("regular", {"class_agnostic": False, "multi_label": True}),
    ],
)
def test_mobilenet_and_its_comments_give_the_tflite_models_detections(test_data, case, changes, own_anchors):
    folder = test_data / "samples" / "ssd_mobilenet_v1_uint8"
    inputs = json.loads((folder / "meta.json").read_text())["inputs"]
    with np.load(folder / "inputs.npz") as archive:
        heads = [detops.Quantized(archive[name], one["scale"], one["zero_point"]) for name, one in inputs.items()]
    pipeline = preset("ssd-mobilenet", **changes)
    [found] = replace(pipeline, priors=None)(*heads) if own_anchors else pipeline(*heads[:2])
    expected = json.loads((folder / "expected.json").read_text())["cases"][case]["detections"]
    assert list(zip(found.indices, found.classes, strict=True)) == [(one["index"], one["class_id"]) for one in expected]


def test_only_uint8_heads_get_mobilenets_rounded_anchors():
    """One pipeline serves both types in turn, and C gets the same tables."""
    deltas, scores = np.zeros((1, 1917, 4), np.uint8), np.zeros((1, 1917, 91), np.uint8)
    scores[0, 0, 1] = 200
    pipeline = preset("ssd-mobilenet", quantization=[(0.08, 0), (1 / 256, 0)])
    floats, step = (np.float32(deltas), np.float32(scores) / 256), 0.95 / 0.3333**0.5 / 255
    for heads, centre, side in [((deltas, scores), 4 * step, 15 * step), (floats, 0.5 / 19, 0.1)] * 2:
        corners = np.repeat([centre - side / 2, centre + side / 2], 2)
        assert pipeline(*heads)[0].boxes[0] == pytest.approx(corners * 300, abs=1e-3)
        call = fixed_call(pipeline, [Head(head.dtype.name, head.shape) for head in heads])
        assert call.generate_priors()[0] == pytest.approx(corners, abs=1e-6)
