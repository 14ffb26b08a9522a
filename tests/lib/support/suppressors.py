"""Every operator that suppresses, in each dtype, as `(boxes, scores, labels) -> kept indices` at an IoU of 0.5."""

from functools import partial

import numpy as np
from cases.case import public
from references.storage import load, quantize

from tvm_detops.ops import caffe, nnapi, onnx, paddle, tflite, torchvision

F = np.float32
NO_SCORE = -8.0  # under every threshold here


def _threshold(scores):
    return -4.0 if scores.min() < 0 else 0.01


def _table(scores, labels):
    """[boxes, a background and two classes]."""
    return F(np.where(np.arange(3) == labels[:, None] + 1, scores[:, None], NO_SCORE))


def _nearest(found, boxes):
    found = load(found.data if hasattr(found, "zero_point") else found) * getattr(found, "scale", 1)
    return np.abs(found.reshape(-1, 1, 4) - boxes).sum(2).argmin(1)


def _values(array, dtype, scale=1 / 16):
    if np.issubdtype(dtype, np.floating):
        return array.astype(dtype)
    return public(quantize(array, dtype, scale, int(np.iinfo(dtype).min) + 128))


def _coordinates(array, dtype, quantized=np.uint16):
    return np.array(array, dtype) if np.issubdtype(dtype, np.floating) else public(quantize(array, quantized, 0.125, 0))


def _centres_and_sizes(boxes):
    return np.hstack([(F(boxes[:, :2]) + boxes[:, 2:]) / 2, F(boxes[:, 2:]) - boxes[:, :2]])


def _nnapi_limit(boxes, scores, labels, dtype):
    tensors = _values(_table(scores, labels), dtype), _coordinates(np.tile(boxes, 3), dtype), np.int32(labels * 0)
    thresholds = {
        "score_threshold": _threshold(scores),
        "nms_score_threshold": _threshold(scores),
        "iou_threshold": 0.5,
    }
    return _nearest(
        nnapi.box_with_nms_limit(*tensors, **thresholds, max_detections=-1, kernel="hard", sigma=1)[1], boxes
    )


def _nnapi_proposals(boxes, scores, labels, dtype):
    heads = _values(scores.reshape(1, 1, 1, -1), dtype), _values(np.zeros((1, 1, 1, boxes.size)), dtype)
    geometry = _coordinates(boxes, dtype, np.int16), _coordinates([[1000, 1000]], dtype)
    limits = {"pre_nms_top_n": -1, "post_nms_top_n": -1, "iou_threshold": 0.5, "min_size": 0}
    return _nearest(
        nnapi.generate_proposals(*heads, *geometry, stride_h=1, stride_w=1, layout="nhwc", **limits)[1], boxes
    )


def _nnapi_postprocess(boxes, scores, labels, dtype, regular):
    tensors = _table(scores, labels)[None], np.zeros((1, *boxes.shape)), _centres_and_sizes(boxes)
    _, [found], _, [count] = nnapi.detection_postprocessing(
        *(tensor.astype(dtype) for tensor in tensors),
        **dict.fromkeys(("scale_y", "scale_x", "scale_h", "scale_w", "max_classes_per_detection"), 1),
        **dict.fromkeys(("max_detections", "max_detections_per_class"), 9),
        use_regular_nms=regular,
        score_threshold=0.0,
        iou_threshold=0.5,
        background_in_label=False,
    )
    return _nearest(found[:count], boxes)


def _tflite(boxes, scores, labels, dtype, regular):
    anchors = _centres_and_sizes(boxes)
    [found], _, _, [count] = tflite.detection_postprocess(
        _values(np.zeros((1, *boxes.shape)), dtype),
        _values(_table(scores, labels)[None], dtype),
        _values(anchors, dtype, float(2 ** np.ceil(np.log2(np.abs(anchors).max() / 127)))),
        **dict.fromkeys(("y_scale", "x_scale", "h_scale", "w_scale", "max_classes_per_detection"), 1),
        use_regular_nms=regular,
        num_classes=2,
        max_detections=9,
        nms_score_threshold=_threshold(scores),
        nms_iou_threshold=0.5,
    )
    return _nearest(found[: int(count)], boxes)


