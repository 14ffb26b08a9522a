"""The compiled executor: which call it takes, its memory, its threads, and forks and signals."""

import ctypes
import os
import signal
import subprocess
import sys
import sysconfig
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from references import nms as reference
from support.backends import CPU_TARGETS, ROOT, bundle
from support.gpus import as_bytes
from support.probe import call_of, probe

import tvm_detops as detops
from tvm_detops.ops import onnx, paddle, tflite, torchvision
from tvm_detops.runtime.executor import program, recipe
from tvm_detops.workloads import operators, pipelines
from tvm_detops.workloads.pipelines import Heads


def _with_int32(request):
    return request._replace(tensors=[*request.tensors[:2], np.int32(request.tensors[2])])


SMALL = {
    "nms": lambda rng: operators.nms(rng, 300),
    "multiclass_nms": lambda rng: operators.multiclass_nms(rng, 300, 20, 0.01),
    "box_iou": lambda rng: operators.box_iou(rng, 30, 20),
    "roi_align": lambda rng: _with_int32(operators.roi_align(rng, (4, 9, 9), 5, 2, 2)),
    "two kernels": lambda rng: operators.nnapi_transform(rng, 30, 3, "uint8"),
    "quantised": lambda rng: operators.tflite_postprocess(rng, operators.MOBILENET, 5, 0.1, False, "uint8"),
    "pipeline": lambda rng: pipelines.decoded(rng, Heads(300, 20)).but(geometry=detops.Geometry((9, 7), (2, 2))),
}
each_small = pytest.mark.parametrize("make", SMALL.values(), ids=SMALL)


@pytest.fixture(autouse=True)
def default_threads():
    yield
    detops.set_threads(None)


def python_calls(call):
    """The names of the package's functions that run during it."""
    names = []
    sys.setprofile(lambda frame, event, _: event == "call" and names.append(frame.f_code.co_name))
    try:
        call()
    finally:
        sys.setprofile(None)
    return names


@each_small
def test_a_repeated_call_converts_and_binds_nothing(make):
    first, second = (make(np.random.default_rng(seed)) for seed in (1, 2))
    first.bind()()
    names = python_calls(first._replace(tensors=second.tensors).bind())
    assert {"__call__", "nms"} & {*names}
    assert not {"_run_converted", "_bind"} & {*names}


def test_any_number_of_boxes_takes_one_call_for_each_variant():
    operator, rng = detops.Nms(0.4, max_detections=150), np.random.default_rng(0)
    for count in (5, 400, *rng.integers(1, 600, 30), 1, 192, 193):
        corners, scores = operators.nms(rng, count, per_object=2).tensors
        assert_array_equal(operator(corners, scores), reference.nms(corners, scores, 0.4)[:150])
    assert len(operator._calls._programs) == 2
    with pytest.raises(ValueError, match="scores must have the shape"):
        operator(corners, scores[:-1])


def test_so_do_other_numbers_of_pairs_and_of_rois():
    rng, pairs, pool = np.random.default_rng(0), torchvision.BoxIou(), onnx.RoiAlign(output_height=2)
    corners = operators.nms(rng, 1100).tensors[0]
    features = rng.random((2, 3, 40, 40), np.float32)
    for rows, columns in (*rng.integers(1, 64, (30, 2)), (1024, 1), (1025, 1), (1, 1025), (0, 3)):
        first, second, images = corners[:rows], corners[-columns:], np.arange(rows, dtype=np.int32) % 2
        assert_array_equal(pairs(first, second), replace(pairs)(first, second), strict=True)
        assert_array_equal(pool(features, first / 40, images), replace(pool)(features, first / 40, images), strict=True)
    assert (len(pairs._calls._programs), len(pool._calls._programs) <= 8) == (4, True)
    pool(features, corners[:32], np.zeros(32, np.int32))
    with pytest.raises(ValueError, match="batch_indices must be at least 0"):
        pool(features, corners[:40], np.int32([0] * 39 + [2]))


