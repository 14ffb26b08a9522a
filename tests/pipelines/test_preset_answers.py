"""Each preset gives the answers that its upstream gave."""

from dataclasses import replace
from functools import lru_cache

import numpy as np
import pytest
from presets import stored
from presets.scenes import MODELS, PICTURE, outputs, scenes_of
from presets.upstreams import module_of

import tvm_detops as detops
from tvm_detops.ops.torchvision import box_iou
from tvm_detops.pipelines._files import presets
from tvm_detops.pipelines._pipeline import picture_geometry

outputs = lru_cache(1)(outputs)


def detect(pipeline, preset, scene):
    heads = outputs(preset, scene)
    [found] = pipeline(*heads, geometry=picture_geometry(pipeline, PICTURE, [head.shape for head in heads]))
    extras = found.extras if found.keypoints is None else found.keypoints
    return stored.rows(found.classes, found.scores, found.boxes, extras)


def gives_upstreams_answer(pipeline, preset, scene):
    found, expected = stored.as_stored(scene, detect(pipeline, preset, scene)), stored.read(preset)[scene]
    if (preset, scene) == ("mediapipe-face", "street") and len(found) == len(expected):
        averaged = are_averaged(pipeline)
        assert len(found) - averaged.sum() >= 5
        found[averaged, 2:] = expected[averaged, 2:]
    if (preset, scene) == ("ppyolo", "street"):
        found[:, 4:] = np.minimum(found[:, 4:], np.subtract(PICTURE, 1))  # Paddle clips to the last pixel's near edge
    return stored.agree(found, expected)


def are_averaged(pipeline):
    """The faces that several anchors see, whose places MediaPipe averages."""
    heads = outputs("mediapipe-face", "street")
    [faces], [candidates] = pipeline(*heads), replace(pipeline, iou_threshold=1)(*heads)
    return (box_iou(faces.boxes, candidates.boxes) > pipeline.iou_threshold).sum(1) > 1


def test_every_preset_has_scenes_an_upstream_and_its_answers():
    assert set(presets()) == set(MODELS) == {file.stem for file in stored.FOLDER.iterdir()}
    assert all(module_of(preset) and list(stored.read(preset)) == scenes_of(preset) for preset in presets())


@pytest.mark.parametrize(("preset", "scene"), [(preset, scene) for preset in MODELS for scene in scenes_of(preset)])
def test_a_preset_gives_upstreams_answer(preset, scene):
    pipeline = detops.load_pipeline(presets()[preset])
    if scene == "one class":
        pipeline = replace(pipeline, class_names=["thing"], num_classes=1)
    assert gives_upstreams_answer(pipeline, preset, scene)


@pytest.mark.parametrize("preset", MODELS)
def test_other_settings_would_be_noticed(preset):
    pipeline = detops.load_pipeline(presets()[preset])
    changes = [("score_threshold", pipeline.score_threshold + step) for step in (-0.03, 0.03)]
    changes += [("resize", one) for one in ("letterbox", "letterbox_top_left", "stretch") if one != pipeline.resize]
    if preset != "ppyolo":  # whose upstream has no such threshold
        changes += [("iou_threshold", pipeline.iou_threshold + step) for step in (-0.05, 0.05)]
    if pipeline.num_classes > 1:
        changes.append(("class_agnostic", not pipeline.class_agnostic))
    # Otherwise a second class can never be reported.
    if pipeline.num_classes > 1 and not pipeline.class_agnostic and preset != "ssd300":
        changes.append(("multi_label", not pipeline.multi_label))
    unnoticed = [
        (key, value)
        for key, value in changes
        if gives_upstreams_answer(replace(pipeline, **{key: value}), preset, "street")
    ]
    assert not unnoticed
