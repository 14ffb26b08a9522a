"""Where the tuner measures."""

from typing import Protocol

from tvm.support.popen_pool import PopenPoolExecutor

from tvm_detops.compiler.tuning.runner import Bind, Libraries, LocalCall, Measurement, Workloads, measure
from tvm_detops.spec.variants import Variant

TIMEOUT_SECONDS = 120  # to build one candidate, or to check and time it


class Machine(Protocol):
    name: str  # of its CPU, or of its GPU

    def measure(
        self, variant: Variant, workloads: Workloads, libraries: Libraries, seed: int, effort: int
    ) -> Measurement: ...

    def close(self) -> None: ...


class LocalMachine:
    def __init__(self, name: str, bind: Bind = LocalCall) -> None:
        self.name, self._bind, self._worker = name, bind, PopenPoolExecutor(max_workers=1, timeout=TIMEOUT_SECONDS)

    def measure(
        self, variant: Variant, workloads: Workloads, libraries: Libraries, seed: int, effort: int
    ) -> Measurement:
        try:
            return Measurement(
                *self._worker.submit(measure, variant, workloads, libraries, seed, effort, self._bind).result()
            )
        except RuntimeError:  # after a fault on a GPU, every later launch of that process fails too
            self._worker.shutdown()
            self._worker = PopenPoolExecutor(max_workers=1, timeout=TIMEOUT_SECONDS)
            raise

    def close(self) -> None:
        self._worker.shutdown()
