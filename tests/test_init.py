"""`detops init`, and that each preset is true to its comments."""

import json
import re
import shlex
from pathlib import Path

import numpy as np
import pytest

import tvm_detops as detops
from tvm_detops.pipelines._presets import presets

each_preset = pytest.mark.parametrize("preset", list(presets().values()), ids=lambda path: path.stem)


def stated_shapes(preset):
    return [json.loads(shape) for shape in re.findall(r"^#   \d+\. (\[.*?\])", preset.read_text(), re.MULTILINE)]


def random_heads(preset):
    rng = np.random.default_rng(0)
    return [rng.random(shape, np.float32) for shape in stated_shapes(preset)]


@each_preset
def test_a_preset_runs_on_the_shapes_that_it_states(preset):
    pipeline = detops.load_pipeline(preset, score_threshold=0.01)
    [found] = pipeline(*random_heads(preset))
    assert len(found) and np.isfinite(found.boxes).all()
    assert (found.keypoints is None) == (not pipeline.keypoints)
    assert (found.extras is None) == (not pipeline.extra_channels)


@each_preset
def test_the_options_in_comments_work(preset, tmp_path):
    file = tmp_path / preset.name
    file.write_text(re.sub(r"^# (?=\w+ = |    \{|\]$)", "", preset.read_text(), flags=re.MULTILINE))
    pipeline = detops.load_pipeline(file)
    assert (pipeline.soft_nms, pipeline.pre_nms_top_k) == ("gaussian", 1000)
    assert len(pipeline(*(np.zeros(shape, np.int8) for shape in stated_shapes(preset)))) == 1


def test_with_no_argument_it_lists_the_presets(command):
    listed = [line.split()[0] for line in command("init").splitlines() if line]
    assert listed[1:-1] == sorted(path.stem for path in presets().values())
    assert not list(Path().iterdir())


def test_it_overwrites_only_when_forced(command):
    file = Path("yolov8.toml")
    command("init", "yolov8")
    assert file.read_text() == presets()[file.stem].read_text()
    assert "--force" in command("init", "yolox", file, status=1)
    assert file.read_text() == presets()[file.stem].read_text()
    command("init", "yolox", file, "--force")
    assert file.read_text() == (presets()["yolox"]).read_text()


@pytest.mark.parametrize(("given", "meant"), [("yolov8pose", "yolov8-pose"), ("ssd30", "ssd300")])
def test_an_unknown_name_gets_the_nearest(command, given, meant):
    assert f"did you mean {meant!r}?" in command("init", given, status=1)
    assert not list(Path().iterdir())


def test_a_missing_folder_is_named(command):
    assert "nowhere/model.toml: No such file" in command("init", "yolov8", "nowhere/model.toml", status=1)


def test_the_command_that_it_suggests_works(command):
    from PIL import Image

    program, *arguments = shlex.split(command("init", "mediapipe-face", "my model.toml").splitlines()[-1])
    np.savez("heads.npz", *random_heads(presets()["mediapipe-face"]))
    Image.new("RGB", (200, 100)).save("picture.jpg")
    command(*arguments)
    assert program == "detops" and Path("detections.png").exists()
