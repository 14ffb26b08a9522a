import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import FrozenInstanceError

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_array_equal
from references import nms as reference
from support import inputs

import tvm_detops as detops
from tvm_detops.workloads import scenes

TWO = np.array([[0, 0, 10, 10], [1, 0, 11, 10]], np.float32)


@pytest.mark.parametrize(
    ("boxes", "scores", "options", "kept"),
    [
        ([[500, 500, 520, 520], [530, 500, 550, 520]], [0.9, 0.8], {}, [0, 1]),
        ([[500, 500, 20, 20], [530, 500, 20, 20]], [0.9, 0.8], {"box_format": "xywh"}, [0, 1]),
        ([[510, 510, 20, 20], [540, 510, 20, 20]], [0.9, 0.8], {"box_format": "cxcywh"}, [0, 1]),
        ([[0.1, 0.1, 0.3, 0.3], [0.6, 0.6, 0.8, 0.8]], [0.9, 0.8], {}, [0, 1]),
        (np.array([[0, 0, 300, 300], [5, 5, 305, 305]], np.float16), [0.9, 0.8], {}, [0]),
        ([[0, 0, 10, 10], [-11, -11, -1, -1]], [0.9, 0.8], {"classes": [0, 1]}, [0, 1]),
        ([[0, 0, 10, 10], [1, 0, 11, 10], [2, 0, 12, 10]], [0.5] * 3, {}, [0]),
        ([[0, 0, 2, 1], [0, 0, 1, 1]], [0.9, 0.8], {}, [0, 1]),
        ([[0, 0, 10, 10], [10, 10, 0, 0]], [0.9, 0.8], {}, [0, 1]),
        ([[0, 0, 1, 1], [5, 5, 6, 6]], [-2, -3], {}, [0, 1]),
        ([[0, 0, 1, 1], [5, 5, 6, 6]], [np.nan, -np.inf], {}, [1]),
        ([[0, 0, 1, 1], [5, 5, 6, 6]], [-0.0, 0.0], {}, [0, 1]),
        ([[0, 0, 1, 1], [5, 5, 6, 6]], [0.3, 0.4], {"score_threshold": 0.3}, [1]),
        ([[3, 3, 3, 3], [3, 3, 3, 3]], [0.9, 0.8], {"iou_threshold": 0}, [0, 1]),
    ],
)
def test_known_answers(backend, boxes, scores, options, kept):
    assert detops.nms(boxes, scores, **options).tolist() == kept


@pytest.mark.parametrize("kind", inputs.BOX_KINDS)
@pytest.mark.parametrize("threshold", [0.02, 0.5, 0.9])
def test_the_spatial_index_is_exact(cpu, kind, threshold):
    rng = np.random.default_rng(7)
    boxes, scores = inputs.boxes(rng, 2500, kind), inputs.scores(rng, 2500, "distinct")
    assert_array_equal(detops.nms(boxes, scores, threshold), reference.nms(boxes, scores, threshold))


