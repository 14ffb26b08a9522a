"""The method: compare the answers, then time all implementations in turn, so that a busy machine slows them alike."""

import statistics
import time
from collections.abc import Callable, Sized
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

BURST_SECONDS = 0.005  # one implementation's turn, in which its caches warm up
FEWEST_ROUNDS = 5


class Implementation(NamedTuple):
    call: Callable[[], Any]  # all that is timed
    answer: Callable[[Any], Any] = lambda result: result  # the call's result, in the form that is compared

    def then(self, convert: Callable[[Any], Any]) -> "Implementation":
        """The same call, with one more step from its result to its answer."""
        return Implementation(self.call, lambda result: convert(self.answer(result)))


class NotRunError(Exception):
    """A peer does not take part, for this reason."""


def only_up_to(most: int, boxes: Sized) -> None:
    if len(boxes) > most:
        raise NotRunError(f"not run: scalar and quadratic, so timed only up to {most:,} boxes")


def wall_seconds(call: Callable[[], Any]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


Timer: TypeAlias = Callable[[Callable[[], Any]], float]
Difference: TypeAlias = Callable[[Any, Any], str | None]  # from our answer to a peer's; None if they agree


class Benchmark(NamedTuple):
    ours: Implementation
    peers: dict[str, Callable[[], Implementation]]
    difference: Difference
    floor: Callable[[], Any] | None = None
    note: str = ""
    timer: Timer = wall_seconds


class Timing(NamedTuple):
    minimum_us: float
    median_us: float


class Result(NamedTuple):
    ours: Timing
    peers: dict[str, Timing]
    floor: Timing | None
    absent: dict[str, str]  # peer: why it did not run
    disagreements: dict[str, str]
    note: str

    @property
    def fastest_peer(self) -> str | None:
        return min(self.peers, key=lambda name: self.peers[name].minimum_us, default=None)

    @property
    def ratio(self) -> Timing | None:
        """The fastest peer's times over ours."""
        if not self.peers:
            return None
        return Timing(*(min(timing[kind] for timing in self.peers.values()) / self.ours[kind] for kind in range(2)))


def run_benchmark(benchmark: Benchmark, seconds: float) -> Result:
    expected = benchmark.ours.answer(benchmark.ours.call())
    calls, absent, disagreements = {"ours": benchmark.ours.call}, {}, {}
    for name, prepare in benchmark.peers.items():
        try:
            peer = prepare()
        except ImportError:
            absent[name] = "missing"
        except NotRunError as reason:
            absent[name] = str(reason)
        else:
            if difference := benchmark.difference(expected, peer.answer(peer.call())):
                disagreements[name] = difference
            else:
                calls[name] = peer.call
    timings = time_in_turn(calls | ({"floor": benchmark.floor} if benchmark.floor else {}), seconds, benchmark.timer)
    ours, floor = timings.pop("ours"), timings.pop("floor", None)
    return Result(ours, timings, floor, absent, disagreements, benchmark.note)


def time_in_turn(calls: dict[str, Callable[[], Any]], seconds: float, timer: Timer = wall_seconds) -> dict[str, Timing]:
    samples: dict[str, list[float]] = {name: [] for name in calls}
    rounds, deadline = 0, time.perf_counter() + seconds
    while rounds < FEWEST_ROUNDS or time.perf_counter() < deadline:
        rounds += 1
        for name, call in calls.items():
            turn_ends, fewest = time.perf_counter() + BURST_SECONDS, len(samples[name]) + 2
            while len(samples[name]) < fewest or time.perf_counter() < turn_ends:
                samples[name].append(timer(call))
    return {name: Timing(min(times) * 1e6, statistics.median(times) * 1e6) for name, times in samples.items()}


def as_arrays(outputs: Any) -> list[NDArray[Any]]:
    """Any library's outputs, however nested, in one flat list. Those that were not asked for are left out."""
    if isinstance(outputs, list | tuple):
        return [array for output in outputs if output is not None for array in as_arrays(output)]
    return [outputs.cpu().numpy() if hasattr(outputs, "numpy") else np.asarray(outputs)]


def indices_differ(ours: Any, theirs: Any) -> str | None:
    [ours], [theirs] = as_arrays(ours), as_arrays(theirs)
    if np.array_equal(ours, theirs):
        return None
    return f"keeps {len(theirs)} boxes to our {len(ours)}, and {len(np.setxor1d(ours, theirs))} are not in both"


def arrays_differ(ours: Any, theirs: Any, slack: float = 1e-6) -> str | None:
    """`slack` is relative to an output's largest value: a corner near 0 is the difference of two large numbers."""
    for index, (mine, other) in enumerate(zip(as_arrays(ours), as_arrays(theirs), strict=True)):
        if mine.shape != other.shape:
            return f"output {index} has the shape {other.shape} to our {mine.shape}"
        is_exact = mine.dtype.kind in "iu"
        tolerance = slack * np.abs(mine).max(initial=0)
        if not (np.array_equal(mine, other) if is_exact else np.allclose(mine, other, rtol=1e-5, atol=tolerance)):
            return f"output {index} differs"
    return None


def detections_differ(ours: Any, theirs: Any) -> str | None:
    """For a first output with rows of (class, score, corners), which each library orders in its own way."""

    def in_order(outputs: Any) -> list[Any]:
        rows = as_arrays(outputs)[0]
        return np.hsplit(rows[np.lexsort((-rows[:, 1], rows[:, 0]))], [1, 2])

    return arrays_differ(in_order(ours), in_order(theirs))
