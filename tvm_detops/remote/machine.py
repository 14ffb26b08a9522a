"""A board as the machine that the tuner measures on."""

from tvm_detops.compiler.tuning.runner import Libraries, Measurement, measure
from tvm_detops.compiler.tuning.workloads import Workloads
from tvm_detops.remote.addresses import Route
from tvm_detops.remote.board import Board
from tvm_detops.spec.errors import DetopsError
from tvm_detops.spec.targets import Target
from tvm_detops.spec.variants import Variant


class RemoteMachine:
    def __init__(self, route: Route, target: Target) -> None:
        self._route, self._board = route, Board(route, target.architecture)
        self.cpu_name = self._board.cpu.name
        try:
            self._board.require(target)
            if self._board.cpu.is_emulated:
                raise DetopsError(
                    f"the board at {self._board.address} is emulated, and its times say nothing of a real one"
                )
        except DetopsError:
            self.close()
            raise

    def measure(
        self, variant: Variant, workloads: Workloads, libraries: Libraries, seed: int, effort: int
    ) -> Measurement:
        if self._board.is_lost:  # the last candidate may have crashed it
            self._board = Board(self._route, self._board.cpu.architecture)
        if self._board.cpu.name != self.cpu_name:
            raise DetopsError(f"the board now has another CPU, {self._board.cpu.name}, and times cannot be mixed")
        return measure(variant, workloads, libraries, seed, effort, self._board.bind)

    def close(self) -> None:
        self._board.close()
