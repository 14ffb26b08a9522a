"""TVM's RPC session with one board, and the objects that live there. `Connection` holds it in a child process."""

from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
import tvm
from tvm import rpc

from tvm_detops.remote.addresses import Address


class _Bound(NamedTuple):
    module: Any
    symbol: str
    arguments: list[Any]
    outputs: list[Any]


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

    def keep_only(self, numbers: Collection[int]) -> None:
        self._bound = {number: self._bound[number] for number in numbers}

    def bind(self, number: int, library: str, symbol: str, arguments: Sequence[Any], outputs: int) -> None:
        """The last of the arguments are the outputs."""
        sent = [tvm.runtime.tensor(one, self._rpc.cpu()) if isinstance(one, np.ndarray) else one for one in arguments]
        self._bound[number] = _Bound(self._modules[library], symbol, sent, sent[len(sent) - outputs :])

    def add_scratch(self, number: int) -> None:
        """A kernel that has too little says how much it needs."""
        (arguments := self._bound[number].arguments).append(tvm.runtime.empty((1,), "int64", self._rpc.cpu()))
        arguments[-1] = tvm.runtime.empty((max(-self.run(number), 1),), "int64", self._rpc.cpu())

    def run(self, number: int, *first: Any) -> Any:
        module, symbol, arguments, _ = self._bound[number]
        return module[symbol](*first, *arguments)

    def outputs(self, number: int) -> list[Any]:
        return [output.numpy() for output in self._bound[number].outputs]

    def best_seconds(self, number: int, budget: float) -> float:
        """Timed on the board, so the network does not count."""
        module, symbol, arguments, _ = self._bound[number]
        milliseconds = max(round(budget * 1000 / 3), 1)
        timer = module.time_evaluator(symbol, self._rpc.cpu(), number=1, repeat=3, min_repeat_ms=milliseconds)
        return float(timer(*arguments).min)
