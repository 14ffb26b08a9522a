"""Binding a call checks the rules and domains that its plan states, as the C library does."""

import numpy as np
import pytest

from tvm_detops.ops import caffe, nnapi, onnx, paddle, tflite
from tvm_detops.ops._binding import bind
from tvm_detops.spec.call import Input

SCALES = {"y_scale": 10, "x_scale": 10, "h_scale": 5, "w_scale": 5}
TFLITE = tflite.DetectionPostprocess(
    num_classes=1, max_detections=9, nms_score_threshold=0.1, nms_iou_threshold=0.5, **SCALES
)
BIG = 2**27


@pytest.mark.parametrize(
    ("operator", "shapes", "subject"),
    [
        (caffe.DetectionOutput(num_classes=2), [(1, 4 * BIG), (1, 2 * BIG), (1, 2, 4 * BIG)], "conf values for one"),
        (TFLITE, [(1, BIG, 4), (1, BIG, 2), (BIG, 4)], "box_encodings for one image is 134,217,728"),
        (onnx.RoiAlign(), [(1, 1, 2**14, 2**14), (1, 4)], "width of X is"),
        (paddle.DistributeFpnProposals(2, 5, 4, 224), [(BIG, 4)], "number of fpn_rois is"),
        (paddle.MulticlassNms(), [(0, BIG, 4), (0, 2, BIG)], "number of scores for one image is"),
    ],
)
def test_a_limit_names_the_callers_argument(operator, shapes, subject):
    with pytest.raises(ValueError, match=f"{subject}.*and the limit is"):
        operator.output_shapes(*shapes)


def test_a_setting_outside_its_domain_is_refused_by_the_callers_name():
    tensors = (np.ones(shape, np.float16) for shape in ((1, 1, 1, 1), (1, 1, 1, 4), (1, 4), (1, 2)))
    with pytest.raises(ValueError, match=r"stride_h in float16 must be finite, but .* is inf"):
        nnapi.generate_proposals(*tensors, stride_h=1e5, stride_w=8, iou_threshold=0.5)


def test_sizes_that_do_not_agree_never_reach_a_kernel():
    tensors = {"priors": Input(0, (3, 4)), "variances": Input(1, (2, 4)), "targets": Input(2, (5, 4))}
    with pytest.raises(ValueError, match=r"box_encode needs n_variances == 1 or .*n_priors is 3 and n_variances is 2"):
        bind("box_encode", {"columns": 3}, pixel_offset=0, **tensors)
