"""Calls that threads share."""

import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from cases import CHECKS
from support.backends import CPU_TARGETS, VARIANTS, Cpu
from support.gpus import as_bytes

import tvm_detops as detops
from tvm_detops.runtime import kernel as kernels
from tvm_detops.runtime import threads
from tvm_detops.runtime.quota import usable_cpus
from tvm_detops.runtime.threads import run_parts
from tvm_detops.spec.registry import KERNELS
from tvm_detops.workloads import boxes, pipelines, two_stage, yolo
from tvm_detops.workloads.pipelines import Heads

LARGE = {
    "roi_align": lambda rng: two_stage.roi_align(rng, (72, 30, 30), 200, 7, 2),
    "yolo_box": lambda rng: yolo.yolo_box(rng, 3, 80, (53, 51), 0.0, False),
    "box_iou": lambda rng: boxes.box_iou(rng, 1500, 1500),
    "flat scan": lambda rng: boxes.multiclass_nms(rng, 4001, 1203, 0.01),
    "plane scan": lambda rng: pipelines.decoded(rng, Heads(4200, 1203), score_threshold=0.001, multi_label=True),
    "row scan": lambda rng: pipelines.dfl(rng, Heads(8400, 1203, "nhwc", "float16"), score_threshold=1e-5),
    "classes": lambda rng: boxes.onnx_nms(rng, 2000, 80, 0.01),
    "batch": lambda rng: pipelines.decoded(rng, Heads(2100, 80)).batch_of(40),
    "packed batch": lambda rng: boxes.multiclass_nms(rng, 2100, 80, 0.3).batch_of(40),
}


@pytest.fixture(autouse=True)
def default_threads():
    yield
    detops.set_threads(None)


@pytest.fixture
def shared(monkeypatch):
    """The number of parts of each call that was shared."""
    counts = []
    monkeypatch.setattr(kernels, "run_parts", lambda work, count: counts.append(count) or run_parts(work, count))
    return counts


@pytest.mark.parametrize(
    "variant", [one for one in VARIANTS if KERNELS[one.kernel].plan.can_split], ids=lambda one: one.name
)
def test_parts_are_independent_and_give_the_references_answer(variant, monkeypatch):
    backend = Cpu(CPU_TARGETS[-1])
    monkeypatch.setattr(kernels.Kernel, "run", lambda *call: backend.run(*call))
    for seed in range(3 if variant.fixed else 15):
        backend.parts = (2, 3, 7)[seed % 3]
        CHECKS[variant.kernel](np.random.default_rng(300 + seed), variant.shapes)


@pytest.mark.parametrize("name", LARGE)
def test_a_large_call_is_shared_and_gives_the_same_bits(name, shared):
    call, affinity = LARGE[name](np.random.default_rng(0)).bind(), os.sched_getaffinity(0)
    detops.set_threads(1)
    alone = as_bytes(call())
    assert not shared
    detops.set_threads(3)
    with ThreadPoolExecutor(3) as pool:
        assert all(as_bytes(result) == alone for result in pool.map(lambda _: call(), range(6)))
    assert shared
    assert max(shared) <= 3
    assert os.sched_getaffinity(0) == affinity


@pytest.mark.parametrize("layout", ["nchw", "nhwc"])
@pytest.mark.parametrize("sides", [(48, 24), (60,)], ids=["in a later head", "in a later round"])
def test_a_shared_float16_scan_whose_threshold_rises_through_zero(layout, sides, monkeypatch):
    """The scan orders negative and positive halves in different ways, so what the threads found then lapses."""
    backend, rng = Cpu(CPU_TARGETS[-1]), np.random.default_rng(0)
    monkeypatch.setattr(kernels.Kernel, "run", lambda *call: backend.run(*call))
    heads = [np.float16(np.dstack([np.full((side, side, 4), 12), rng.normal(0, 2, (side, side, 3))])) for side in sides]
    heads = [head[None] if layout == "nhwc" else head.transpose(2, 0, 1)[None].copy() for head in heads]
    options = {"score_threshold": 0.1, "iou_threshold": 0.1, "class_agnostic": True, "max_detections": 50}
    pipeline = detops.DflPipeline(num_classes=3, bins=1, strides=[8, 16][: len(sides)], layout=layout, **options)
    alone = as_bytes(pipeline(*heads))
    backend.parts = 2
    assert as_bytes(pipeline(*heads)) == alone