@pytest.mark.parametrize("kind", inputs.SCORE_KINDS)
@pytest.mark.parametrize(("objects", "limit"), [(20, None), (20, 100), (150, None), (150, 140), (150, 250)])
def test_thinning_many_duplicates_is_exact(cpu, kind, objects, limit):
    """Few objects are thinned by the list and many by the grid. A limit that is not reached soon takes more rounds."""
    rng = np.random.default_rng(objects)
    boxes, scores = scenes.clustered_boxes(rng, 5000, per_object=5000 // objects), inputs.scores(rng, 5000, kind)
    options = {"classes": rng.integers(0, 2, 5000) if limit == 250 else None, "max_detections": limit}
    assert_array_equal(detops.nms(boxes, scores, 0.4, **options), reference.nms(boxes, scores, 0.4, **options))


@pytest.mark.parametrize("threshold", [0.0, 0.3, 0.7])
def test_boxes_far_larger_than_the_usual_one_suppress_each_other(cpu, threshold):
    rng = np.random.default_rng(3)
    sizes = [(1000, 1), (300, 30), (300, 1000), (300, 30_000)]
    boxes = np.vstack([(scenes.clustered_boxes(rng, count, 9000, 4) - 4500) * scale for count, scale in sizes])
    scores = inputs.scores(rng, len(boxes), "distinct") + np.float32(np.arange(len(boxes)) < 200)
    assert_array_equal(detops.nms(boxes, scores, threshold), reference.nms(boxes, scores, threshold))


@pytest.mark.parametrize("kind", inputs.SCORE_KINDS)
def test_order_is_by_score_then_index(cpu, kind):
    for count in (*range(1, 36), 63, 64, 65, 127, 128, 129, 192, 193, 199, 200, 255, 256, 257, 70_000):
        scores = inputs.scores(np.random.default_rng(count), count, kind)
        expected = np.argsort(-scores, kind="stable")[: count - np.isnan(scores).sum()]
        assert_array_equal(detops.nms(np.zeros((count, 4), np.float32), scores), expected)


@given(table=arrays(np.float32, st.tuples(st.integers(1, 40), st.just(5))), threshold=st.floats(0, 1, width=32))
def test_any_floats(cpu, table, threshold):
    boxes, scores = table[:, :4], table[:, 4]
    assert_array_equal(detops.nms(boxes, scores, threshold), reference.nms(boxes, scores, threshold))


def test_padded_rows_are_zero(backend):
    indices, count = detops.nms(TWO, [0.1, 0.9], max_detections=5, padded=True)
    assert (indices.tolist(), count, count.dtype) == ([1, 0, 0, 0, 0], 1, np.int32)
    assert detops.Nms(max_detections=5, padded=True).output_shapes((2, 4), (2,)) == (indices.shape, count.shape)
    assert detops.Nms(max_detections=5).output_shapes((2, 4), (2,)) == ((2,),)


@pytest.mark.parametrize("call", [([], []), (np.zeros((0, 4)), np.zeros(0), 0.5, []), (TWO, [1, 2], 0.5, None, 3)])
def test_nothing_kept(call):
    assert_array_equal(detops.nms(*call), np.zeros(0, np.int64), strict=True)


class OnlyDlpack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.mark.parametrize(
    "disguise",
    [
        np.ndarray.tolist,
        np.asfortranarray,
        OnlyDlpack,
        lambda array: array.astype(np.float64),
        lambda array: array.astype(">f4"),
        lambda array: np.repeat(array, 2, axis=0)[::2],
        lambda array: array[::-1].copy()[::-1],
        lambda array: np.frombuffer(array.tobytes(), np.float32).reshape(array.shape),
        lambda array: np.frombuffer(b"." + array.tobytes(), np.float32, offset=1).reshape(array.shape),
    ],
)
def test_any_array(disguise):
    rng = np.random.default_rng(1)
    boxes, scores = inputs.boxes(rng, 99, "clustered"), inputs.scores(rng, 99, "distinct")
    assert_array_equal(detops.nms(disguise(boxes), disguise(scores)), reference.nms(boxes, scores))


def test_torch_in_gives_torch_out():
    torch = pytest.importorskip("torch")
    boxes, scores = torch.tensor(TWO, requires_grad=True), torch.tensor([0.1, 0.9], dtype=torch.bfloat16)
    assert torch.equal(detops.nms(boxes, scores), torch.tensor([1]))


def test_threads_share_an_operator_that_was_pickled():
    operator, rng = pickle.loads(pickle.dumps(detops.Nms(0.4))), np.random.default_rng(2)
    calls = [(inputs.boxes(rng, count), inputs.scores(rng, count)) for count in rng.integers(1, 900, 12)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda call: operator(*call), calls * 20))
    for result, expected in zip(results, [reference.nms(*call, 0.4) for call in calls] * 20, strict=True):
        assert_array_equal(result, expected)
    with pytest.raises(FrozenInstanceError):
        operator.iou_threshold = 0.1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"boxes": TWO[:, :3]}, r"boxes must have the shape \(N, 4\), not \(2, 3\)"),
        ({"boxes": [[0, 0, 1, 1], [0, 0]]}, "boxes is neither an array"),
        ({"boxes": TWO.astype(complex)}, "boxes must hold real numbers"),
        ({"boxes": None}, "boxes must be an array"),
        ({"scores": [[0.9], [0.8]]}, r"scores must have the shape \(2,\)"),
        ({"scores": ["a", "b"]}, "scores must hold real numbers"),
        ({"scores": np.ma.array([1, 2], mask=[0, 1])}, "scores is a masked array"),
        ({"classes": [0.5, 1]}, "classes must hold whole numbers"),
        ({"classes": [0]}, "classes must have the shape"),
        ({"iou_threshold": 45}, "iou_threshold must be from 0 to 1"),
        ({"iou_threshold": "0.5"}, "iou_threshold must be a number"),
        ({"score_threshold": np.nan}, "score_threshold must be a number, not NaN"),
        ({"max_detections": -1}, "max_detections must be at least 0"),
        ({"max_detections": 1.5}, "max_detections must be an integer"),
        ({"max_detections": 2**40, "padded": True}, "max_detections .* the limit is"),
        ({"box_format": "xyhw"}, "box_format cannot be 'xyhw'; did you mean"),
        (
            {"boxes": np.broadcast_to(0.0, (2**30, 4)), "scores": np.broadcast_to(0.0, 2**30)},
            "number of boxes is 1,073,741,824, and the limit is",
        ),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises((ValueError, TypeError), match=message):
        detops.nms(**{"boxes": TWO, "scores": [0.9, 0.8], **change})
