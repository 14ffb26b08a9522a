"""ARM kernels give this machine's answers. Only armv7 runs in full, since deploying checks aarch64 over RPC."""

import numpy as np
import pytest
import tvm_ffi
from support.backends import COVERING, CPU_TARGETS
from support.guarded import DIRT, call_guarded
from support.replay import libraries, replay
from support.vectors import read_vector

import tvm_detops as detops
from tvm_detops.ops import paddle
from tvm_detops.workloads.arguments import workloads

both_targets = pytest.mark.parametrize("target", ["armv7", "aarch64"])


def assert_same_answers(target, variant, workload):
    library = libraries(CPU_TARGETS[-1], variant.kernel)[variant.name][1]
    result, _ = call_guarded(variant.kernel, tvm_ffi.load_module(str(library))[variant.symbol], workload.arguments)
    expected = [output.copy() for output in workload.outputs]
    for output in workload.outputs:
        output.reshape(-1).view(np.uint8).fill(DIRT)
    assert replay(target, *libraries(target, variant.kernel)[variant.name], workload.arguments) == result
    for actual, wanted in zip(workload.outputs, expected, strict=True):
        if actual.dtype.kind == "f":  # the sign and payload of a NaN are each CPU's own
            actual, wanted = (np.where(np.isnan(one), np.nan, one).view(np.uint32) for one in (actual, wanted))
        np.testing.assert_array_equal(actual, wanted)


@pytest.mark.parametrize("variant", COVERING, ids=lambda variant: variant.name)
def test_armv7_gives_the_same_bits(emulate, variant):
    emulate("armv7")
    ordinary, *_, corrupted = workloads(variant, seed=0)
    for workload in (ordinary, corrupted):
        assert_same_answers("armv7", variant, workload)


def test_armv7_passes_the_conformance_vectors(emulate, test_data):
    emulate("armv7")
    files = sorted(file for name in ("nnapi", "mnn", "caffe") for file in test_data.glob(f"conformance/{name}/*.json"))
    assert files
    for case, outputs, _ in map(read_vector, files):
        case.compare(case.actual(), outputs)


def _apart(count):
    return np.float32(np.arange(count)[:, None] * 2 + [0, 0, 1, 1])


@both_targets
def test_a_score_of_zero_does_not_pass_a_threshold_of_zero(emulate, target):
    emulate(target)
    scores = np.zeros(300, np.float32)
    scores[[7, 299]], scores[100:200] = (0.5, 2.0**-126), -0.0
    assert detops.nms(_apart(300), scores, score_threshold=0).tolist() == [7, 299]
    if target == "armv7":
        found = paddle.multiclass_nms(_apart(300)[None], scores[None, None], score_threshold=0, background_label=-1)
        assert found[0][:, 1].tolist() == [0.5, 2.0**-126]


@both_targets
def test_subnormal_scores_keep_their_order(emulate, target):
    emulate(target)
    scores = np.random.default_rng(0).permutation(20_000).astype(np.int32).view(np.float32)
    assert detops.nms(_apart(20_000), scores, max_detections=50).tolist() == np.argsort(-scores)[:50].tolist()


@both_targets
def test_an_iou_beside_the_threshold_falls_on_the_right_side(emulate, target):
    emulate(target)
    boxes, scores = np.float32([[0, 0, 7, 3], [0, 0, 3, 3]]), np.float32([2, 1])
    iou = np.float32(9) / np.float32(21)
    assert detops.nms(boxes, scores, float(iou)).tolist() == [0, 1]
    assert detops.nms(boxes, scores, float(np.nextafter(iou, np.float32(0)))).tolist() == [0]
