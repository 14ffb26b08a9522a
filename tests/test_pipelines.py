import json
import pickle
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.backends import EXAMPLE

import tvm_detops as detops
from tvm_detops import Geometry

SMALL = detops.YoloPipeline(heads=[detops.YoloHead(32, [(16, 16)])], num_classes=1, score_threshold=0.2)
FILE = 'family = "yolo_anchors"\nnum_classes = 1\nscore_threshold = 0.2\n[[heads]]\nstride = 32\nanchors = [[16, 16]]\n'


@pytest.mark.parametrize("case", ["deploy", "evaluate"])
def test_a_real_detector(backend, test_data, case):
    folder = test_data / "samples" / "yolo_fastest_xl"
    meta = json.loads((folder / "meta.json").read_text())
    expected = json.loads((folder / "expected.json").read_text())["cases"][case]["detections"]
    pipeline, heads = detops.load_pipeline(EXAMPLE, **meta["cases"][case]), np.load(folder / "inputs.npz").values()
    letterbox = Geometry.letterbox(meta["preprocessing"]["picture_wh"], pipeline.input_size)
    [found], [in_picture] = pipeline(*heads), pipeline(*heads, geometry=letterbox)
    assert found.indices.tolist() == [one["index"] for one in expected]
    assert found.classes.tolist() == [one["class_id"] for one in expected]
    assert_allclose(found.scores, [one["score"] for one in expected], atol=3e-7)
    assert_allclose(found.boxes, [one["box_input"] for one in expected], atol=3e-4)
    assert_allclose(in_picture.boxes, [one["box_picture"] for one in expected], atol=2e-3)
    assert list(pipeline.class_names) == meta["class_names"]


def test_a_score_on_the_threshold_is_dropped(backend):
    head = np.zeros((1, 6, 1, 2))
    assert len(replace(SMALL, score_threshold=0.25)(head)[0]) == 0
    assert len(replace(SMALL, score_threshold=np.nextafter(np.float32(0.25), 0))(head)[0]) == 2


def test_a_crowded_image_does_not_cost_the_next_its_box(cpu):
    head = np.zeros((2, 6, 150, 168), np.float32)
    head[1, 4], head[1, 4, 7, 9] = -20, 5
    crowded, quiet = replace(SMALL, max_detections=None)(head)
    assert (len(crowded), quiet.indices.tolist()) == (25_200, [7 * 168 + 9])


def test_each_image_has_its_own_geometry(backend):
    head = np.full((2, 6, 20, 20), -20, np.float32)
    head[:, :, 6, 0] = [0, 0, np.log(4), np.log(34 / 16), 5, 5]  # x from -16 to 48, y from 191 to 225
    geometry = [Geometry.letterbox((1000, 501), (640, 640)), Geometry.stretch((320, 1280), (640, 640))]
    letterboxed, stretched = SMALL(head, geometry=geometry)
    assert_allclose(letterboxed.boxes, [[0, 50, 75, 103.125]], rtol=1e-6)
    assert_allclose(stretched.boxes, [[0, 382, 24, 450]], rtol=1e-6)


def test_padded(backend):
    pipeline, head = replace(SMALL, padded=True, max_detections=3), np.zeros((2, 6, 1, 2))
    head[1, 4, 0, 0] = -9
    found = pipeline(head)
    assert (found.counts.tolist(), found.indices.tolist()) == ([2, 1], [[0, 1, 0], [1, 0, 0]])
    assert found.boxes[1].tolist() == [[40, 8, 56, 24], [0] * 4, [0] * 4]
    assert found.scores.tolist() == [[0.25, 0.25, 0], [0.25, 0, 0]]
    outputs = found.boxes, found.scores, found.classes, found.indices, found.counts
    assert pipeline.output_shapes(head.shape) == tuple(output.shape for output in outputs)


def test_a_later_call_leaves_a_result_alone():
    [first] = pickle.loads(pickle.dumps(SMALL))(np.zeros((1, 6, 1, 2)))
    SMALL(np.ones((1, 6, 1, 2)))
    assert_array_equal(first.boxes, [[8, 8, 24, 24], [40, 8, 56, 24]])


def test_empty_heads():
    assert SMALL(np.zeros((0, 6, 2, 2))) == []
    assert SMALL(np.zeros((1, 6, 0, 2)))[0].boxes.shape == (0, 4)


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ([(1, 255, 10, 10)], "takes 2 heads"),
        ([(1, 255, 20, 20), (1, 255, 10, 10)], "another order"),
        ([(1, 10, 10, 255), (1, 20, 20, 255)], "NHWC"),
        ([(1, 75, 10, 10), (1, 75, 20, 20)], "fits num_classes = 20"),
        ([(255, 10, 10), (255, 20, 20)], "lack the batch axis"),
        ([(1, 255, 10, 10), (2, 255, 20, 20)], "same batch size"),
    ],
)
def test_heads_that_do_not_fit(shapes, message):
    with pytest.raises(ValueError, match=message):
        detops.load_pipeline(EXAMPLE)(*map(np.zeros, shapes))


@pytest.mark.parametrize(
    "text", [FILE, "\ufeff" + FILE, FILE.replace("\n", "\r\n"), FILE.replace("[[16, 16]]", "[16, 16.0]"), FILE.strip()]
)
def test_a_file_as_editors_save_it(text, tmp_path):
    (tmp_path / "model.toml").write_bytes(text.encode())
    assert detops.load_pipeline(tmp_path / "model.toml") == SMALL


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (FILE.replace("score_threshold", "score_treshold").encode(), "did you mean 'score_threshold'"),
        (FILE.replace("0.2", "25").encode(), "score_threshold must be from 0 to 1"),
        (FILE.replace("0.2", "0,2").encode(), "not valid TOML.*line 3"),
        (FILE.replace("[[heads]]", "[heads]").encode(), r"a line \[\[heads\]\]"),
        (FILE.replace("stride = 32\n", "").encode(), r"heads\[0\]: the key 'stride' is missing"),
        (FILE.replace("num_classes = 1\n", "").encode(), "num_classes or class_names"),
        ((FILE + "iou_threshold = 0.3").encode(), "must stand above"),
        (b"format_version = 2\n" + FILE.encode(), "newer"),
        (FILE.encode("utf-16"), "save it as UTF-8"),
        (b"", "'family' is missing"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(content, message, tmp_path):
    (tmp_path / "model.toml").write_bytes(content)
    with pytest.raises(ValueError, match=rf"model\.toml: .*{message}"):
        detops.load_pipeline(tmp_path / "model.toml")


def test_overrides():
    assert detops.load_pipeline(EXAMPLE, max_detections=None, multi_label=False).max_detections is None
    with pytest.raises(TypeError, match="did you mean 'iou_threshold'"):
        detops.load_pipeline(EXAMPLE, iou_thresh=0.3)
