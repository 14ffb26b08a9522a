"""On NumPy arrays. test_torch_tensors.py passes real tensors."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_array_equal
from references import torchvision as reference
from support.calls import Call, each_change

from tvm_detops.ops import torchvision

F = np.float32
BOXES = F([[0, 0, 10, 1], [0, 0, 1, 1], [20, 0, 21, 1]])
nms = Call(torchvision.nms, {"boxes": BOXES, "scores": F([3, 2, 1])}, iou_threshold=0.5)
batched_nms = Call(torchvision.batched_nms, nms.tensors | {"idxs": np.int64([0, 1, 0])}, iou_threshold=0.5)
box_iou = Call(torchvision.box_iou, {"boxes1": BOXES[:1], "boxes2": BOXES})
roi_align = Call(
    torchvision.roi_align, {"input": F([[[[5, 6], [9, 10]]]] * 2), "boxes": F([[1, 0, 0, 1, 1]])}, output_size=1
)


@pytest.mark.parametrize(
    ("change", "kept"),
    [
        ({"iou_threshold": 0.1}, [0, 2]),  # the IoU is float32's 0.1, which is more than the double
        ({"iou_threshold": float(F(0.1))}, [0, 1, 2]),
        ({"iou_threshold": 1.5}, [0, 1, 2]),
        ({"scores": F([np.inf, -np.inf, np.nan])}, [2, 0, 1]),
        ({"scores": F([np.inf, np.nan, -np.nan]), "iou_threshold": 0.0}, [1, 2]),
        ({"boxes": np.zeros((0, 4), F), "scores": F([])}, []),
    ],
)
def test_known_answers(cpu, change, kept):
    assert_array_equal(nms(**change), np.int64(kept), strict=True)
    assert_array_equal(batched_nms(**change, idxs=np.full(len(change.get("boxes", BOXES)), 7)), kept)


@given(table=arrays(F, st.tuples(st.integers(1, 40), st.just(5))), threshold=st.floats(0, 1))
def test_any_floats(cpu, table, threshold):
    boxes, scores = table[:, :4], table[:, 4]
    assert_array_equal(torchvision.nms(boxes, scores, threshold), reference.nms(boxes, scores, threshold))
    assert_array_equal(torchvision.box_iou(boxes, boxes[::2]), reference.box_iou(boxes, boxes[::2]))


@each_change(
    {"boxes": BOXES[:, :3]},
    {"boxes": BOXES[None]},
    {"scores": F([1, 2])},
    {"scores": F([[1]] * 3)},
    {"iou_threshold": "1"},
)
def test_bad_input_of_nms_is_named(cpu, change):
    nms.assert_rejects(change)
    batched_nms.assert_rejects(change)


def test_idxs_must_be_one_for_each_box(cpu):
    batched_nms.assert_rejects({"idxs": np.int64([0, 1])})


@pytest.mark.parametrize(
    ("fmt", "first", "second"),
    [
        ("xyxy", [4, 2, 8, 4], [6, 2, 8, 4]),
        ("xywh", [4, 2, 4, 2], [6, 2, 2, 2]),
        ("cxcywh", [6, 3, 4, 2], [7, 3, 2, 2]),
    ],
)
def test_box_iou_in_each_format(cpu, fmt, first, second):
    assert box_iou(boxes1=F([first]), boxes2=F([second, first]), fmt=fmt).tolist() == [[0.5, 1]]


def test_box_iou_of_batches(cpu):
    iou = box_iou(boxes1=BOXES[:2, None], boxes2=np.stack([BOXES, BOXES[::-1]]))
    assert_array_equal(iou, F([[[1, 0.1, 0]], [[0, 1, 0.1]]]), strict=True)


def test_box_iou_of_two_empty_boxes_is_nan(cpu):
    assert_array_equal(box_iou(boxes1=F([[1] * 4]), boxes2=F([[1] * 4, [0, 0, 2, 2]])), [[np.nan, 0]])


def test_box_iou_of_no_boxes(cpu):
    assert (box_iou(boxes1=BOXES[:0]).shape, box_iou(boxes2=BOXES[:0]).shape) == ((0, 3), (1, 0))


@each_change({"boxes1": BOXES[:, :3]}, {"boxes2": BOXES[0]}, {"fmt": "yxyx"})
def test_bad_input_of_box_iou_is_named(cpu, change):
    box_iou.assert_rejects(change)


def test_roi_align_is_not_aligned_by_default(cpu):
    assert (roi_align().item(), roi_align(aligned=True).item()) == (7.5, 5)


@each_change(
    {"input": np.ones((2, 2, 2), F)},
    {"boxes": F([[0, 0, 1, 1]])},
    *[{"boxes": F([[image, 0, 0, 1, 1]])} for image in (2, -1, np.nan, 1e20)],
    {"boxes": [F([[0, 0, 0, 1, 1]])] * 2},
    {"boxes": [F([[0, 0, 1, 1]])] * 3},
    {"output_size": -1},
    {"output_size": (1, 2, 3)},
    {"sampling_ratio": 1.5},
)
def test_bad_input_of_roi_align_is_named(cpu, change):
    roi_align.assert_rejects(change)
