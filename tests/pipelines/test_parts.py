"""Heads in several tensors, each with its own type, activation and units, as accelerators' exports give them."""

import numpy as np
import pytest
from cases.pipelines.small import pairs
from numpy.testing import assert_allclose

import tvm_detops as detops

SIDES = 80, 40, 20
# One person, at column 10 and row 5 of the second head, which reaches 2 cells each way.
INDEX, BOX = 6400 + 5 * 40 + 10, [136, 56, 200, 120]
POINT = [(2 * 0.5 + 10) * 16, (2 * -0.25 + 5) * 16, 0.953]


def pose_parts(usual_score, score):
    """For each head, [1, H, W, channels] of the sides' logits, the score and the keypoints."""
    heads = [[np.zeros((1, side, side, channels), np.float32) for channels in (64, 1, 51)] for side in SIDES]
    for sides, scores, _ in heads:
        sides[..., 2::16], scores[...] = 20, usual_score
    heads[1][1][0, 5, 10], heads[1][2][0, 5, 10] = score, [0.5, -0.25, 3] * 17
    return heads


def assert_finds_the_person(found, score):
    assert pairs(found) == [(INDEX, 0)]
    assert_allclose(found.scores, [score], rtol=1e-6)
    assert_allclose(found.boxes, [BOX], atol=1e-3)
    assert_allclose(found.keypoints, [[POINT] * 17], atol=5e-4)


def test_eight_bits_beside_sixteen_with_the_sigmoid_on_the_classes_alone(backend):
    """As Hailo's pose model."""
    storage = [(np.uint8, 0.125, 50), (np.uint8, 1 / 255, 0), (np.uint16, 1 / 1024, 30_000)] * 3
    values = [part for head in pose_parts(0, 0.8) for part in head]
    codes = [
        (one / scale + zero).round().astype(dtype) for one, (dtype, scale, zero) in zip(values, storage, strict=True)
    ]
    keys = {"num_classes": 1, "keypoints": 17, "parts": ["boxes", "classes", "keypoints"], "activated": ["classes"]}
    scales = [entry[1:] for entry in storage]
    wrapped = (detops.Quantized(one, *entry) for one, entry in zip(codes, scales, strict=True))
    assert_finds_the_person(detops.DflPipeline(**keys)(*wrapped)[0], 0.8)
    assert_finds_the_person(detops.DflPipeline(**keys, quantization=scales)(*codes)[0], 0.8)


def test_boxes_in_fractions_beside_keypoints_in_pixels(backend):
    """As YOLOv8-pose in TFLite."""
    head = np.zeros((1, 56, 8400), np.float32)
    head[0, :, INDEX] = [168 / 640, 88 / 640, 0.1, 0.1, 0.8, *POINT * 17]
    keys = {"num_classes": 1, "keypoints": 17, "input_size": 640}
    [found] = detops.DecodedPipeline(**keys, box_units="fractions", keypoint_units="pixels")(head)
    assert_finds_the_person(found, 0.8)
    head[0, :, INDEX] = [168, 88, 64, 64, 0.8, *np.tile(np.divide(POINT, [640, 640, 1]), 17)]
    assert_finds_the_person(detops.DecodedPipeline(**keys, keypoint_units="fractions")(head)[0], 0.8)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_three_heads_and_one_tensor_of_keypoints(backend, dtype):
    """As RKNN's pose model, whose keypoints are finished."""
    heads = [np.concatenate(head[:2], -1).transpose(0, 3, 1, 2).copy() for head in pose_parts(-9, 0)]
    keypoints = np.zeros((1, 17, 3, 8400), dtype)
    keypoints[0, ..., INDEX] = POINT
    pipeline = detops.DflPipeline(
        num_classes=1,
        keypoints=17,
        parts=["boxes+classes"],
        joined_parts=["keypoints"],
        keypoint_units="pixels",
        activated=["keypoints"],
    )
    assert_finds_the_person(pipeline(*heads, keypoints)[0], 0.5)


@pytest.mark.parametrize("scores_shape", [(1, 8400, 80), (1, 80, 8400)], ids=["yolo-nas", "pp-yoloe"])
def test_boxes_and_scores_as_two_tensors(backend, scores_shape):
    boxes, scores = np.zeros((1, 8400, 4), np.float32), np.zeros(scores_shape, np.float32)
    boxes[0, INDEX], (scores[0] if scores_shape[1] == 8400 else scores[0].T)[INDEX, 7] = BOX, 0.75
    [found] = detops.DecodedPipeline(num_classes=80, parts=["boxes", "classes"], box_format="xyxy")(boxes, scores)
    assert (pairs(found), found.boxes.tolist(), found.scores.tolist()) == ([(INDEX, 7)], [BOX], [0.75])


