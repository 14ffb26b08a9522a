"""A thread may lose the GIL at any line. These interrupt a new object's first use at each, with another caller's."""

import pickle
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support.covering import TEST_ALL, slow
from support.gpus import as_bytes

import tvm_detops as detops
from tvm_detops.ops import paddle, torchvision
from tvm_detops.workloads import pipelines, scenes
from tvm_detops.workloads.pipelines import Heads

PACKAGE = Path(detops.__file__).parent
# These work on a call's own values, and have most of its lines.
UNSHARED = ("spec", "pipelines/_checks", "runtime/executor", "pipelines/_runs", "ops/_binding", "ops/_attributes")
SKIPPED = () if TEST_ALL else tuple(str(PACKAGE / part) for part in UNSHARED)
PASSES = 2  # over each line, so that a loop is interrupted once it has begun


def interrupted(call, at=None, other=None):
    """The call's result, and its places. `other` runs in this thread, just before the place `at`."""
    passes = Counter()

    def trace(frame, event, _):
        file = frame.f_code.co_filename
        if not file.startswith(str(PACKAGE)) or file.startswith(SKIPPED):
            return None
        if event == "line":
            passes[line := (file, frame.f_lineno, frame.f_code.co_name)] += 1
            if (line, passes[line]) == at:
                sys.settrace(None)
                other()
        return trace

    usual = sys.gettrace()
    sys.settrace(trace)
    try:
        result = call()
    finally:
        sys.settrace(usual)
    return result, [(line, one) for line, count in passes.items() for one in range(1, min(count, PASSES) + 1)]


def check_interruptions(operator, first, second):
    """Each takes an object like the operator, and gives the same as it does alone."""
    alone = [as_bytes(use(replace(operator))) for use in (first, second)]
    assert all(alone)

    def together(at):
        shared, others = replace(operator), []
        result, places = interrupted(lambda: first(shared), at, lambda: others.append(second(shared)))
        assert [as_bytes(one) for one in (result, *others)] == alone[: 1 + len(others)], at
        assert [as_bytes(use(shared)) for use in (first, second)] == alone, at
        return places, len(others)

    places, _ = together(None)
    # A finaliser that the garbage collector ran has places that do not come again.
    assert sum(together(at)[1] for at in places) > len(places) / 2


def boxes(count):
    return scenes.clustered_boxes(np.random.default_rng(count), count)


def scores(*shape):
    return np.random.default_rng(shape).random(shape, np.float32)


def letterbox(count):
    return detops.Geometry.letterbox((count, 50), (64, 64))


def segmented(pipeline, count):
    rows = np.hstack([np.tile(np.float32([4, 4, 40, 30]), (count, 1)), scores(count, 5)])
    [found] = pipeline(rows[None], scores(1, 2, 16, 16) - 0.5, geometry=letterbox(count))
    return found.boxes, np.asarray(found.masks)


DECODED = detops.DecodedPipeline(num_classes=3, layout="nhwc", box_format="xyxy")
USES = {
    "nms": (detops.Nms(), lambda one, count: one(boxes(count), scores(count))),
    "multiclass": (paddle.MulticlassNms(0.5, 50, 20), lambda one, count: one(boxes(count)[None], scores(1, 3, count))),
    "levels": (paddle.DistributeFpnProposals(2, 5, 4, 224), lambda one, count: one(boxes(count))),
    "roi_align": (torchvision.RoiAlign(3, 0.01), lambda one, count: one(scores(1, 1, count, 3), [boxes(count)])),
    "priors": (paddle.PriorBox([30]), lambda one, count: one((2, count), (300, 300))),
    "pipeline": (DECODED, lambda one, count: one(np.hstack([boxes(count), scores(count, 3)])[None])),
    "prepare": (
        replace(DECODED, input_size=(64, 64)),
        lambda one, count: one.prepare(np.uint8(scores(50, count, 3) * 255))[0],
    ),
    "masks": (replace(DECODED, input_size=(64, 64), extra_channels=2, masks=True, check=False), segmented),
}


@pytest.mark.parametrize("other_count", [30, slow(20)], ids=["another shape", "the same shape"])
@pytest.mark.parametrize("name", USES)
def test_two_first_calls(name, other_count):
    operator, use = USES[name]
    check_interruptions(operator, lambda one: use(one, 20), lambda one: use(one, other_count))


@pytest.mark.parametrize("name", USES)
def test_pickling_during_a_first_call(name):
    operator, use = USES[name]
    check_interruptions(operator, lambda one: np.frombuffer(pickle.dumps(one), np.uint8), lambda one: use(one, 20))


@pytest.mark.slow
@pytest.mark.parametrize("family", ["yolo", "dfl", "yolox", "ssd", "rows", "detr"])
def test_two_first_calls_of_each_family(family):
    one, other = (getattr(pipelines, family)(np.random.default_rng(seed), Heads(2100, 3)) for seed in (0, 1))
    check_interruptions(one.operator, lambda own: own(*one.tensors), lambda own: own(*other.batch_of(2).tensors))
