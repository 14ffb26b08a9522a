"""A board as the machine that the tuner measures on."""

from tvm_detops.compiler.tuning.runner import Job, Measurement
from tvm_detops.remote.addresses import Route
from tvm_detops.remote.board import Board
from tvm_detops.remote.cpus import Cpu
from tvm_detops.spec.errors import DetopsError
from tvm_detops.spec.targets import AnyTarget, Device, GpuTarget


class RemoteMachine:
    def __init__(self, route: Route, target: AnyTarget) -> None:
        self._route, self._board = route, Board(route, target.architecture)
        self._is_for_gpu = isinstance(target, GpuTarget)
        try:
            self._board.require(target)
            self.name = self._processor.name
            if self._processor.is_emulated:
                raise DetopsError(
                    f"the board at {self._board.address} is emulated, and its times say nothing of a real one"
                )
        except DetopsError:
            self.close()
            raise

    def run(self, job: Job) -> Measurement:
        if self._board.connection.is_lost:  # the last candidate may have crashed it
            self._board = Board(self._route, self._board.cpu.architecture)
        if self._processor.name != self.name:
            raise DetopsError(f"the board now has another processor, {self._processor.name}, and times cannot be mixed")
        bind = self._board.bind_on_gpu if self._is_for_gpu else self._board.bind
        try:
            return job(bind)
        except DetopsError:
            if self._is_for_gpu:  # after a fault there, every later launch of that process fails too
                self._board.close()
            raise

    @property
    def _processor(self) -> Cpu | Device:
        return self._board.device if self._is_for_gpu else self._board.cpu

    def close(self) -> None:
        self._board.close()
