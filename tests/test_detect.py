"""detops detect."""

import json

import numpy as np
import pytest
from cases.pipelines.samples import Sample, each_case
from numpy.testing import assert_allclose
from PIL import Image
from support.backends import EXAMPLE


@pytest.fixture
def heads(tmp_path):
    """A cat, whose box is the first anchor around the centre of cell (4, 4)."""
    coarse, fine = np.full((1, 255, 10, 10), -9, np.float32), np.full((1, 255, 20, 20), -9, np.float32)
    coarse[0, :4, 4, 4], coarse[0, [4, 5 + 15], 4, 4] = 0, 30
    np.savez(tmp_path / "heads.npz", z=coarse, a=fine)
    return tmp_path / "heads.npz"


@pytest.fixture
def pose(tmp_path):
    """A pipeline file and an 8-bit output: one box from (20, 10) to (80, 90), with a keypoint at (50, 60)."""
    (tmp_path / "pose.toml").write_text(
        'family = "yolo_decoded"\nnum_classes = 1\nkeypoints = 1\ninput_size = [100, 100]\nbox_units = "fractions"\n'
        "[[quantization]]\nscale = 0.01\nzero_point = 20\n"
    )
    np.savez(tmp_path / "pose.npz", np.uint8([[[50, 50, 60, 80, 75, 50, 60, 100]]]) + 20)
    return tmp_path / "pose.toml", tmp_path / "pose.npz"


@each_case
def test_a_real_detector(command, test_data, name, case):
    sample = Sample(test_data, name)
    given = sample.options(case)
    options = [
        f"--{key.replace('_', '-')}={given[key]}" for key in ("score_threshold", "iou_threshold", "max_detections")
    ]
    options += ["--multi-label" if given["multi_label"] else "--best-class"]
    options += ["--class-agnostic" if given["class_agnostic"] else "--per-class"]
    options += ["--json", "--picture", sample.folder / "picture.jpg"]
    found = json.loads(command("detect", sample.file, sample.folder / "inputs.npz", *options))
    for key in "index", "class_id":
        assert [one[key] for one in found] == sample.expected(case, key)
    assert_allclose([one["box"] for one in found], sample.expected(case, "box_picture"), atol=2e-3)


def test_quantized_heads_with_keypoints(command, pose):
    [found] = json.loads(command("detect", *pose, "--json", "--picture-size", "200x200"))
    assert_allclose([found["score"], *found["box"]], [0.75, 40, 20, 160, 180], rtol=1e-5)
    assert_allclose(found["keypoints"], [[100, 120, 1]], rtol=1e-5)


def test_quantized_heads_need_their_scales(command, pose):
    pose[0].write_text(pose[0].read_text().partition("[[quantization]]")[0])
    assert "quantization" in command("detect", *pose, status=1)


def test_keypoints_are_drawn(command, pose, tmp_path):
    Image.new("RGB", (200, 200)).save(tmp_path / "in.png")
    command("detect", *pose, "--picture", "in.png", "--draw", "out.png")
    drawn = np.array(Image.open(tmp_path / "out.png")).any(axis=2)
    assert drawn[120, 100]
    assert not drawn[140, 100]


def test_coco_results(command, pose):
    [found] = json.loads(command("detect", *pose, "--coco", 42, "--picture-size", "200x200"))
    assert (found["image_id"], found["category_id"]) == (42, 0)
    assert_allclose([found["score"], *found["bbox"], *found["keypoints"][:2]], [0.75, 40, 20, 120, 160, 100, 120], 1e-4)


def test_table_and_json(command, heads):
    _, row, summary = command("detect", EXAMPLE, heads).splitlines()
    assert row.split() == ["0", "44", "15", "cat", "1.000", "86.5", "107.5", "201.5", "180.5"]
    assert summary == "1 detection, in the network's input pixels"
    [found] = json.loads(command("detect", EXAMPLE, heads, "--json", "--picture-size", "640x320"))
    assert found == {
        "image": 0,
        "index": 44,
        "class_id": 15,
        "class_name": "cat",
        "score": 1,
        "box": [173, 55, 403, 201],
    }
    assert json.loads(command("detect", EXAMPLE, heads, "--json", "--max-detections", 0)) == []


def test_drawing(command, heads, tmp_path):
    Image.new("RGB", (640, 320)).save(tmp_path / "in.png")
    command("detect", EXAMPLE, heads, "--picture", "in.png", "--draw", "out.png")
    drawn = np.array(Image.open(tmp_path / "out.png")).any(axis=2)
    assert np.flatnonzero(drawn[150]).tolist() == [173, 174, 402, 403]
    assert "overwrite" in command("detect", EXAMPLE, heads, "--picture", "in.png", "--draw", "in.png", status=2)


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: path.unlink(), "heads.npz: No such file"),
        (lambda path: path.write_bytes(path.read_bytes()[:999]), "heads.npz is not a whole .npz file"),
        (lambda path: np.savez(path, np.array([{}], object)), "heads.npz cannot be read as arrays"),
        (lambda path: np.savez(path, np.zeros(3)), "takes 2 heads"),
    ],
)
def test_a_bad_heads_file_is_named(command, heads, write, message):
    write(heads)
    assert message in command("detect", EXAMPLE, heads, status=1)


class Trap:
    """Creates a file when it is unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_nothing_is_unpickled(command, heads, tmp_path):
    np.savez(heads, np.array([Trap(tmp_path / "unpickled")]))
    assert "heads.npz" in command("detect", EXAMPLE, heads, status=1)
    assert not (tmp_path / "unpickled").exists()
