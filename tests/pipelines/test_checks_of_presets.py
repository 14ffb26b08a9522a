"""A model's outputs are refused by every other preset, which names the right one, unless the manual says otherwise."""

import re
from functools import cache

import numpy as np
import pytest
from cases.case import public
from cases.pipelines.exports import in_parts
from cases.pipelines.networks import decoded, one_box
from cases.pipelines.samples import Sample
from presets.scenes import outputs
from support.backends import ROOT
from support.covering import TEST_ALL
from support.refusals import advised, fits, named_presets, quantised, verdict

import tvm_detops as detops
from tvm_detops.pipelines._files import preset_pipelines

PRESETS = preset_pipelines()
SAMPLES = {
    "detr_resnet50": "detr",
    "mediapipe_face": "mediapipe-face",
    "picodet_s": "picodet",
    "scrfd_500m": "scrfd",
    "ssd_mobilenet_v1_uint8": "ssd-mobilenet",
    "yolo26n": "yolo26",
    "yolo26n_raw": "yolo26-raw",
    "yolo_fastest_xl": "yolov3-tiny",
    "yolov8n": "yolov8",
    "yolov8n_dfl": "yolov8-raw",
    "yolov8n_int8": "yolov8-tflite",
    "yunet": "yunet",
}


@cache
def alike():
    """The manual's groups of presets that take each other's outputs."""
    table = (ROOT / "docs" / "checks.md").read_text().partition("| Presets that take")[2]
    return [set(re.findall("`(.*?)`", row.split("|")[1])) for row in table.splitlines()[2:] if row.startswith("|")]


def assert_others_refuse(right, tensors):
    """Shapes that do not fit all get their presets in one way, so only `make test-all` tries every such pair."""
    names = list(PRESETS)
    for other, pipeline in PRESETS.items():
        is_sampled = other == right or (names.index(other) - names.index(right)) % 29 == 1
        if not (TEST_ALL or is_sampled or fits(pipeline, tensors)):
            continue
        message = verdict(pipeline, tensors)
        if other == right:
            assert message is None
        elif message is None:
            assert any({other, right} <= group for group in alike()), f"{other} takes the outputs of {right}"
        else:
            assert right in named_presets(message), message


@pytest.mark.parametrize("preset", PRESETS)
def test_a_presets_scene(preset):
    assert_others_refuse(preset, outputs(preset, "street"))


def test_a_preset_with_masks_counts_all_heads_of_a_model_that_has_none():
    heads = [head[:, :67] for head in outputs("yolov8-raw", "street")]
    message = verdict(PRESETS["yolov8-seg"], heads)
    assert "not 3" in message and "yolov8-raw or yolo11-raw (with num_classes = 3)" in message


@pytest.mark.parametrize("preset", ["yolov8-raw-split", "yolov8-seg-raw-split"])
def test_a_grid_as_wide_as_the_presets_classes_hides_no_class_count(preset):
    tensors = [one[:, :3] if one.shape[1] == 80 else one for one in outputs(preset, "street")]
    assert "num_classes = 3" in verdict(PRESETS[preset], tensors)


def tensors_of(test_data, name):
    return [*map(public, Sample(test_data, name).tensors)][: 2 if name.startswith("ssd") else None]


@pytest.mark.parametrize(("name", "preset"), SAMPLES.items())
def test_a_real_sample(test_data, name, preset):
    assert_others_refuse(preset, tensors_of(test_data, name))


@pytest.mark.parametrize(("name", "preset"), [one for one in SAMPLES.items() if "int8" not in one[0]])
def test_a_real_sample_is_taken_in_every_storage(test_data, name, preset):
    arrays = Sample(test_data, name).arrays
    types = ["i2", "u2"] if len(arrays) == 1 else ["i1", "u1", "i2", "u2"]  # 8 bits hold no scores beside pixels
    storages = [[one.astype(kind) for one in arrays] for kind in ("f2", "f4")]
    storages += [[quantised(one, kind) for one in arrays] for kind in types]
    for tensors in *storages, [storages[index % len(storages)][index] for index in range(len(arrays))]:
        assert verdict(PRESETS[preset], tensors) is None


