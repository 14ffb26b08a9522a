"""Checks and times one candidate. It runs in a worker process, so that a crash or a hang costs only that trial."""

import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import tvm_ffi

from tvm_detops.compiler.tuning.workloads import Workload, Workloads
from tvm_detops.spec.registry import KERNELS
from tvm_detops.spec.variants import Variant

SECONDS_FOR_A_WORKLOAD = 0.06
TURN_SECONDS = 0.002


class WrongAnswerError(Exception):
    pass


class Libraries(NamedTuple):
    candidate: str
    default: str  # the same variant with default knobs, which the candidate is timed beside
    general: str  # the general variant with default knobs, which the tests hold to the NumPy references


class Measurement(NamedTuple):
    """Geometric means over the workloads, of each one's best time."""

    seconds: float
    default_seconds: float


def measure(variant: Variant, workloads: Workloads, libraries: Libraries, seed: int, effort: int = 1) -> Measurement:
    symbols = variant.symbol, variant.symbol, KERNELS[variant.kernel].variants[0].symbol
    candidate, default, general = (
        tvm_ffi.load_module(path)[name] for path, name in zip(libraries, symbols, strict=True)
    )
    times = []
    for workload in workloads(variant, seed):
        _compare(candidate, general, workload)
        if workload.is_timed:
            times.append(_time_in_turn([_bind(candidate, workload), _bind(default, workload)], effort))
    return Measurement(*map(statistics.geometric_mean, zip(*times, strict=True)))


def _bind(function: Any, workload: Workload) -> Callable[[], int]:
    arguments = [tvm_ffi.from_dlpack(one) if isinstance(one, np.ndarray) else one for one in workload.arguments]
    words = max(-function(*arguments, np.empty(1, np.int64)), 1)
    return partial(function, *arguments, tvm_ffi.from_dlpack(np.empty(words, np.int64)))


def _compare(candidate: Any, general: Any, workload: Workload) -> None:
    answers = []
    for call in (_bind(general, workload), _bind(candidate, workload)):
        for output in workload.outputs:
            output.fill(77)  # so that what a candidate leaves unwritten shows
        answers.append([call(), *(output.copy() for output in workload.outputs)])
    if not all(np.array_equal(right, given, equal_nan=True) for right, given in zip(*answers, strict=True)):
        raise WrongAnswerError("its answers differ from those of the default schedule")


def _time_in_turn(calls: list[Callable[[], int]], effort: int) -> list[float]:
    """Short turns, so that other load on the machine slows both alike."""
    best, deadline = [float("inf")] * len(calls), time.perf_counter() + SECONDS_FOR_A_WORKLOAD * effort
    while time.perf_counter() < deadline:
        for index, call in enumerate(calls):
            now = time.perf_counter()
            turn_ends = now + TURN_SECONDS
            while now < turn_ends:
                start = now
                call()
                now = time.perf_counter()
                best[index] = min(best[index], now - start)
    return best