def test_rows_as_labels_boxes_and_scores(cpu):
    """As the exports of RT-DETR's authors, whose labels are int64."""
    labels, scores = np.int64([[3, 0, 79]]), np.float32([[0.75, 0.125, 0.5]])
    boxes = np.float32([[BOX, BOX, [0, 0, 9, 9]]])
    [found] = detops.RowsPipeline(num_classes=80, parts=["classes", "boxes", "scores"])(labels, boxes, scores)
    assert (pairs(found), found.boxes.tolist()) == ([(0, 3), (2, 79)], [BOX, [0, 0, 9, 9]])


def test_a_class_is_rounded_to_the_nearest_and_a_half_upwards(cpu):
    labels = np.float32([[-0.6, -0.5, 0.4, 0.5, 1.5, 2.4, 2.5]])
    boxes, scores = np.tile(np.float32([0, 0, 9, 9]), (1, 7, 1)), np.ones_like(labels)
    pipeline = detops.RowsPipeline(num_classes=3, parts=["classes", "boxes", "scores"], check=False)
    assert pairs(pipeline(labels, boxes, scores)[0]) == [(1, 0), (2, 0), (3, 1), (4, 2), (5, 2)]


def test_the_checks_round_a_class_as_the_kernel_does():
    def found(codes, scale, num_classes):
        labels = detops.Quantized(np.uint8([codes]), scale)
        boxes = np.float32([[[10.5, 20.5, 90.5, 70.5]] * len(codes)])
        pipeline = detops.RowsPipeline(num_classes=num_classes, parts=["classes", "boxes", "scores"])
        return pipeline(labels, boxes, np.full((1, len(codes)), 0.9, np.float32))[0].classes.tolist()

    assert found([0, 1, 2], 1.25, 4) == [0, 1, 3]
    with pytest.raises(ValueError, match="classes run from 0 to 3, but num_classes is 3"):
        found([0, 1, 2], 1.25, 3)


def test_as_many_rows_as_columns(cpu):
    """An export with NMS inside may give any number of rows for a frame."""
    rows = np.float32([[[*BOX, 0.875 - label / 8, label] for label in range(6)]])
    pipeline = detops.RowsPipeline(num_classes=80, score_threshold=0.125)
    assert pairs(pipeline(rows)[0]) == [(label, label) for label in range(6)]
    apart = detops.RowsPipeline(num_classes=80, parts=["classes", "boxes", "scores"])
    assert apart(rows[:, :4, 5], rows[:, :4, :4], rows[:, :4, 4])[0].boxes.tolist() == [BOX] * 4
    with pytest.raises(ValueError, match=r"the shape \(N, anchors, 6\)"):
        pipeline(np.zeros((1, 300, 7), np.float32))


@pytest.mark.parametrize("dtype", [np.int16, np.uint16])
def test_the_threshold_is_exact_among_sixteen_bit_scores(cpu, dtype):
    steps, lowest, scale = np.r_[:40, 32_750:32_790, 65_500:65_536], int(np.iinfo(dtype).min), np.float32(1.52e-5)
    output = np.zeros((1, len(steps), 5), int)
    output[0, :, 4] = steps
    output = detops.Quantized((output + lowest).astype(dtype), float(scale), lowest)
    for place, step in enumerate(steps):
        keys = {"score_threshold": float(np.float32(step) * scale), "inclusive_threshold": bool(place % 2)}
        [found] = detops.DecodedPipeline(num_classes=1, check=False, **keys)(output)
        assert found.indices.tolist() == list(range(len(steps) - 1, place - place % 2, -1))


@pytest.mark.parametrize("dtype", ["uint8", "int16", "int32", "int64"])
def test_a_tensor_of_class_numbers_needs_no_scale(dtype):
    pipeline = detops.RowsPipeline(num_classes=80, parts=["classes", "boxes", "scores"])
    [found] = pipeline(
        np.array([[79, 3]], dtype), np.float32([[[9, 9, 50, 60], [5, 7, 80, 90]]]), np.float32([[0.5, 0.9]])
    )
    assert found.classes.tolist() == [3, 79]


def test_a_few_keypoint_logits_are_not_advised_as_activated():
    heads = [np.zeros((1, channels, side, side), np.float32) for side in (80, 40, 20) for channels in (64, 1, 51)]
    heads[1][0, 0, 5, 5], heads[2][0, 2, 5, 5] = 0.9, 3
    with pytest.raises(ValueError, match=r'activated = \["classes"\]'):
        detops.load_pipeline("yolo11-pose-raw-split")(*heads)
