"""Where the tuner measures."""

from typing import Protocol

from tvm.support.popen_pool import PopenPoolExecutor

from tvm_detops.compiler.tuning.runner import Libraries, Measurement, measure
from tvm_detops.compiler.tuning.workloads import Workloads
from tvm_detops.spec import host
from tvm_detops.spec.variants import Variant

TIMEOUT_SECONDS = 120  # to build one candidate, or to check and time it


class Machine(Protocol):
    cpu_name: str

    def measure(
        self, variant: Variant, workloads: Workloads, libraries: Libraries, seed: int, effort: int
    ) -> Measurement: ...

    def close(self) -> None: ...


class LocalMachine:
    def __init__(self) -> None:
        self.cpu_name, self._worker = host.cpu_name(), PopenPoolExecutor(max_workers=1, timeout=TIMEOUT_SECONDS)

    def measure(
        self, variant: Variant, workloads: Workloads, libraries: Libraries, seed: int, effort: int
    ) -> Measurement:
        return Measurement(*self._worker.submit(measure, variant, workloads, libraries, seed, effort).result())

    def close(self) -> None:
        self._worker.shutdown()
