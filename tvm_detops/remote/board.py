"""A connection to one board."""

import hashlib
import os
from functools import cached_property
from pathlib import Path
from types import TracebackType
from typing import Any

import numpy as np
import tvm

from tvm_detops.compiler.tuning.workloads import Workload
from tvm_detops.remote.addresses import Route
from tvm_detops.remote.connection import Connection
from tvm_detops.remote.cpus import Cpu
from tvm_detops.remote.programs import helper_library
from tvm_detops.remote.tracker import request_board
from tvm_detops.runtime.targets import cpu_target, load_cpu_target
from tvm_detops.spec.devices import Device
from tvm_detops.spec.errors import DetopsError
from tvm_detops.spec.targets import AnyTarget, GpuTarget

SERVED = ("aarch64", "x86-64-v2")  # a target for each architecture that TVM's runtime is published for


class Board:
    def __init__(self, route: Route, expected: str = "aarch64") -> None:
        """The `expected` architecture is tried first."""
        self.address, key = request_board(route) if route.is_tracker else (route.address, route.key)
        self._connection, self._modules = Connection(self.address, key, route.timeout), dict[str, Any]()
        self._session, self._calling = self._connection.session, self._connection.calling
        try:
            with self._calling("connecting"):
                self._work_path = self._session.get_function("tvm.rpc.server.workpath")
            self.cpu = self._describe(expected)
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> "Board":
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self.close()

    def close(self) -> None:
        self._connection.close()

    @property
    def is_lost(self) -> bool:
        return self._connection.is_lost

    def require(self, target: AnyTarget) -> None:
        if isinstance(target, GpuTarget):
            reason = self.cpu.incompatibility(cpu_target(target)) or target.cuda.incompatibility(self.device)
        else:
            reason = self.cpu.incompatibility(target)
        if reason:
            raise DetopsError(f"the board at {self.address} cannot run {target.name}: {reason}")

    @cached_property
    def device(self) -> Device:
        path = self.work_path("device.txt")
        helper = self._gpu_helper
        with self._calling("describing its GPU"):
            helper["describe"](path)
            *numbers, name = bytes(self._session.download("device.txt")).decode(errors="replace").split(maxsplit=3)
        return Device.from_numbers(name, *map(int, numbers))

    @cached_property
    def _gpu_helper(self) -> Any:
        [target] = [one for one in map(load_cpu_target, SERVED) if one.architecture == self.cpu.architecture]
        return self._load_upload(helper_library(target, "gpu_call"))

    def _describe(self, expected: str) -> Cpu:
        """No server says what it runs on, so this tries the helper of each architecture."""
        reasons = []
        for target in sorted(map(load_cpu_target, SERVED), key=lambda one: one.architecture != expected):
            try:
                self._helper = self._load_upload(helper_library(target))
                break
            except DetopsError as error:
                if self.is_lost:
                    raise
                reasons.append(f"{target.architecture}: {error}")
        else:
            raise DetopsError(f"no code of ours could be loaded on the board at {self.address}\n" + "\n".join(reasons))
        self.ask("describe", "describing its CPU", self.work_path("cpu.txt"))
        with self._calling("describing its CPU"):
            return Cpu.from_report(bytes(self._session.download("cpu.txt")).decode(errors="replace"))

    def ask(self, function: str, purpose: str, *arguments: Any, may_fail: bool = False) -> bool:
        """Calls the helper, and says whether that succeeded."""
        with self._calling(purpose):
            number = self._helper[function](*arguments)
            if type(number) is not int:  # TVM ignores a time-out while it frees an object, and then reads that answer
                raise TimeoutError("its answers came too late")
        if number and not may_fail:
            raise DetopsError(f"the board at {self.address} failed while {purpose}: {os.strerror(number)}")
        return not number

    def work_path(self, name: str) -> str:
        """In the server's folder, which goes when the connection does."""
        with self._calling("naming a file"):
            return str(self._work_path(name))

    def upload(self, content: bytes, name: str) -> None:
        with self._calling(f"receiving {name}"):
            self._session.upload(bytearray(content), name)

    def load(self, name: str) -> Any:
        with self._calling(f"loading {name}"):
            return self._modules.setdefault(name, self._session.load_module(name))

    def _load_upload(self, library: Path) -> Any:
        return self._modules[self._upload_library(library)]

    def _upload_library(self, library: Path) -> str:
        content = library.read_bytes()
        name = f"{hashlib.sha256(content).hexdigest()[:16]}.so"  # a process never loads one name twice
        if name not in self._modules:
            self.upload(content, name)
            self.load(name)
        return name

    def bind(self, library: str, symbol: str, workload: Workload) -> "RemoteCall":
        """For a library on this machine."""
        return RemoteCall(self, self._load_upload(Path(library)), symbol, workload)

    def bind_on_gpu(self, library: str, symbol: str, workload: Workload) -> "RemoteGpuCall":
        return RemoteGpuCall(self, self.work_path(self._upload_library(Path(library))), symbol, workload)


class _RemoteArguments:
    """A workload in a board's memory."""

    def __init__(self, board: Board, module: Any, function: str, symbol: str, workload: Workload) -> None:
        self._board, self._module, self._symbol, self._purpose = board, module, symbol, f"running {symbol}"
        with board._calling(self._purpose):
            self._device, self._function = board._session.cpu(), module[function]
            self._arguments = [
                tvm.runtime.tensor(one, self._device) if isinstance(one, np.ndarray) else one
                for one in workload.arguments
            ]
        self._outputs = self._arguments[-len(workload.outputs) :] if workload.outputs else []

    def __del__(self) -> None:
        connection, held = self._board._connection, [*vars(self).get("_arguments", ()), vars(self).get("_function")]
        vars(self).clear()
        connection.release(held)


class RemoteGpuCall(_RemoteArguments):
    def __init__(self, board: Board, library: str, symbol: str, workload: Workload) -> None:
        super().__init__(board, board._gpu_helper, "run", symbol, workload)
        self._library = library

    def answers(self) -> list[Any]:
        self.best_seconds(0)
        with self._board._calling(self._purpose):
            return [output.numpy() for output in self._outputs]

    def best_seconds(self, budget: float) -> float:
        with self._board._calling(self._purpose):
            return float(self._function(self._library, self._symbol, float(budget), *self._arguments))


class RemoteCall(_RemoteArguments):
    def __init__(self, board: Board, module: Any, symbol: str, workload: Workload) -> None:
        super().__init__(board, module, symbol, symbol, workload)
        with board._calling(self._purpose):
            words = -self._function(*self._arguments, tvm.runtime.empty((1,), "int64", self._device))
            self._arguments.append(tvm.runtime.empty((max(words, 1),), "int64", self._device))

    def answers(self) -> list[Any]:
        with self._board._calling(self._purpose):
            return [self._function(*self._arguments), *(output.numpy() for output in self._outputs)]

    def best_seconds(self, budget: float) -> float:
        """Timed on the board, so the network does not count."""
        with self._board._calling(self._purpose):
            timer = self._module.time_evaluator(
                self._symbol, self._device, number=1, repeat=3, min_repeat_ms=max(round(budget * 1000 / 3), 1)
            )
            return float(timer(*self._arguments).min)
