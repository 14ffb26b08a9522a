"""The frameworks' published vectors and a real SSD's heads, through the operators and through the references."""

from support.vectors import assert_passes_vectors, each_operator, each_ssd_case, read_ssd_sample, read_vectors


@each_operator
def test_operator_passes_its_vectors(every_cpu, test_data, stem):
    assert_passes_vectors(test_data, stem)


@each_operator
def test_reference_passes_its_vectors(test_data, stem):
    for case, outputs, _ in read_vectors(test_data, stem):
        case.compare(case.expected(), outputs)


@each_ssd_case
def test_operator_finds_what_a_real_ssd_does(every_cpu, test_data, name):
    case, outputs = read_ssd_sample(test_data / "samples" / "ssd_mobilenet_v1_uint8", name)
    case.compare(case.actual(), outputs)


@each_ssd_case
def test_reference_finds_what_a_real_ssd_does(test_data, name):
    case, outputs = read_ssd_sample(test_data / "samples" / "ssd_mobilenet_v1_uint8", name)
    case.compare(case.expected(), outputs)
