"""What the rows have in common: their seed, their floors, and the real samples."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from tvm_detops import Quantized
from tvm_detops.bench.compare import arrays_differ, as_arrays
from tvm_detops.bench.measure import Benchmark, Implementation
from tvm_detops.bench.peers import paddle
from tvm_detops.runtime import places
from tvm_detops.workloads.request import Request

SEED = 2026  # tuning uses other seeds
GENERATED = "on a generated scene, since DETOPS_TEST_DATA is not set"

Peers: TypeAlias = dict[str, Callable[[], Implementation]]


def seeded() -> np.random.Generator:
    return np.random.default_rng(SEED)


def sample_folder(name: str) -> Path | None:
    data = places.setting("TEST_DATA")
    return Path(data, "samples", name) if data else None


def on_sample(name: str, generated: Request) -> tuple[Request, str]:
    """The same pipeline on the real heads if they are at hand, and the row's note."""
    folder = sample_folder(name)
    if not folder:
        return generated, GENERATED
    inputs = json.loads((folder / "meta.json").read_text(encoding="utf-8"))["inputs"]
    with np.load(folder / "inputs.npz") as archive:
        tensors = [
            Quantized(array, inputs[key]["scale"], inputs[key]["zero_point"]) if "scale" in inputs[key] else array
            for key, array in archive.items()
        ]
    return generated._replace(tensors=tensors), ""


def read_once(scores: Any) -> Callable[[], Any]:
    return partial(np.maximum.reduce, scores.ravel())


def write_once(call: Request) -> Callable[[], Any]:
    as_bytes: list[Any] = [output.copy().view(np.uint8) for output in as_arrays(call.bind()())]
    return lambda: [output.fill(0) for output in as_bytes]


def answered_as(answer: Callable[[Any], Any], peers: Peers) -> Peers:
    """For peers whose operator gives the same answer in another form."""

    def prepare(peer: Callable[[], Implementation]) -> Implementation:
        return peer().then(answer)

    return {name: partial(prepare, peer) for name, peer in peers.items()}


def dense_benchmark(call: Request, peers: Peers) -> Benchmark:
    """For an operator whose floor is one write of its outputs."""
    return Benchmark(Implementation(call.bind()), peers, arrays_differ, write_once(call))


def paddle_benchmark(call: Request) -> Benchmark:
    return dense_benchmark(call, {"Paddle": partial(paddle.same_call, call)})
