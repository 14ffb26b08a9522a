"""The frameworks' published vectors and a real SSD's heads, through the operators and through the references."""

import pytest
from support.vectors import read_ssd_sample, read_vector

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


def _vectors(test_data, stem):
    files = sorted((test_data / "conformance").glob(f"{stem}_*.json"))
    assert files
    return map(read_vector, files)


@each_operator
def test_operator_passes_its_vectors(every_cpu, test_data, stem):
    for case, outputs, names in _vectors(test_data, stem):
        actual = case.actual()
        case.compare(actual, outputs)
        assert len(names) == 1 or actual._fields == names


@each_operator
def test_reference_passes_its_vectors(test_data, stem):
    for case, outputs, _ in _vectors(test_data, stem):
        case.compare(case.expected(), outputs)


@each_ssd_case
def test_operator_finds_what_a_real_ssd_does(every_cpu, test_data, name):
    case, outputs = read_ssd_sample(test_data / "samples" / "ssd_mobilenet_v1_uint8", name)
    case.compare(case.actual(), outputs)


@each_ssd_case
def test_reference_finds_what_a_real_ssd_does(test_data, name):
    case, outputs = read_ssd_sample(test_data / "samples" / "ssd_mobilenet_v1_uint8", name)
    case.compare(case.expected(), outputs)
