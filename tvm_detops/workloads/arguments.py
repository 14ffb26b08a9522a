"""A kernel's arguments, taken from the public calls that reach it, so that the tuner sees what users pass."""

from collections.abc import Callable, Sequence
from typing import Any
from unittest.mock import patch

import numpy as np

from tvm_detops.compiler.tuning.workloads import Workload
from tvm_detops.ops._priors import CACHE
from tvm_detops.runtime.kernel import Choice, Kernel
from tvm_detops.spec.errors import DetopsError
from tvm_detops.spec.registry import KERNELS
from tvm_detops.spec.signature import SCRATCH, Tensor
from tvm_detops.spec.variants import Variant
from tvm_detops.workloads.request import Request
from tvm_detops.workloads.tuning import tuning_calls

UNWRITTEN = 77  # fills outputs, so that what a kernel leaves out shows


class _ReachedError(Exception):
    """Carries the arguments out of the call."""


_latest: dict[tuple[str, int], list[Workload]] = {}


def workloads(variant: Variant, seed: int) -> list[Workload]:
    """Each call as it is, to be timed, and then corrupted. Not thread-safe: it intercepts every kernel meanwhile."""
    if (key := (variant.name, seed)) not in _latest:  # every trial of a search asks for the same ones
        rng = np.random.default_rng(seed)
        calls = tuning_calls(variant, rng)
        _latest.clear()
        _latest[key] = [
            *(_workload(variant, call, is_timed=True) for call in calls),
            *(_workload(variant, corrupt(call, rng), is_timed=False) for call in calls),
        ]
    return _latest[key]


def gpu_workloads(variant: Variant, seed: int) -> list[Workload]:
    results = [np.full((), UNWRITTEN, np.int32)] * KERNELS[variant.kernel].plan.has_result
    return [
        Workload([*one.arguments, *results], [*one.outputs, *results], one.is_timed) for one in workloads(variant, seed)
    ]


def corrupt(call: Request, rng: np.random.Generator) -> Request:
    """Adds what a wrong schedule is most likely to trip on: ties, NaN and infinities."""

    def corrupted(tensor: Any) -> Any:
        if isinstance(tensor, list):
            return [*map(corrupted, tensor)]
        if not isinstance(tensor, np.ndarray) or tensor.dtype.kind != "f":
            return tensor
        array = np.round(tensor.astype(np.promote_types(tensor.dtype, np.float32)), 1).astype(tensor.dtype)
        array.flat[rng.integers(array.size, size=3 + array.size // 200)] = [np.nan, np.inf, -np.inf]
        return array

    tensors = [tensor if index in call.restricted else corrupted(tensor) for index, tensor in enumerate(call.tensors)]
    return call._replace(tensors=tensors)


def record(call: Callable[[], Any]) -> list[tuple[Choice, Workload]]:
    """Makes the call, and returns each kernel that it ran."""
    recorded, run = [], Kernel.run

    def watch(kernel: Kernel, sizes: tuple[int, ...], arguments: tuple[Any, ...], most_parts: int = 1) -> int:
        recorded.append((kernel.choice(sizes), as_workload(kernel.name, arguments)))
        return run(kernel, sizes, arguments)

    CACHE.clear()
    with patch.object(Kernel, "run", watch):
        call()
    return recorded


def as_workload(kernel: str, arguments: Sequence[Any], is_timed: bool = True) -> Workload:
    workload = Workload([], [], is_timed)
    signature = [argument for argument in KERNELS[kernel].plan.arguments if argument is not SCRATCH]
    for argument, value in zip(signature, arguments, strict=True):
        if isinstance(argument, Tensor):
            # A copy, since operators reuse their outputs between calls.
            value = np.array(value if isinstance(value, np.ndarray) else np.from_dlpack(value))
            if argument.is_output:
                value.fill(UNWRITTEN)
                workload.outputs.append(value)
        workload.arguments.append(value)
    return workload


def _workload(variant: Variant, call: Request, is_timed: bool) -> Workload:
    return as_workload(variant.kernel, _arguments(variant, call), is_timed)


def _arguments(variant: Variant, call: Request) -> tuple[Any, ...]:
    def intercept(kernel: Kernel, sizes: tuple[int, ...], arguments: tuple[Any, ...], most_parts: int = 1) -> int:
        if kernel.name == variant.kernel and variant.accepts(kernel.choice(sizes).sizes):
            raise _ReachedError(*arguments)
        return 0

    CACHE.clear()
    try:
        with patch.object(Kernel, "run", intercept):
            call.bind()()
    except _ReachedError as reached:
        return reached.args
    finally:
        CACHE.clear()  # it may hold priors that no kernel wrote
    raise DetopsError(f"a tuning call of {call.operator} does not reach {variant.name}")
