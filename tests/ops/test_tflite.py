import numpy as np
import pytest
from numpy.testing import assert_array_equal
from references.storage import quantize
from support.calls import Call, each_change, shapes

from tvm_detops.ops import tflite

F = np.float32
postprocess = Call(
    tflite.detection_postprocess,
    {
        "box_encodings": np.zeros((1, 2, 4), F),
        "class_predictions": F([[[0.875, 0], [0, 0.75]]]),
        "anchors": F([[5, 6, 2, 4]] * 2),
    },
    **dict.fromkeys(("y_scale", "x_scale", "h_scale", "w_scale"), 10.0),
    max_detections=3,
    max_classes_per_detection=1,
    num_classes=2,
    nms_score_threshold=0.1,
    nms_iou_threshold=0.5,
)
each_dtype = pytest.mark.parametrize("dtype", [np.float32, np.uint8, np.int8])


def stored(dtype, **tensors):
    tensors = postprocess.tensors | tensors
    return tensors if dtype is F else {name: quantize(tensor, dtype, 0.125, 7) for name, tensor in tensors.items()}


@each_dtype
@pytest.mark.parametrize(("options", "count"), [({}, 1), ({"use_regular_nms": True}, 2)])
def test_only_the_fast_mode_suppresses_across_classes(cpu, dtype, options, count):
    assert_array_equal(postprocess(**stored(dtype), **options)[3], F([count]), strict=True)


@each_dtype
@pytest.mark.parametrize("regular", [False, True])
def test_a_score_on_the_threshold_is_kept(cpu, dtype, regular):
    assert postprocess(**stored(dtype), use_regular_nms=regular, nms_score_threshold=0.875)[2].tolist() == [
        [0.875, 0, 0]
    ]


@each_dtype
def test_an_anchors_classes_are_adjacent_and_unused_rows_are_zero(cpu, dtype):
    one = {"box_encodings": np.zeros((1, 1, 4), F), "anchors": F([[5, 6, 2, 4]])}
    tensors = stored(dtype, **one, class_predictions=F([[[0.875, 0.75, 0.125]]]))
    boxes, classes, scores, count = postprocess(**tensors, num_classes=3, max_classes_per_detection=2)
    assert boxes.tolist() == [[[4, 4, 6, 8]] * 2 + [[0] * 4] * 4]
    assert (classes.tolist(), scores.tolist()) == ([[0, 1, 0, 0, 0, 0]], [[0.875, 0.75, 0, 0, 0, 0]])
    assert count.tolist() == [1]


def test_more_classes_per_detection_than_classes_leave_gaps(cpu):
    scores = postprocess(max_classes_per_detection=3, nms_iou_threshold=1.0, max_detections=2)[2]
    assert scores.tolist() == [[0.875, 0, 0, 0.75, 0, 0]]


def test_a_background_column_is_skipped_and_not_counted(cpu):
    _, classes, scores, _ = postprocess(num_classes=1, _output_quantized=True)
    assert (classes.tolist(), scores.tolist()) == ([[0, 0, 0]], [[0.75, 0, 0]])


@pytest.mark.parametrize("quantized", [["class_predictions"], ["box_encodings", "anchors"]])
def test_scores_need_not_have_the_type_of_the_boxes(cpu, quantized):
    found = postprocess(**{name: stored(np.uint8)[name] for name in quantized})
    for output, expected in zip(found, postprocess(), strict=True):
        assert_array_equal(output, expected, strict=True)


@pytest.mark.parametrize("regular", [False, True])
def test_no_anchors(cpu, regular):
    none = {"box_encodings": np.zeros((1, 0, 4), F), "class_predictions": np.zeros((1, 0, 2), F)}
    found = postprocess(**none, anchors=np.zeros((0, 4), F), use_regular_nms=regular, max_classes_per_detection=2)
    assert shapes(found) == ((1, 6, 4), (1, 6), (1, 6), (1,))
    assert not any(output.any() for output in found)


@each_dtype
def test_a_negative_size_fails_even_under_the_score_threshold(cpu, dtype):
    tensors = stored(dtype, anchors=F([[5, 6, 2, 4], [5, 6, 2, -0.5]]))
    postprocess.assert_rejects(tensors | {"nms_score_threshold": 0.8}, "anchors")


@each_change(
    {"box_encodings": np.zeros((2, 2, 4), F), "class_predictions": np.zeros((2, 2, 2), F)},
    {"box_encodings": np.zeros((1, 2, 3), F)},
    {"box_encodings": np.zeros((2, 4), F)},
    {"class_predictions": np.zeros((1, 3, 2), F)},
    {"class_predictions": np.zeros((1, 2, 4), F)},
    {"class_predictions": np.zeros((1, 2, 1), F)},
    {"class_predictions": quantize(np.zeros((1, 2, 2)), np.uint16, 0.125, 0)},
    {"anchors": np.ones((3, 4), F)},
    {"nms_iou_threshold": 0.0},
    {"nms_iou_threshold": 1.5},
    {"num_classes": 0},
    {"max_detections": -1},
    {"max_detections": 2**40},
    {"max_classes_per_detection": 0},
    {"detections_per_class": 0, "use_regular_nms": True},
    {"y_scale": "10"},
)
def test_bad_input_is_named(cpu, change):
    postprocess.assert_rejects(change)


def test_the_converters_own_options_are_taken():
    options = {
        "_output_quantized": True,
        "_support_output_type_float_in_quantized_op": True,
        "_output_types": [1, 1, 1, 1],
        "_output_shapes": [],
    }
    operator = tflite.DetectionPostprocess(**postprocess.attributes, **options)
    assert operator in {tflite.DetectionPostprocess(**postprocess.attributes)}
    for found in postprocess(**options), operator(*postprocess.tensors.values()):
        assert found.scores.tolist() == [[0.875, 0, 0]]
