"""Which of the user's tuning logs a bundle is built with. It remembers them, so that no later build loses them."""

import json
from pathlib import Path
from typing import NamedTuple

import msgspec

from tvm_detops.compiler.build import PARTS, Builder, locked
from tvm_detops.compiler.moves import followed
from tvm_detops.runtime import places
from tvm_detops.runtime.files import publish
from tvm_detops.spec.targets import AnyTarget

RECORD = "logs.json"


class OwnLogs(NamedTuple):
    folder: str
    is_named: bool  # by `--logs`, and not just its default

    def for_bundle(self, bundle: Path) -> "OwnLogs":
        """Named logs come before a default, and then these before the bundle's own."""
        if self.is_named or not (earlier := _remembered(bundle)):
            return self
        return earlier if earlier.is_named or not Path(self.folder, bundle.name).is_dir() else self

    def builder(self, target: AnyTarget, bundle: Path) -> Builder:
        folder = Path(self.folder)
        has_gone = self == _remembered(bundle) and not folder.is_dir()
        return Builder(target, bundle, places.log_folders(folder), keeps_tuning=has_gone)

    def remember(self, bundle: Path) -> None:
        is_own = Path(self.folder).is_dir() and not Path(self.folder).samefile(places.SHIPPED_LOGS)
        record = self, str(bundle.resolve())
        if (self.is_named or is_own) and record != _read_record(bundle):
            with locked(bundle):
                (bundle / PARTS).mkdir(exist_ok=True)
                publish(bundle / PARTS / RECORD, json.dumps(record).encode())


def _remembered(bundle: Path) -> OwnLogs | None:
    if not (record := _read_record(bundle)):
        return None
    logs, old_bundle = record
    return logs._replace(folder=followed(logs.folder, old_bundle, bundle))


def _read_record(bundle: Path) -> tuple[OwnLogs, str] | None:
    """The logs, and where the bundle was."""
    try:
        return msgspec.convert(json.loads((bundle / PARTS / RECORD).read_bytes()), tuple[OwnLogs, str])
    except (OSError, ValueError):
        return None