def test_a_small_call_is_not_shared(shared):
    detops.set_threads(8)
    rng = np.random.default_rng(0)
    for call in pipelines.decoded(rng, Heads(8400, 80)), two_stage.roi_align(rng, (16, 9, 9), 9, 7, 2):
        call.bind()()
    assert not shared


def test_idle_workers_sleep():
    run_parts(lambda _: 0, 4)
    clocks = [time.pthread_getcpuclockid(one.ident) for one in threading.enumerate() if one.name == "tvm_detops"]
    time.sleep(0.2)
    before = [*map(time.clock_gettime_ns, clocks)]
    time.sleep(0.05)
    assert len(clocks) >= 3
    assert [*map(time.clock_gettime_ns, clocks)] == before


def test_a_caller_polls_for_a_part_and_then_sleeps(monkeypatch):
    started, polled, polls = threading.Event(), threading.Event(), []

    def poll():
        polls.append(polled.set())
        time.sleep(threads.PATIENCE_SECONDS)

    def long_part():
        started.set()
        polled.wait(5)
        time.sleep(2 * threads.PATIENCE_SECONDS)

    monkeypatch.setattr(threads, "PATIENCE_SECONDS", 0.3)
    monkeypatch.setattr(threads, "_yield_cpu", poll)
    run_parts(lambda part: long_part() if part else started.wait(20), 2)
    assert len(polls) == 1


def test_a_forked_child_has_workers_of_its_own(python):
    code = """
import os, threading
from tvm_detops.runtime.threads import run_parts
def meet():
    both = threading.Barrier(2, timeout=20)
    run_parts(lambda _: both.wait(), 2)
meet()
if not os.fork():
    meet()
    os._exit(7)
print(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    assert python(code) == "7"


def test_an_error_in_a_part_reaches_the_caller_after_all_have_stopped():
    started, ended = threading.Event(), []

    def work(part):
        if part:
            started.set()
            time.sleep(0.05)
            return ended.append(part)
        assert started.wait(20)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_parts(work, 2)
    assert ended == [1]
    with pytest.raises(ZeroDivisionError):
        run_parts(lambda part: 1 // (part - 2), 3)


@pytest.mark.parametrize(
    "make",
    [
        lambda rng: boxes.nms(rng, 300),
        lambda rng: boxes.multiclass_nms(rng, 300, 20, 0.01),
        lambda rng: pipelines.decoded(rng, Heads(300, 20)),
        LARGE["flat scan"],
    ],
    ids=["nms", "operator", "pipeline", "shared scan"],
)
def test_a_call_within_a_call_leaves_it_alone(make, monkeypatch):
    """As a signal handler's would be, which runs as soon as a kernel or its parts return."""
    detops.set_threads(2)
    outer, inner = (make(np.random.default_rng(seed)).bind() for seed in (1, 2))
    expected = as_bytes(outer())
    assert as_bytes(inner()) != expected
    for owner, name in ((kernels, "run_parts"), (kernels.Kernel, "run")):
        usual, pending = getattr(owner, name), [inner]

        def interrupted(*arguments, usual=usual, pending=pending):
            result = usual(*arguments)
            if pending:
                pending.pop()()
            return result

        with monkeypatch.context() as patched:
            patched.setattr(owner, name, interrupted)
            assert as_bytes(outer()) == expected
    assert not pending


def test_setting_the_count(monkeypatch):
    assert detops.get_threads() == min(usable_cpus(), 8)
    monkeypatch.setenv("DETOPS_THREADS", "5")
    assert detops.get_threads() == 5
    detops.set_threads(np.int64(3))
    assert detops.get_threads() == 3
    for wrong in (0, 257, 1.5, "2", True):
        with pytest.raises((ValueError, TypeError), match="count must"):
            detops.set_threads(wrong)
    detops.set_threads(None)
    monkeypatch.setenv("DETOPS_THREADS", "many")
    with pytest.raises(ValueError, match=r"DETOPS_THREADS must .* not 'many'"):
        detops.get_threads()
