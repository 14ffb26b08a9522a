"""What the rows have in common: their seed, their floors, and the real samples."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from tvm_detops.bench.calls.call import Call
from tvm_detops.bench.compare import arrays_differ, as_arrays
from tvm_detops.bench.measure import Contender, Race
from tvm_detops.bench.peers import paddle
from tvm_detops.spec import places

SEED = 2026  # tuning uses other seeds
GENERATED = "on a generated scene, since DETOPS_TEST_DATA is not set"

Peers: TypeAlias = dict[str, Callable[[], Contender]]


def seeded() -> np.random.Generator:
    return np.random.default_rng(SEED)


def sample_folder(name: str) -> Path | None:
    data = places.setting("TEST_DATA")
    return Path(data, "samples", name) if data else None


def read_once(scores: Any) -> Callable[[], Any]:
    return partial(np.maximum.reduce, scores.ravel())


def write_once(call: Call) -> Callable[[], Any]:
    as_bytes: list[Any] = [output.copy().view(np.uint8) for output in as_arrays(call.bind()())]
    return lambda: [output.fill(0) for output in as_bytes]


def answered_as(answer: Callable[[Any], Any], peers: Peers) -> Peers:
    """For peers whose operator gives the same answer in another form."""

    def prepare(peer: Callable[[], Contender]) -> Contender:
        return peer().then(answer)

    return {name: partial(prepare, peer) for name, peer in peers.items()}


def dense_race(call: Call, peers: Peers) -> Race:
    """For an operator whose floor is one write of its outputs."""
    return Race(Contender(call.bind()), peers, arrays_differ, write_once(call))


def paddle_race(call: Call) -> Race:
    return dense_race(call, {"Paddle": partial(paddle.same_call, call)})
