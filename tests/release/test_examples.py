"""The example programs, the face sample, and the pipeline files of the real samples."""

import json
import runpy
import sys

import numpy as np
import pytest
from cases.pipelines.samples import Sample
from support.backends import ROOT

import tvm_detops as detops
from tvm_detops.pipelines._files import presets

EXAMPLES = ROOT / "examples"
FACE = EXAMPLES / "face"


def face_heads():
    with np.load(FACE / "heads.npz") as archive:
        return list(archive.values())


def face_by_formula():
    """The best anchor's box and keypoints in the picture: 512 x 320 went to 128 x 80, 24 pixels down."""
    regressors, logits = face_heads()
    centres = [
        ((column + 0.5) * stride, (row + 0.5) * stride)
        for stride, per_cell in ((8, 2), (16, 6))
        for row, column, _ in np.ndindex(128 // stride, 128 // stride, per_cell)
    ]
    best = logits.argmax()
    shift, size, *points = regressors[0, best].reshape(-1, 2)
    mapped = (np.array([shift - size / 2, shift + size / 2, *points]) + centres[best] - [0, 24]) * 4
    return best, mapped[:2].ravel(), mapped[2:]


@pytest.mark.parametrize("file", [FACE / "pipeline.toml", presets()["mediapipe-face"]], ids=["example", "preset"])
def test_the_face_sample_has_one_face(file):
    [found] = detops.load_pipeline(file)(*face_heads(), geometry=detops.Geometry.letterbox((512, 320), (128, 128)))
    index, box, keypoints = face_by_formula()
    assert found.indices.tolist() == [index] and found.scores[0] > 0.8
    np.testing.assert_allclose(found.boxes[0], box, atol=1e-3)
    np.testing.assert_allclose(found.keypoints[0], keypoints, atol=1e-3)
    # Where the eyes, the nose and the mouth are seen in the picture.
    np.testing.assert_allclose(found.keypoints[0, :4], [(203, 101), (247, 103), (224, 126), (224, 146)], atol=8)


def test_the_demo_knows_its_picture(capsys):
    from PIL import Image

    demo = runpy.run_path(str(EXAMPLES / "demo.py"))
    with Image.open(FACE / "astronaut.jpg") as picture:
        assert demo["PICTURE_SIZE"] == picture.size
    assert "\nface " in capsys.readouterr().out


def test_the_litert_program_letterboxes_and_maps_back(monkeypatch, capsys):
    """The model is not in the repository, so a stand-in gives its stored outputs."""
    litert, fed = pytest.importorskip("ai_edge_litert.interpreter"), []

    class Network:
        def __init__(self, model):
            self.get_tensor = face_heads().__getitem__
            self.set_tensor = lambda _, pixels: fed.append(pixels)
            self.get_input_details = self.get_output_details = lambda: [{"index": 0}, {"index": 1}]
            self.allocate_tensors = self.invoke = lambda: None

    monkeypatch.setattr(litert, "Interpreter", Network)
    monkeypatch.setattr(sys, "argv", ["detect.py", "model.tflite", str(FACE / "astronaut.jpg")])
    program = runpy.run_path(str(FACE / "detect.py"), run_name="__main__")
    [pixels] = fed
    assert (pixels.shape, pixels.dtype) == ((1, 128, 128, 3), np.float32)
    assert np.flatnonzero(pixels[0].max(axis=(1, 2)) > -1).tolist() == list(range(24, 104))
    np.testing.assert_allclose(program["found"].boxes[0], face_by_formula()[1], atol=1e-3)
    assert "\nface " in capsys.readouterr().out


@pytest.mark.parametrize("file", sorted((EXAMPLES / "pipelines").glob("*.toml")), ids=lambda path: path.stem)
def test_detect_gives_a_samples_first_case(file, test_data, command):
    folder = test_data / "samples" / file.stem
    meta, answers = (json.loads((folder / name).read_text()) for name in ("meta.json", "expected.json"))
    expected = answers["cases"][next(iter(meta["cases"]))]["detections"]
    found = json.loads(command("detect", file, folder / "inputs.npz", "--json", "--picture", folder / "picture.jpg"))
    assert [(one["index"], one["class_id"]) for one in found] == [(one["index"], one["class_id"]) for one in expected]
    boxes = Sample(test_data, file.stem).expected(next(iter(meta["cases"])), "box_picture")
    np.testing.assert_allclose([one["box"] for one in found], boxes, atol=0.01)
    assert list(detops.load_pipeline(file).class_names) == meta["class_names"]


def test_the_mobilenet_preset_generates_the_models_own_anchors(test_data):
    settings = {"score_threshold": 1e-8, "iou_threshold": 1, "max_detections": None}
    stored = detops.load_pipeline(EXAMPLES / "pipelines" / "ssd_mobilenet_v1_uint8.toml", **settings)
    preset = detops.load_pipeline(presets()["ssd-mobilenet"], **settings)
    folder = test_data / "samples" / "ssd_mobilenet_v1_uint8"
    inputs = json.loads((folder / "meta.json").read_text())["inputs"]
    with np.load(folder / "inputs.npz") as archive:
        heads = [detops.Quantized(archive[name], one["scale"], one["zero_point"]) for name, one in inputs.items()]
    [expected], [found] = stored(*heads), preset(*heads[:2])
    assert len(found) and found.indices.tolist() == expected.indices.tolist()
    np.testing.assert_allclose(found.boxes, expected.boxes, atol=1e-3)