def test_and_other_numbers_of_rois_to_distribute():
    operator, corners = (
        paddle.DistributeFpnProposals(2, 5, 4, 56),
        operators.nms(np.random.default_rng(0), 90).tensors[0],
    )
    for count in (30, 1, 90, 0, 31):
        tensors = corners[:count], [count // 3, count - count // 3]
        np.testing.assert_equal(operator(*tensors), replace(operator)(*tensors))
    assert len(operator._calls._programs) == 2


def test_only_an_optional_inputs_shape_may_be_none():
    with pytest.raises(TypeError, match="the shape of bboxes must be a list, not None"):
        paddle.MulticlassNms().output_shapes(None, (1, 2, 3))
    with pytest.raises(TypeError, match="bboxes"):  # a large call's shapes are checked first
        paddle.MulticlassNms()(None, np.broadcast_to(np.float32(0), (1, 8, 2**20)))
    assert paddle.YoloBox([3, 4], 1, 0.1, 8).output_shapes((2, 6, 3, 3)) == ((2, 9, 4), (2, 9, 1))


@given(
    st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9), st.sampled_from(["f4", ">f4", "f8", "i2"]), st.booleans()))
)
def test_no_call_is_taken_for_another(calls):
    operator, corners = paddle.BoxCoder(), np.arange(36).reshape(9, 4) ** 2
    for priors, targets, dtype, is_strided in calls:
        tensors = corners[:priors].astype(dtype), np.float32([1, 2, 3, 4]), corners[:targets].astype(dtype)
        tensors = [np.repeat(one, 2, 0)[::2] for one in tensors] if is_strided else tensors
        found, expected = operator(*tensors), replace(operator)(*tensors)
        assert (found.dtype, found.shape, found.tobytes()) == (expected.dtype, expected.shape, expected.tobytes())


def test_a_known_call_still_checks_values_and_scales():
    rng = np.random.default_rng(0)
    features, rois, images = operators.roi_align(rng, (4, 9, 9), 5, 2, 2).tensors
    onnx.roi_align(features, rois, images := images.astype(np.int32))
    for wrong in (-1, 1):
        with pytest.raises(ValueError, match="batch_indices must be at least 0"):
            onnx.roi_align(features, rois, images + wrong)
    for storage in ("float32", "int8"):
        call = operators.tflite_postprocess(rng, operators.MOBILENET, 5, 0.1, False, storage)
        deltas, scores, anchors = call.tensors
        if storage == "int8":
            anchors = detops.Quantized(np.maximum(anchors.data, -100), anchors.scale, -100)
        operator = tflite.DetectionPostprocess(**call.attributes)
        usual = operator(deltas, scores, anchors)
        if storage == "int8":
            halved = operator(deltas, replace(scores, scale=scores.scale / 2), anchors)
            assert halved.scores[0, 0] == usual.scores[0, 0] / 2 > 0
        (anchors.data if storage == "int8" else anchors)[7, 3] = -101
        with pytest.raises(ValueError, match="row 7"):
            operator(deltas, scores, anchors)


def test_a_warm_up_spares_no_later_outputs_their_check():
    pipeline, zeros = detops.DecodedPipeline(num_classes=2), np.zeros((1, 6, 300), np.float32)
    pipeline(zeros)
    assert "_run_converted" not in python_calls(lambda: pipeline(zeros))
    with pytest.raises(ValueError, match="contradict"):
        pipeline(np.full_like(zeros, np.nan))


@each_small
def test_results_are_the_callers_own_and_nothing_leaks(make):
    request = make(np.random.default_rng(0))
    call, other = request.bind(), request._replace(tensors=make(np.random.default_rng(1)).tensors).bind()
    first = call()
    expected = as_bytes(first)
    other()
    assert as_bytes(first) == expected
    watched = [None, np.dtype("float32"), np.dtype("int64"), np.dtype("uint8"), *request.tensors]
    tracemalloc.start()
    try:
        for _ in range(2500):  # which fill Python's own lists of spare objects
            call()
        references, memory = [*map(sys.getrefcount, watched)], tracemalloc.get_traced_memory()[0]
        for _ in range(500):
            call()
        assert tracemalloc.get_traced_memory()[0] - memory < 2000
        assert np.allclose([*map(sys.getrefcount, watched)], references, rtol=0, atol=20)
    finally:
        tracemalloc.stop()


@each_small
def test_threads_may_share_an_operator(make):
    requests = [make(np.random.default_rng(seed)) for seed in range(4)]
    calls = [requests[0]._replace(tensors=one.tensors).bind() for one in requests]
    expected = [as_bytes(call()) for call in calls]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda call: as_bytes(call()), calls * 50)) == expected * 50


