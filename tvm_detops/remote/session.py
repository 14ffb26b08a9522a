"""TVM's RPC session with one board, and the objects that live there. `Connection` holds it in a child process."""

from collections.abc import Callable, Collection
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import tvm
from tvm import rpc

from tvm_detops.compiler.tuning.runner import Workload
from tvm_detops.remote.addresses import Address


class _Bound(NamedTuple):
    module: Any
    symbol: str
    arguments: list[Any]
    outputs: list[Any]
    run_on_gpu: Callable[..., float] | None  # takes the seconds to spend, and the arguments


class Session:
    """Its methods take and return only plain values. A library goes by its name, and a bound call by a number."""

    def connect(self, address: Address, key: str) -> None:
        self._rpc = rpc.connect(*address, key)
        self._work_path: Callable[[str], str] = self._rpc.get_function("tvm.rpc.server.workpath")
        self._modules: dict[str, Any] = {}
        self._bound: dict[int, _Bound] = {}

    def work_path(self, name: str) -> str:
        return str(self._work_path(name))

    def upload(self, content: bytes, name: str) -> None:
        self._rpc.upload(bytearray(content), name)

    def read(self, name: str) -> str:
        return bytes(self._rpc.download(name)).decode(errors="replace")

    def load(self, library: str) -> None:
        self._modules[library] = self._rpc.load_module(library)

    def call(self, library: str, function: str, *arguments: Any) -> Any:
        return self._modules[library][function](*arguments)

    def bind(self, number: int, kept: Collection[int], library: str, symbol: str, workload: Workload, gpu: str) -> None:
        """It first frees all calls but the `kept`. For a GPU's kernel, `gpu` names the library of gpu_call.c."""
        self._bound, cpu = {one: self._bound[one] for one in kept}, self._rpc.cpu()
        sent = [tvm.runtime.tensor(one, cpu) if isinstance(one, np.ndarray) else one for one in workload.arguments]
        outputs, run_on_gpu = sent[len(sent) - len(workload.outputs) :], None
        if gpu:
            run_on_gpu = partial(self._modules[gpu]["run"], self.work_path(library), symbol)
        else:  # a kernel that has too little scratch says how much it needs
            words = -self.call(library, symbol, *sent, tvm.runtime.empty((1,), "int64", cpu))
            sent.append(tvm.runtime.empty((max(words, 1),), "int64", cpu))
        self._bound[number] = _Bound(self._modules[library], symbol, sent, outputs, run_on_gpu)

    def answers(self, number: int) -> list[Any]:
        module, symbol, arguments, outputs, run_on_gpu = self._bound[number]
        if run_on_gpu:
            run_on_gpu(0.0, *arguments)
            return [output.numpy() for output in outputs]
        return [module[symbol](*arguments), *(output.numpy() for output in outputs)]

    def best_seconds(self, number: int, budget: float) -> float:
        """Timed on the board, so the network does not count."""
        module, symbol, arguments, _, run_on_gpu = self._bound[number]
        if run_on_gpu:
            return float(run_on_gpu(float(budget), *arguments))
        milliseconds = max(round(budget * 1000 / 3), 1)
        timer = module.time_evaluator(symbol, self._rpc.cpu(), number=1, repeat=3, min_repeat_ms=milliseconds)
        return float(timer(*arguments).min)
