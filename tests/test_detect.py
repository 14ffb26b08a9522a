"""detops detect."""

import json

import numpy as np
import pytest
from PIL import Image
from support.backends import EXAMPLE


@pytest.fixture
def heads(tmp_path):
    """A cat, whose box is the first anchor around the centre of cell (4, 4)."""
    coarse, fine = np.full((1, 255, 10, 10), -9, np.float32), np.full((1, 255, 20, 20), -9, np.float32)
    coarse[0, :4, 4, 4], coarse[0, [4, 5 + 15], 4, 4] = 0, 30
    np.savez(tmp_path / "heads.npz", z=coarse, a=fine)
    return tmp_path / "heads.npz"


def test_the_real_sample(command, test_data):
    folder = test_data / "samples" / "yolo_fastest_xl"
    for case, options in {"deploy": [], "evaluate": ["--score-threshold", 0.005]}.items():
        found = json.loads(command("detect", EXAMPLE, folder / "inputs.npz", "--json", *options))
        expected = json.loads((folder / "expected.json").read_text())["cases"][case]["detections"]
        assert [(one["index"], one["class_id"]) for one in found] == [
            (one["index"], one["class_id"]) for one in expected
        ]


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
