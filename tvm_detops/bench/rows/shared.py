"""What the rows have in common: their seed, their peers' calls, and the real samples."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from tvm_detops import Quantized
from tvm_detops.bench.measure import Benchmark, Difference, Implementation, arrays_differ
from tvm_detops.ops._inputs import unwrapped
from tvm_detops.runtime import places
from tvm_detops.workloads.request import Request

SEED = 2026  # tuning uses other seeds
GENERATED = "on a generated scene, since DETOPS_TEST_DATA is not set"

Peers: TypeAlias = dict[str, Callable[[Request], Implementation]]


def seeded() -> np.random.Generator:
    return np.random.default_rng(SEED)


def generated(
    benchmark: Callable[[Request], Benchmark], make: Callable[..., Request], *arguments: Any, **options: Any
) -> Callable[[], Benchmark]:
    """A row whose request is made from the seed and these arguments."""
    return lambda: benchmark(make(seeded(), *arguments, **options))


def read_sample(name: str) -> tuple[dict[str, Any], dict[str, Any]] | None:
    """A real model's outputs by name, and the settings of its cases, if they are at hand."""
    if not (data := places.setting("TEST_DATA")):
        return None
    meta = json.loads(Path(data, "samples", name, "meta.json").read_text(encoding="utf-8"))
    with np.load(Path(data, "samples", name, "inputs.npz")) as archive:
        tensors = dict(archive)
    for key, array in tensors.items():
        if "scale" in (stored := meta["inputs"][key]):
            tensors[key] = Quantized(array, stored["scale"], stored["zero_point"])
    return tensors, meta["cases"]


def on_sample(name: str, call: Request) -> tuple[Request, str]:
    """The same pipeline on the real heads if they are at hand, and the row's note."""
    sample = read_sample(name)
    return (call._replace(tensors=[*sample[0].values()]), "") if sample else (call, GENERATED)


def read_once(scores: Any) -> Callable[[], Any]:
    return partial(np.maximum.reduce, unwrapped(scores).ravel())


def beside(call: Request, peers: Peers, difference: Difference = arrays_differ, **others: Any) -> Benchmark:
    """Each peer makes the call in its own way. `others` are further fields of the benchmark, or another `ours`."""
    prepared: dict[str, Callable[[], Implementation]] = {name: partial(peer, call) for name, peer in peers.items()}
    return Benchmark(Implementation(call.bind()), prepared, difference)._replace(**others)
