"""multiclass_nms, matrix_nms and nms."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.calls import Call, each_change, shapes

from tvm_detops.ops import paddle

F = np.float32
BOXES = F([[0, 0, 4, 1], [0, 0, 3, 1], [9, 0, 10, 1]])
SHARED = {"bboxes": BOXES[None], "scores": F([[[1, 1, 1], [0.25, 0, 0.5], [0, 0.75, 0]]])}
PER_CLASS = {"bboxes": np.stack([BOXES] * 3, 1), "scores": SHARED["scores"][0].T, "rois_num": np.int32([0, 3])}
multiclass = Call(paddle.multiclass_nms, SHARED)
matrix = Call(paddle.matrix_nms, SHARED, score_threshold=0.0, post_threshold=0.0, nms_top_k=-1, keep_top_k=-1)
nms = Call(paddle.nms, {"boxes": BOXES})
SCORED = {"scores": F([0.1, 0.9, 0.5])}
LABELLED = SCORED | {"category_idxs": np.int64([0, 1, 2]), "categories": [0, 1, 2]}


def one_class(*boxes):
    return {"bboxes": F([boxes]), "scores": F([[[0.75, 0.5, 0.25][: len(boxes)]]]), "background_label": -1}


@pytest.mark.parametrize(
    ("change", "labels", "indices"),
    [
        ({}, [1, 1, 2], [2, 0, 1]),
        ({"keep_top_k": 2}, [1, 2], [2, 1]),
        ({"nms_top_k": 1}, [1, 2], [2, 1]),
        ({"score_threshold": 0.5}, [2], [1]),
        ({"background_label": 2}, [0, 0, 1, 1], [0, 2, 2, 0]),
        (PER_CLASS, [1, 1, 2], [1, 7, 5]),
        (one_class([0, 0, 9, 9], [9.5, 0, 19, 9]) | {"normalized": False, "nms_threshold": 0.0}, [0, 0], [0, 1]),
        (one_class([0, 0, 9, 9], [9, 0, 19, 9]) | {"normalized": False, "nms_threshold": 0.0}, [0], [0]),
        (one_class([1, 1, 1, 1], [1, 1, 1, 1], [2, 2, 2, 2]), [0, 0], [0, 2]),  # a NaN IoU suppresses
        (one_class(*BOXES[[0, 2, 1]]) | {"nms_threshold": 0.8, "nms_eta": 0.95}, [0, 0], [0, 1]),
        (one_class(*BOXES) | {"nms_threshold": 0.8, "nms_eta": 0.95}, [0, 0, 0], [0, 1, 2]),
    ],
)
def test_known_answers_of_multiclass_nms(cpu, change, labels, indices):
    out, index, num = multiclass(**change)
    assert (out[:, 0].tolist(), index[:, 0].tolist(), num[-1]) == (labels, indices, len(labels))


@each_change(
    {"score_threshold": 1.0},
    {"nms_top_k": 0},
    {"keep_top_k": 0},
    {"scores": np.ones((1, 1, 3), F)},
    {"bboxes": np.ones((1, 0, 4), F), "scores": np.ones((1, 3, 0), F)},
    {"bboxes": np.ones((0, 3, 4), F), "scores": np.ones((0, 3, 3), F)},
)
def test_nothing_left(cpu, change):
    images = len((SHARED | change)["scores"])
    out, num, index = matrix(**change, return_index=True)
    for found in multiclass(**change), (out, index, num):
        assert shapes(found) == ((0, 6), (0, 1), (images,))
        assert not found[2].any()


@each_change(
    {"bboxes": BOXES},
    {"bboxes": np.ones((1, 3, 5), F)},
    {"scores": np.ones((1, 3, 2), F)},
    {"scores": np.ones((2, 3, 3), F)},
    {"nms_top_k": 1.5},
    {"score_threshold": None},
    {"background_label": "none"},
)
def test_bad_shared_boxes_are_named(cpu, change):
    multiclass.assert_rejects(change)
    matrix.assert_rejects(change)


@each_change(
    *[{"rois_num": np.int32(counts)} for counts in ([2], [2, 2], [4, -1], [[3]], [2**31 - 1, 2**31 - 1, 5])],
    {"rois_num": None},
    {"bboxes": np.ones((3, 2, 4), F)},
)
def test_bad_per_class_boxes_are_named(cpu, change):
    multiclass.assert_rejects(PER_CLASS | change, *change)


@pytest.mark.parametrize(
    ("change", "scores"),
    [
        ({}, [0.75, 0.5, 0.25]),
        ({"post_threshold": 0.25}, [0.75, 0.5]),
        (one_class(*BOXES), [0.75, 0.25, 0.125]),
        (one_class(*BOXES[:2]) | {"use_gaussian": True, "gaussian_sigma": 3.0}, [0.75, 0.5 * np.exp(-3 * 0.75**2)]),
        (one_class(*BOXES[[0, 0, 0]]) | {"post_threshold": -1.0}, [0.75, 0, 0]),
        (one_class([1, 1, 1, 1], [1, 1, 1, 1]), [0.75, 0.5]),
    ],
)
def test_known_scores_of_matrix_nms(cpu, change, scores):
    assert_allclose(matrix(**change)[0][:, 1], scores, rtol=1e-6)


def test_matrix_nms_returns_only_what_is_asked_for(cpu):
    assert [output is None for output in matrix()] == [False, False, True]
    assert [output is None for output in matrix(return_index=True, return_rois_num=False)] == [False, True, False]
    assert matrix(return_rois_num=False, padded=True)[1].tolist() == [3]


@pytest.mark.parametrize(
    ("change", "kept"),
    [
        ({}, [0, 2]),
        ({"iou_threshold": 0.75}, [0, 1, 2]),
        (SCORED, [1, 2]),
        (SCORED | {"top_k": 1}, [1, 2]),
        (LABELLED, [1, 2, 0]),
        (LABELLED | {"top_k": 1}, [1]),
        (LABELLED | {"categories": [2, 0]}, [2, 0]),
        (LABELLED | {"categories": [7], "top_k": 1}, []),
        ({"boxes": np.ones((2, 4), F)}, [0, 1]),
        ({"boxes": BOXES[:0]}, []),
    ],
)
def test_known_answers_of_nms(cpu, change, kept):
    assert_array_equal(nms(**change), np.int64(kept), strict=True)


@each_change(
    {"boxes": BOXES[:, :3]},
    {"scores": F([1, 2])},
    {"category_idxs": np.int64([0, 1])},
    {"categories": None},
    {"top_k": 4},
    {"iou_threshold": "0.5"},
)
def test_bad_input_of_nms_is_named(cpu, change):
    nms.assert_rejects(LABELLED | change, *change)
