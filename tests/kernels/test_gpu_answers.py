"""The CPU's random cases, conformance vectors and samples, through the public calls on GPU tensors."""

import numpy as np
import pytest
from cases import BORROWERS, CHECKS
from cases.case import public
from cases.pipelines.samples import Sample, each_case
from support.gpus import COVERING
from support.vectors import assert_passes_vectors, each_operator, each_ssd_case, read_ssd_sample


@pytest.mark.parametrize("kernel", [variant.kernel for variant in COVERING])
def test_kernel_equals_its_reference(on_gpu, kernel, seeds):
    for seed in seeds:
        CHECKS[kernel](np.random.default_rng(seed), {})


@pytest.mark.parametrize("name", BORROWERS)
def test_operator_equals_its_reference(on_gpu, name, seeds):
    for seed in seeds:
        BORROWERS[name](np.random.default_rng(seed)).check()


@each_operator
def test_operator_passes_its_vectors(on_gpu, test_data, stem):
    assert_passes_vectors(test_data, stem)


@each_ssd_case
def test_operator_finds_what_a_real_ssd_does(on_gpu, test_data, name):
    case, outputs = read_ssd_sample(test_data / "samples" / "ssd_mobilenet_v1_uint8", name)
    case.compare(case.actual(), outputs)


@each_case
def test_a_real_detector(on_gpu, test_data, name, case):
    sample = Sample(test_data, name)
    sample.assert_pipeline_finds(case, [public(tensor) for tensor in sample.tensors])
