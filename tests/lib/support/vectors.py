"""Reads the conformance vectors and the SSD sample."""

import json

import numpy as np
import pytest
from cases.case import Case
from numpy.testing import assert_allclose, assert_array_equal
from references.storage import Quantized

each_operator = pytest.mark.parametrize(
    "stem",
    [
        "nnapi/axis_aligned_bbox_transform",
        "nnapi/box_with_nms_limit",
        "nnapi/generate_proposals",
        "nnapi/detection_postprocessing",
        "mnn/prior_box",
        "caffe/detection_output",
    ],
)
each_ssd_case = pytest.mark.parametrize("name", ["as_shipped", "fast_100", "regular"])


def _tensor(entry):
    data = np.array(entry["data"], entry["dtype"]).reshape(entry["shape"])
    return Quantized(data, entry["scale"], entry["zero_point"]) if "scale" in entry else data


def read_vector(file):
    """The call, its outputs, and their names."""
    vector = json.loads(file.read_text())
    attributes, tensors = vector["attrs"], [_tensor(entry) for entry in vector["inputs"].values()]
    tensors = tensors or [tuple(attributes.pop(name)) for name in ("feature_shape", "image_shape")]

    def compare(actual, expected):
        if isinstance(expected, Quantized):
            assert (np.float32(actual.scale), actual.zero_point) == (np.float32(expected.scale), expected.zero_point)
            actual, expected = actual.data, expected.data
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), file.name
        rtol, atol = (0, 0) if expected.dtype == np.int32 else (vector["rtol"], vector["atol"])
        assert_allclose(np.float64(actual), np.float64(expected), rtol, atol, err_msg=file.name)

    outputs = tuple(_tensor(entry) for entry in vector["outputs"].values())
    case = Case(f"{file.parent.name}.{vector['op']}", tuple(tensors), attributes, (compare,) * len(outputs))
    return case, outputs, tuple(vector["outputs"])


def read_vectors(test_data, stem):
    files = sorted((test_data / "conformance").glob(f"{stem}_*.json"))
    assert files
    return map(read_vector, files)


def assert_passes_vectors(test_data, stem):
    for case, outputs, names in read_vectors(test_data, stem):
        actual = case.actual()
        case.compare(actual, outputs)
        assert len(names) == 1 or actual._fields == names


def read_ssd_sample(folder, name):
    """The call and its outputs, with zeros in the unused rows."""
    meta, arrays = json.loads((folder / "meta.json").read_text()), np.load(folder / "inputs.npz")
    tensors = tuple(
        Quantized(arrays[key], entry["scale"], entry["zero_point"]) for key, entry in meta["inputs"].items()
    )
    found = json.loads((folder / "expected.json").read_text())["cases"][name]["detections"]
    table = np.zeros((1, meta["cases"][name]["max_detections"], 6), np.float32)
    table[0, : len(found)] = [[*row["tflite_box_yxyx"], row["class_id"], row["score"]] for row in found]
    comparisons = (lambda *pair: assert_allclose(*pair, atol=1e-6, strict=True), *[assert_array_equal] * 3)
    outputs = table[..., :4], table[..., 4], table[..., 5], np.float32([len(found)])
    return Case("tflite.detection_postprocess", tensors, meta["cases"][name], comparisons), outputs
