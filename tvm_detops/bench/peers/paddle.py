"""Paddle, in eager mode."""

import warnings
from itertools import chain
from typing import Any

import numpy as np

from tvm_detops.bench.measure import Implementation, as_arrays, only_up_to
from tvm_detops.workloads.request import Request
from tvm_detops.workloads.scenes import Floats


def _paddle() -> Any:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        import paddle

    paddle.set_device("cpu")
    paddle.base.core.set_num_threads(1)
    return paddle


def _converted(value: Any) -> Any:
    if isinstance(value, list):
        return [*map(_converted, value)]
    return _paddle().to_tensor(value) if isinstance(value, np.ndarray) else value


def _prepare(function: Any, *arguments: Any, **attributes: Any) -> Implementation:
    inputs, named = _converted([*arguments]), {name: _converted(value) for name, value in attributes.items()}
    return Implementation(lambda: function(*inputs, **named), as_arrays)


def same_call(call: Request) -> Implementation:
    """Of an operator in `paddle.vision.ops`."""
    function = getattr(_paddle().vision.ops, str(call.operator).removeprefix("paddle."))
    return _prepare(function, *call.tensors, **call.attributes)


def nms(boxes: Floats, scores: Floats, iou: float) -> Implementation:
    only_up_to(10_000, boxes)
    return _prepare(_paddle().vision.ops.nms, boxes, iou_threshold=iou, scores=scores).then(lambda outputs: outputs[0])


def batched_nms(call: Request) -> Implementation:
    boxes, scores, classes = call.tensors
    by_category = {"scores": scores, "category_idxs": classes, "categories": list(range(20))}
    return _prepare(_paddle().vision.ops.nms, boxes, **call.attributes, **by_category)


# The rest have no public wrapper.


def multiclass_nms(call: Request) -> Implementation:
    given, tensors = call.attributes, [*call.tensors, None][:3]
    limits = [given[name] for name in ("score_threshold", "nms_top_k", "keep_top_k", "nms_threshold")]
    normalized, eta = True, 1.0
    return _prepare(_paddle()._C_ops.multiclass_nms3, *tensors, *limits, normalized, eta, given["background_label"])


def collect_fpn_proposals(call: Request) -> Implementation:
    return _prepare(_paddle()._C_ops.collect_fpn_proposals, *call.tensors, call.attributes["post_nms_top_n"])


def anchor_generator(call: Request) -> Implementation:
    return _prepare(_paddle()._legacy_C_ops.anchor_generator, *call.tensors, *chain(*call.attributes.items()))