def test_a_call_while_results_are_made_leaves_them_alone(monkeypatch):
    """As a signal handler's would be, which runs whenever Python does."""
    outer, inner = (pipelines.decoded(np.random.default_rng(n), Heads(300, 20)).batch_of(2).bind() for n in (1, 2))
    expected, usual, pending = as_bytes(outer()), detops.Detections.__init__, [inner]
    assert as_bytes(inner()) != expected

    def interrupted(*given, **named):
        if pending:
            pending.pop()()
        usual(*given, **named)

    monkeypatch.setattr(detops.Detections, "__init__", interrupted)
    assert as_bytes(outer()) == expected
    assert not pending


def test_kernels_run_without_the_gil():
    """As a kernel, this function fails if its thread holds the GIL."""
    assert call_of(ctypes.pythonapi.PyGILState_Check)() == 0


@pytest.mark.parametrize(("threads", "most_threads"), [(1, 4), (3, 8), (8, 2)])
def test_parts_run_side_by_side_and_then_the_finishing_call(threads, most_threads):
    count, seen = min(threads, most_threads), []
    together = threading.Barrier(count, timeout=20)
    detops.set_threads(threads)
    assert probe(lambda part, parts: seen.append((part < parts and together.wait() >= 0, part)), most_threads)() == 7
    assert sorted(seen[:count]) == [(True, part) for part in range(count)]
    assert seen[count:] == ([(False, count)] if count > 1 else [])


def test_a_slow_thread_takes_few_parts():
    detops.set_threads(2)
    caller, own, others = threading.get_ident(), [], []
    has_begun, rest_is_done = threading.Event(), threading.Event()

    def work(part, parts):
        if threading.get_ident() != caller:
            others.append(part)
            has_begun.set()
            return not rest_is_done.wait(20)
        own.append(part)
        if len(own) == parts - 1:
            rest_is_done.set()
        return not has_begun.wait(20)

    assert probe(work, 256, cheap_parts=256)() == 7
    assert (len(others), sorted(own + others)) == (1, list(range(17)))


def test_after_a_worker_has_held_a_call_up_it_runs_alone_for_a_while():
    detops.set_threads(2)
    caller, counts, has_begun = threading.get_ident(), [], threading.Event()

    def work(part, parts):
        if threading.get_ident() != caller:
            has_begun.set()
            time.sleep(0.3 * (len(counts) < 1))
        elif part == parts or parts == 1:
            counts.append(parts)
        return not has_begun.wait(20)

    call = probe(work, 2)
    assert (call(), call(), counts) == (7, 7, [2, 1])
    time.sleep(1)
    assert (call(), counts[2:]) == (7, [2])


def test_a_call_that_takes_longer_than_its_estimate_comes_to_be_shared():
    detops.set_threads(2)
    counts = []
    call = probe(lambda _, parts: counts.append(parts) or time.sleep(0.001), 2, microseconds=50)
    assert ([call() for _ in range(3)], counts) == ([7] * 3, [1, 1, 2, 2, 2])


def test_each_call_follows_the_variable_and_the_affinity(monkeypatch):
    counts, affinity = [], os.sched_getaffinity(0)
    call = probe(lambda _, parts: counts.append(parts), most_threads=99)
    for setting, cpus in (("9", affinity), ("", affinity), ("", {min(affinity)})):
        monkeypatch.setenv("DETOPS_THREADS", setting)
        os.sched_setaffinity(0, cpus)
        try:
            assert (call(), counts[-1]) == (7, detops.get_threads())
        finally:
            os.sched_setaffinity(0, affinity)
    assert (counts[0], counts[-1]) == (9, 1)
    monkeypatch.setenv("DETOPS_THREADS", "many")
    with pytest.raises(ValueError, match="DETOPS_THREADS must"):
        call()


def test_workers_take_no_signals_and_sleep_when_idle():
    detops.set_threads(3)
    together, masks = threading.Barrier(3, timeout=20), {}

    def work(part, parts):
        if part < parts:
            together.wait()
            masks[threading.get_native_id()] = signal.pthread_sigmask(signal.SIG_BLOCK, [])

    probe(work, 3)()
    assert signal.SIGINT not in masks.pop(threading.get_native_id())
    assert all(signal.SIGINT in mask for mask in masks.values())
    for status in (Path(f"/proc/self/task/{worker}/status") for worker in masks):
        assert "tvm_detops" in status.read_text()
        assert any("(sleeping)" in status.read_text() or threading.Event().wait(0.01) for _ in range(2000))


