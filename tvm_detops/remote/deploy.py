"""Installing a bundle on a board. It replaces the old one only after every kernel has given this machine's answers."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from tvm_detops.compiler.tuning.runner import LocalCall, Workload, are_same
from tvm_detops.remote.board import Board
from tvm_detops.runtime.manifests import read_manifest
from tvm_detops.spec.errors import DetopsError
from tvm_detops.spec.manifest import BuiltVariant
from tvm_detops.spec.variants import Variant

TIMING_SECONDS = 0.02


class Check(NamedTuple):
    variant: BuiltVariant
    agrees: bool
    seconds: float


class Deployment:
    """Until `commit`, the board's current bundle is not touched."""

    def __init__(self, board: Board, bundle: Path, files: Sequence[Path]) -> None:
        self._board, self._variants = board, read_manifest(bundle).variants
        self._failed = [variant.name for variant in self._variants]  # until each has passed
        if not board.cpu.deployed_folder.startswith("/"):
            raise DetopsError(f"DETOPS_DEPLOYED on the board at {board.address} must be an absolute path")
        board.ask("begin", f"making a new folder in {board.cpu.deployed_folder}, where no other deploy may be running")
        self.uploaded = [file for file in files if not self._stage(file)]

    def _stage(self, file: Path) -> bool:
        """Says whether the board had the file already."""
        board, content, purpose = self._board, file.read_bytes(), f"storing {file.name}"
        if board.ask("keep", purpose, file.name, zlib.crc32(content), may_fail=True):
            return True
        board.upload(content, file.name)
        board.ask("take", purpose, file.name, zlib.crc32(content), board.work_path(file.name))
        return False

    def check(self, host_bundle: Path, workloads: Callable[[Variant], Sequence[Workload]]) -> Iterator[Check]:
        """Runs the stored libraries themselves. The first workload of each is timed."""
        here = {variant.kernel: variant for variant in read_manifest(host_bundle).variants if not variant.shapes}
        for variant in self._variants:
            self._board.ask(
                "lend", f"linking {variant.library}", variant.library, self._board.work_path(variant.library)
            )
            self._board.load(variant.library)
            general, agrees, seconds = here[variant.kernel], True, 0.0
            for workload in workloads(variant):
                there = self._board.bind_loaded(variant.library, variant.symbol, workload)
                agrees &= are_same(
                    LocalCall(str(host_bundle / general.library), general.symbol, workload).answers(), there.answers()
                )
                seconds = seconds or there.best_seconds(TIMING_SECONDS)
            if agrees:
                self._failed.remove(variant.name)
            yield Check(variant, agrees, seconds)

    def commit(self) -> None:
        if self._failed:
            raise DetopsError(
                f"the board at {self._board.address} keeps its previous bundle, since its answers differ "
                f"from this machine's for {', '.join(self._failed)}"
            )
        self._board.ask("commit", "switching to the new bundle")