def test_real_one_to_many_heads_need_nms(test_data):
    heads = tensors_of(test_data, "yolov8n_dfl")
    message = verdict(PRESETS["yolov10-raw"], [*(one[:, :64] for one in heads), *(one[:, 64:] for one in heads)])
    assert "one-to-many" in message and advised(message) == {"nms": "greedy"}
    assert verdict(detops.load_pipeline("yolov8-raw", nms="none"), heads) is None


@pytest.mark.parametrize("name", ["scrfd_500m", "yunet"])
@pytest.mark.parametrize("stated", [(384, 640), (480, 512), (640, 640)], ids=str)
def test_real_flattened_heads_tell_their_size(test_data, name, stated):
    heads = [head[:, : head.shape[1] * 384 // 640] for head in tensors_of(test_data, name)]
    assert verdict(detops.load_pipeline(SAMPLES[name], input_size=(640, 384)), heads) is None
    assert advised(verdict(detops.load_pipeline(SAMPLES[name], input_size=stated), heads)) == {"input_size": [640, 384]}


def test_real_mask_coefficients_beside_fractions(test_data):
    with np.load(test_data / "samples" / "yolov8n_seg" / "inputs.npz") as archive:
        message = verdict(PRESETS["yolo26"], [archive["Identity"]])
    assert "yolo11-seg-tflite" in message


def test_no_object_may_be_ranked_on_purpose(test_data):
    tensors, names = tensors_of(test_data, "detr_resnet50"), Sample(test_data, "detr_resnet50").meta["class_names"]
    for keys in {"num_classes": 92}, {"class_names": names}:
        assert verdict(detops.load_pipeline("rt-detr", **keys), tensors) is None
    assert "detr" in named_presets(verdict(detops.load_pipeline("rt-detr", class_names=[*names[:-1], "yak"]), tensors))


def test_the_manual_groups_only_presets():
    assert alike() and set.union(*alike()) <= PRESETS.keys()


@pytest.mark.parametrize("scene", ["usual", "empty"])
@pytest.mark.parametrize(
    ("keys", "right"), [({"num_classes": 2}, "yolo11"), ({"num_classes": 1, "objectness": True}, "yolov5-decoded")]
)
def test_a_head_of_six_channels_is_no_rows(scene, keys, right):
    message = verdict(
        detops.load_pipeline("yolo26"), decoded(np.random.default_rng(0), scene, (640, 640), **keys).tensors
    )
    assert right in named_presets(message) and advised(message) == {"num_classes": keys["num_classes"]}


def test_a_preset_is_named_for_a_model_with_its_own_classes():
    tensors = in_parts(np.random.default_rng(0), num_classes=3).tensors
    assert "yolo26-raw (with your num_classes)" in verdict(detops.load_pipeline("yolo11n", num_classes=3), tensors)
    assert "yolo26-raw (with num_classes = 3)" in verdict(detops.load_pipeline("yolo11n"), tensors)


def test_outputs_made_by_hand_are_taken():
    head, logits, boxes = np.zeros((1, 300, 6), "f"), np.full((1, 100, 92), -10, "f"), np.full((1, 100, 4), 0.5, "f")
    head[0, :3], head[0, 3:, 5] = [[0, 0, 9, 9, 0.5, 79], [0, 0, 9, 9, 0.9, 0], [5, 5, 6, 6, 1, 2]], -1
    logits[0, 7, 1] = 5
    assert verdict(detops.load_pipeline("yolo26"), [head]) is None
    assert verdict(detops.load_pipeline("detr"), [logits, boxes]) is None
    assert verdict(detops.load_pipeline("deformable-detr"), [logits[..., :91], boxes]) is None
    assert verdict(detops.load_pipeline("yolo26-decoded"), [one_box([90, 60, 140, 120])]) is None