def _paddle_shared(boxes, scores, labels):
    table = _table(scores, labels).T[None]
    return paddle.multiclass_nms(boxes[None], table, score_threshold=_threshold(scores), nms_threshold=0.5)[1][:, 0]


def _paddle_per_class(boxes, scores, labels):
    tensors = np.stack([boxes] * 3, 1), _table(scores, labels), np.int32([len(boxes)])
    return paddle.multiclass_nms(*tensors, score_threshold=_threshold(scores), nms_threshold=0.5)[1][:, 0] // 3


def _paddle_matrix(boxes, scores, labels):
    """Here a box goes when it has decayed to under 0.3."""
    thresholds = _threshold(scores), -4.0 if scores.min() < 0 else 0.3
    return paddle.matrix_nms(boxes[None], _table(scores, labels).T[None], *thresholds, -1, -1, return_index=True)[2][
        :, 0
    ]


def _paddle_proposals(boxes, scores, labels):
    heads, anchors = (scores.reshape(1, -1, 1, 1), np.zeros((1, boxes.size, 1, 1))), boxes[None, None]
    return _nearest(paddle.generate_proposals(*heads, F([[1000, 1000]]), anchors, np.ones_like(anchors))[0], boxes)


def _caffe(boxes, scores, labels):
    tensors = np.zeros((1, boxes.size)), _table(scores, labels).reshape(1, -1), np.stack([boxes.ravel()] * 2)[None]
    rows = caffe.detection_output(*tensors, num_classes=3, nms_threshold=0.5, confidence_threshold=_threshold(scores))
    return _nearest(rows[:, 3:], boxes)


def _onnx(boxes, scores, labels, center_point_box):
    tensors = (_centres_and_sizes(boxes) if center_point_box else boxes)[None], _table(scores, labels).T[None]
    return onnx.non_max_suppression(*tensors, 9, 0.5, _threshold(scores), center_point_box=center_point_box)[:, 2]


_FLOATS, _BYTES, _MODES = ("float32", "float16"), ("uint8", "int8"), {"fast": False, "regular": True}
SUPPRESSORS = {
    **{f"nnapi-limit-{dtype}": partial(_nnapi_limit, dtype=dtype) for dtype in _FLOATS + _BYTES},
    **{f"nnapi-proposals-{dtype}": partial(_nnapi_proposals, dtype=dtype) for dtype in _FLOATS + _BYTES},
    **{
        f"{name}-{mode}-{dtype}": partial(function, dtype=dtype, regular=regular)
        for name, function, dtypes in (
            ("nnapi-ssd", _nnapi_postprocess, _FLOATS),
            ("tflite", _tflite, ("float32", *_BYTES)),
        )
        for mode, regular in _MODES.items()
        for dtype in dtypes
    },
    "paddle-shared": _paddle_shared,
    "paddle-per-class": _paddle_per_class,
    "paddle-matrix": _paddle_matrix,
    "paddle-proposals": _paddle_proposals,
    "paddle-nms": lambda boxes, scores, labels: paddle.nms(boxes, 0.5, scores),
    "paddle-categories": lambda boxes, scores, labels: paddle.nms(boxes, 0.5, scores, labels, [0, 1]),
    "caffe": _caffe,
    "onnx-corners": partial(_onnx, center_point_box=0),
    "onnx-centres": partial(_onnx, center_point_box=1),
    "torchvision-nms": lambda boxes, scores, labels: torchvision.nms(boxes, scores, 0.5),
    "torchvision-batched": lambda boxes, scores, labels: torchvision.batched_nms(boxes, scores, labels, 0.5),
}


def kept(name, boxes, scores=(0.9, 0.8), labels=None):
    boxes = boxes if isinstance(boxes, np.ndarray) else F(boxes)
    return SUPPRESSORS[name](boxes, F(scores), np.array(labels or [0] * len(boxes))).tolist()
