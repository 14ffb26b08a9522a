"""OpenVINO's versions of Caffe-SSD's layers, which stand in for Caffe."""

import numpy as np
import pytest

openvino = pytest.importorskip("openvino")
opset = pytest.importorskip("openvino.opset8")
CORE = openvino.Core()
OPTIONS = {"INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": "f32", "ENABLE_CPU_PINNING": False}


def _run(node, parameters=(), tensors=()):
    return CORE.compile_model(openvino.Model(node.outputs(), list(parameters)), "CPU", OPTIONS)(list(tensors))[0]


def prior_box(feature, image, *, min_size, max_size, flip=True, step=0.0, offset=0.5, img_size=None, **attributes):
    """OpenVINO has one step for both axes, and does not truncate sizes."""
    sizes = {"min_size": np.trunc(min_size).tolist(), "max_size": np.trunc(max_size).tolist()}
    picture = attributes.pop("img_h", img_size or image[2]), attributes.pop("img_w", img_size or image[3])
    attributes |= sizes | {"flip": flip, "step": step, "offset": offset, "scale_all_sizes": True}
    attributes = {name: value for name, value in attributes.items() if value != []}
    return _run(opset.prior_box(*(opset.constant(np.int64(shape)) for shape in (feature[2:], picture)), attributes))[
        None
    ]


def detection_output(loc, conf, priors, *, num_classes, code_type, keep_top_k, eta, **attributes):
    assert eta == 1
    corners, variances = priors.reshape(2, -1, 4)
    if attributes["variance_encoded_in_target"]:
        variances = np.ones_like(variances)
    if code_type == "corner_size":
        code_type, variances = "corner", variances * np.tile(corners[:, 2:] - corners[:, :2], 2)
        attributes["variance_encoded_in_target"] = False
    priors = np.reshape([corners, variances], (1, 2, -1))[:, : 1 if attributes["variance_encoded_in_target"] else 2]
    attributes |= {"code_type": f"caffe.PriorBoxParameter.{code_type.upper()}", "keep_top_k": [keep_top_k]}
    parameters = [opset.parameter(list(tensor.shape), np.float32) for tensor in (loc, conf, priors)]
    [[rows]] = _run(
        opset.detection_output(*parameters, attributes | {"normalized": True}), parameters, (loc, conf, priors)
    )
    rows = rows[np.logical_and.accumulate(rows[:, 0] != -1)]
    return rows if len(rows) else np.float32([[image, *[-1] * 6] for image in range(len(loc))])
