"""PaddlePaddle, in eager mode on the CPU."""

import warnings

import numpy as np
import pytest

with warnings.catch_warnings(action="ignore"):
    paddle = pytest.importorskip("paddle")
paddle.set_device("cpu")


def _inward(value):
    if isinstance(value, list):
        return [_inward(item) for item in value]
    return paddle.to_tensor(value) if isinstance(value, np.ndarray) else value


def _outward(value):
    return type(value)(map(_outward, value)) if isinstance(value, list | tuple) else value.numpy()


def _public(name):
    def run(*tensors, **attributes):
        keywords = {key: _inward(value) for key, value in attributes.items()}
        return _outward(getattr(paddle.vision.ops, name)(*map(_inward, tensors), **keywords))

    return run


def _legacy(name):
    def run(*tensors, **attributes):
        if not hasattr(paddle._legacy_C_ops, name):
            pytest.skip(f"Paddle {paddle.__version__} has no {name}")
        pairs = [part for pair in attributes.items() for part in pair]
        return _outward(getattr(paddle._legacy_C_ops, name)(*map(_inward, tensors), *pairs))

    return run


box_coder = _public("box_coder")
distribute_fpn_proposals = _public("distribute_fpn_proposals")
generate_proposals = _public("generate_proposals")
matrix_nms = _public("matrix_nms")
nms = _public("nms")
prior_box = _public("prior_box")
roi_align = _public("roi_align")
yolo_box = _public("yolo_box")
anchor_generator = _legacy("anchor_generator")
density_prior_box = _legacy("density_prior_box")


def multiclass_nms(bboxes, scores, rois_num=None, **attributes):
    order = "score_threshold", "nms_top_k", "keep_top_k", "nms_threshold", "normalized", "nms_eta", "background_label"
    return _outward(paddle._C_ops.multiclass_nms3(*_inward([bboxes, scores, rois_num]), *map(attributes.get, order)))


def collect_fpn_proposals(*lists, post_nms_top_n):
    return _outward(paddle._C_ops.collect_fpn_proposals(*map(_inward, lists), post_nms_top_n))