def test_ctrl_c_during_a_shared_call_comes_after_all_its_parts():
    detops.set_threads(2)
    call, ended = operators.box_iou(np.random.default_rng(0), 1500, 1500).bind(), []
    expected = call()
    usual = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        for delay in np.linspace(1e-4, 3e-3, 10):
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, delay)
                for _ in range(1000):
                    call()
            ended.append(np.array_equal(call(), expected))
    finally:
        signal.signal(signal.SIGALRM, usual)
    assert ended == [True] * 10


def test_failures_are_errors():
    detops.set_threads(2)
    with pytest.raises(detops.DetopsError, match=r"probe\.general refused"):
        probe(lambda part, _: part == 1, 2)()
    with pytest.raises(ValueError, match="working memory"):
        probe(lambda *_: None, 2, words=2**31)()


def test_a_forked_child_has_workers_of_its_own(python):
    code = """
import os, threading, tvm_detops
from support.probe import probe
tvm_detops.set_threads(2)
def meet():
    both = threading.Barrier(2, timeout=20)
    return probe(lambda part, parts: part < parts and both.wait() < 0, 2)() + both.broken
def keep_busy(call=probe(lambda *_: None, 2)):
    while True:
        call()
meet()
threading.Thread(target=keep_busy, daemon=True).start()
for _ in range(5):
    if not os.fork():
        os._exit(meet())
    print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
os._exit(0)
"""
    assert python(code, PYTHONPATH=os.pathsep.join(map(str, (ROOT, ROOT / "tests" / "lib")))).split() == ["7"] * 5


def test_a_call_on_numpy_arrays_imports_neither_torch_nor_tvm(python):
    code = """
import sys, tvm_detops
print(tvm_detops.nms([[0, 0, 1, 1]], [1.0]), sorted({"torch", "tvm", "tvm_ffi"} & {*sys.modules}))
"""
    assert python(code, DETOPS_BUNDLE=bundle(CPU_TARGETS[-1], "nms")) == "[0] []"


def test_a_repeated_geometry_is_made_once_and_an_array_is_read_anew():
    size = np.array([1280, 720])
    first = detops.Geometry.letterbox(size, [640, 640])
    assert first is detops.Geometry.letterbox((1280, 720), (640, 640))
    size[0] = 720
    assert detops.Geometry.letterbox(size, [640, 640]).padding == (0, 0) != first.padding
    assert detops.Geometry.stretch((1280, 720), (640, 640)) != first


def test_the_declared_abi_is_that_of_the_real_headers():
    if not Path(include := sysconfig.get_path("include"), "Python.h").exists():
        pytest.skip("Python's headers are not installed")
    members = {"data": "data", "rank": "nd", "sides": "dimensions", "dtype": "descr", "flags": "flags"}
    limits = ("MAX_INPUTS", "MAX_BUFFERS", "MAX_ARGUMENTS", "MAX_TENSORS", "MAX_RANK", "MAX_FREE_AXES")
    facts = [
        *(f"offsetof(ndarray, {ours}) == offsetof(PyArrayObject_fields, {its})" for ours, its in members.items()),
        *(f"{name} == {getattr(program, name)}" for name in limits),
        f"sizeof(PyObject) == {object.__basicsize__} && sizeof(PyModuleDef) == sizeof(PyObject) + 88",
        "offsetof(PyModuleDef, m_methods) == sizeof(PyObject) + 48 && FASTCALL == METH_FASTCALL && EQUAL == Py_EQ",
        "CONTIGUOUS_AND_ALIGNED == (NPY_ARRAY_C_CONTIGUOUS | NPY_ARRAY_ALIGNED)",
    ]
    lines = ["#define Py_LIMITED_API 0x030A0000", "#include <Python.h>", "#include <numpy/ndarraytypes.h>"]
    lines += ['#include "abi.h"', '#include "program.h"', *(f'_Static_assert({fact}, "");' for fact in facts)]
    command = ["cc", "-fsyntax-only", "-xc", *(f"-I{one}" for one in (include, np.get_include(), recipe.FOLDER)), "-"]
    checked = subprocess.run(command, input="\n".join(lines), capture_output=True, text=True)
    assert checked.returncode == 0, checked.stderr
