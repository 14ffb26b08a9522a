"""axis_aligned_bbox_transform and box_with_nms_limit."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from references.storage import Quantized, quantize
from support.calls import Call, each_change, shapes

from tvm_detops.ops import nnapi

F = np.float32
transform = Call(
    nnapi.axis_aligned_bbox_transform,
    {"rois": F([[2, 2, 6, 4]]), "deltas": F([[0] * 4]), "batch_index": np.int32([0]), "image_size": F([[20, 30]])},
)
QUANTIZED = {
    "rois": quantize([[2, 2, 6, 4]], np.uint16, 0.125, 0),
    "deltas": quantize([[0] * 4], np.int8, 1 / 64, 0),
    "image_size": quantize([[20, 30]], np.uint16, 0.125, 0),
}
APART = F([[0, 0, 4, 4], [10, 0, 14, 4], [20, 0, 24, 4]])
SAME = APART[[0, 0, 0]]


def one_class(boxes, scores=(0.9, 0.8, 0.7), dtype=F):
    return {"scores": np.c_[np.ones(len(boxes)), scores].astype(dtype), "rois": np.tile(boxes, 2).astype(dtype)}


limit = Call(
    nnapi.box_with_nms_limit,
    one_class(APART) | {"batch_index": np.int32([0, 0, 0])},
    score_threshold=0.1,
    max_detections=-1,
    kernel="hard",
    iou_threshold=0.5,
    sigma=0.5,
    nms_score_threshold=0.1,
)


def test_an_overflowing_size_clips_to_the_full_width_and_height(cpu):
    assert transform(deltas=F([[0, 0, 200, 200]])).tolist() == [[0, 0, 30, 20]]


def test_an_overflowing_size_of_an_empty_roi_is_nan(cpu):
    assert_array_equal(transform(rois=F([[2, 2, 2, 4]]), deltas=F([[0, 0, 200, 0]])), [[np.nan, 2, np.nan, 4]])


def test_a_quantized_result_rounds_halves_away_from_zero(cpu):
    half_a_step = quantize([[1 / 64, 3 / 32, 0, 0]], np.int8, 1 / 64, 0)
    assert transform(**QUANTIZED | {"deltas": half_a_step}).data.tolist() == [[17, 18, 49, 34]]


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_no_rois(cpu, dtype):
    none = {"rois": np.zeros((0, 4), dtype), "batch_index": np.int32([])}
    boxes = transform(**none, deltas=np.zeros((0, 8), dtype), image_size=np.ones((1, 2), dtype))
    assert_array_equal(boxes, np.zeros((0, 8), dtype), strict=True)
    found = limit(**none | one_class(APART[:0], [], dtype))
    assert shapes(found) == ((0,), (0, 4), (0,), (0,))
    assert [output.dtype for output in found] == [dtype, dtype, np.int32, np.int32]


def test_no_quantized_rois(cpu):
    none = {"rois": quantize(np.zeros((0, 8)), np.uint16, 0.125, 0), "batch_index": np.int32([])}
    found = limit(**none, scores=quantize(np.zeros((0, 2)), np.int8, 0.5, -3))
    assert shapes(found) == ((0,), (0, 4), (0,), (0,))
    assert (found[0].data.dtype, found[0].scale, found[0].zero_point) == (np.int8, 0.5, -3)


@each_change(
    {"rois": F([[6, 2, 2, 4]])},
    {"rois": F([[2, np.nan, 6, 4]])},
    {"rois": F([[2, 2, 6]])},
    {"deltas": F([[0] * 6])},
    {"deltas": F([[]])},
    {"deltas": F([[0] * 4] * 2)},
    {"deltas": np.float16([[0] * 4])},
    {"deltas": QUANTIZED["deltas"]},
    {"batch_index": np.int32([1])},
    {"batch_index": np.int32([-1])},
    {"batch_index": np.int64([2**32])},
    {"batch_index": np.int32([0, 0])},
    {"batch_index": F([0.5])},
    {"image_size": np.zeros((0, 2), F)},
    {"image_size": F([[20, 30, 1]])},
)
def test_bad_input_of_the_transform_is_named(cpu, change):
    transform.assert_rejects(change)


@each_change(
    {"rois": quantize([[2, 2, 6, 4]], np.uint16, 0.25, 0)},
    {"rois": quantize([[2, 2, 6, 4]], np.uint16, 0.125, 8)},
    {"rois": quantize([[2, 2, 6, 4]], np.int16, 0.125, 0)},
    {"rois": quantize([[6, 2, 2, 4]], np.uint16, 0.125, 0)},
    {"deltas": quantize([[0] * 4], np.int16, 0.125, 0)},
    {"image_size": quantize([[20, 30]], np.uint16, 1.0, 0)},
    {"image_size": F([[20, 30]])},
)
def test_bad_quantized_input_of_the_transform_is_named(cpu, change):
    transform.assert_rejects(QUANTIZED | change, *change)


@pytest.mark.parametrize(
    ("change", "scores"),
    [
        (one_class(SAME), [0.9]),
        (one_class(SAME) | {"nms_score_threshold": 0.0}, [0.9, 0, 0]),
        (one_class(SAME) | {"batch_index": np.int32([4, 1, 4])}, [0.9, 0.8, 0.7]),
        (one_class(SAME) | {"kernel": "gaussian", "sigma": 1.0}, [0.9, 0.8 / np.e]),
        (one_class(SAME) | {"iou_threshold": 1.0}, [0.9]),
        ({"iou_threshold": 0.0}, [0.9]),
        ({"nms_score_threshold": 0.95}, [0.9]),
        ({"nms_score_threshold": 0.8}, [0.9, 0.8]),
        ({"score_threshold": 0.8}, [0.9]),
        ({"score_threshold": 0.9}, []),
        ({"max_detections": 0}, []),
        ({"max_detections": 2}, [0.9, 0.8]),
        (one_class(F([[0, 0, 4, 1], [0, 0, 3, 1], [0, 0, 1, 1]])) | {"kernel": "linear"}, [0.9, 0.7, 0.2]),
        *[(one_class(SAME * 0) | {"kernel": kernel}, [0.9, 0.8, 0.7]) for kernel in ("hard", "linear", "gaussian")],
    ],
)
def test_known_scores(cpu, change, scores):
    assert_allclose(limit(**change)[0], F(scores), rtol=1e-6, strict=True)


def test_float16_rounds_the_attributes_too(cpu):
    tensors = one_class(APART, [0.9, 0.3, 0.1], np.float16)
    assert float(tensors["scores"][1, 1]) > 0.3
    assert len(limit(**tensors, score_threshold=0.3)[0]) == 1


@each_change(
    {"scores": np.ones((3, 1), F), "rois": APART},
    {"scores": np.ones(3, F)},
    {"rois": APART},
    {"rois": np.c_[APART, np.r_[APART[:2], APART[2:, ::-1]]]},
    {"rois": np.c_[APART[:, ::-1], APART]},
    {"rois": np.float16(np.tile(APART, 2))},
    {"scores": Quantized(np.ones((3, 2), np.uint8), 0.5, 0)},
    {"batch_index": np.int32([-1, 0, 0])},
    {"batch_index": np.int32([0, 0, -2])},
    {"batch_index": np.int32([0, 0])},
    {"kernel": "cubic"},
    {"kernel": 3},
    {"max_detections": 1.5},
    {"score_threshold": "0.5"},
)
def test_bad_input_of_the_nms_is_named(cpu, change):
    limit.assert_rejects(change)
