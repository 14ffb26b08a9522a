"""The method: compare the answers, then time all implementations in turn, so that a busy machine slows them alike."""

import statistics
import time
from collections.abc import Callable, Sized
from typing import Any, NamedTuple, TypeAlias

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


class Benchmark(NamedTuple):
    ours: Implementation
    peers: dict[str, Callable[[], Implementation]]
    difference: Callable[[Any, Any], str | None]  # from our answer to a peer's; None if they agree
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


def time_in_turn(calls: dict[str, Callable[[], Any]], seconds: float, timer: Timer) -> dict[str, Timing]:
    samples: dict[str, list[float]] = {name: [] for name in calls}
    rounds, deadline = 0, time.perf_counter() + seconds
    while rounds < FEWEST_ROUNDS or time.perf_counter() < deadline:
        rounds += 1
        for name, call in calls.items():
            turn_ends, fewest = time.perf_counter() + BURST_SECONDS, len(samples[name]) + 2
            while len(samples[name]) < fewest or time.perf_counter() < turn_ends:
                samples[name].append(timer(call))
    return {name: Timing(min(times) * 1e6, statistics.median(times) * 1e6) for name, times in samples.items()}
