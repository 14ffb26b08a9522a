"""The inputs that a variant is timed and checked on. The caller makes them, since the compiler knows no operator."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from numpy.typing import NDArray

from tvm_detops.spec.variants import Variant


class Workload(NamedTuple):
    arguments: list[Any]  # all but the scratch
    outputs: list[NDArray[Any]]  # those among them that the kernel writes
    is_timed: bool  # or else only checked


# From a variant and a seed. It is sent to a worker process, so it must be picklable.
Workloads: TypeAlias = Callable[[Variant, int], list[Workload]]
