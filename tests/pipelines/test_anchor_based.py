"""Anchor-based YOLO, on the CPUs and as CUDA."""

from dataclasses import replace

import numpy as np
import pytest
from cases.pipelines.small import ANCHORED
from numpy.testing import assert_allclose

from tvm_detops import Geometry


def test_a_score_on_the_threshold_is_dropped(backend):
    head = np.zeros((1, 6, 1, 2))
    assert len(replace(ANCHORED, score_threshold=0.25)(head)[0]) == 0
    assert len(replace(ANCHORED, score_threshold=np.nextafter(np.float32(0.25), 0))(head)[0]) == 2


def test_a_crowded_image_does_not_cost_the_next_its_box(cpu):
    head = np.zeros((2, 6, 150, 168), np.float32)
    head[1, 4], head[1, 4, 7, 9] = -20, 5
    crowded, quiet = replace(ANCHORED, max_detections=None)(head)
    assert (len(crowded), quiet.indices.tolist()) == (25_200, [7 * 168 + 9])


def test_each_image_has_its_own_geometry(backend):
    head = np.full((2, 6, 20, 20), -20, np.float32)
    head[:, :, 6, 0] = [0, 0, np.log(4), np.log(34 / 16), 5, 5]  # x from -16 to 48, y from 191 to 225
    geometry = [Geometry.letterbox((1000, 501), (640, 640)), Geometry.stretch((320, 1280), (640, 640))]
    letterboxed, stretched = ANCHORED(head, geometry=geometry)
    assert_allclose(letterboxed.boxes, [[0, 32 * 501 / 321, 75, 66 * 501 / 321]], rtol=1e-6)
    assert_allclose(stretched.boxes, [[0, 382, 24, 450]], rtol=1e-6)


def test_padded(backend):
    pipeline, head = replace(ANCHORED, padded=True, max_detections=3), np.zeros((2, 6, 1, 2))
    head[1, 4, 0, 0] = -9
    found = pipeline(head)
    assert (found.counts.tolist(), found.indices.tolist()) == ([2, 1], [[0, 1, 0], [1, 0, 0]])
    assert found.boxes[1].tolist() == [[40, 8, 56, 24], [0] * 4, [0] * 4]
    assert found.scores.tolist() == [[0.25, 0.25, 0], [0.25, 0, 0]]
    outputs = found.boxes, found.scores, found.classes, found.indices, found.counts
    assert pipeline.output_shapes(head.shape) == tuple(output.shape for output in outputs)


def test_empty_heads():
    assert ANCHORED(np.zeros((0, 6, 2, 2))) == []
    assert ANCHORED(np.zeros((1, 6, 0, 2)))[0].boxes.shape == (0, 4)


@pytest.mark.parametrize(("coding", "box"), [("yolov3", [0, -8, 48, 40]), ("yolov5", [14, -2, 50, 34])])
def test_box_codings(backend, coding, box):
    head = np.log([3, 1, 3, 3, 1, 1]).reshape(1, 6, 1, 1)  # sigmoids of 3/4 and 1/2
    assert_allclose(replace(ANCHORED, box_coding=coding)(head)[0].boxes, [box], atol=1e-5)


def test_every_layout_counts_anchors_alike(backend):
    pipeline = replace(ANCHORED, heads=[replace(ANCHORED.heads[0], anchors=[(16, 16), (8, 4)])])
    by_anchor = np.full((1, 2, 3, 4, 6), -9, np.float32)
    by_anchor[0, 1, 2, 1] = 0
    planes = np.moveaxis(by_anchor, -1, 2).reshape(1, 12, 3, 4)
    for head in by_anchor, planes, np.moveaxis(planes, 1, -1):
        [found] = pipeline(head)
        assert (found.indices.tolist(), found.boxes.tolist()) == ([12 + 2 * 4 + 1], [[44, 78, 52, 82]])
