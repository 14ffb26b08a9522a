"""The object store: what was compiled, by the hash of what went into it. All of a user's builds share it.

It only saves time. So an entry that is damaged or unreadable is absent, and one that cannot be written is dropped.
"""

import hashlib
import os
import re
import tempfile
from contextlib import suppress
from pathlib import Path

import msgspec

from tvm_detops.runtime import places
from tvm_detops.spec.errors import DetopsError

MAX_BYTES = 512 << 20
LEAST_ENTRY_BYTES = 32 << 10  # what a smaller entry counts as, which bounds their number too

Files = dict[str, bytes]  # by suffix


def digest(*inputs: object) -> str:
    return hashlib.sha256(msgspec.json.encode(inputs, order="sorted")).hexdigest()[:32]


class Store:
    """A file for each entry, which begins with its checksum. Entries arrive by rename, so there is no lock."""

    def __init__(self) -> None:
        self.folder: Path | None = None
        with suppress(DetopsError):  # a user may have no place for a cache
            self.folder = places.cache_root().absolute() / "objects"

    def get(self, key: str) -> Files | None:
        if not self.folder:
            return None
        try:
            entry = (self.folder / key).read_bytes()
        except OSError:
            return None
        if entry != _with_checksum(key, content := entry[hashlib.sha256().digest_size :]):
            return None
        with suppress(OSError):
            os.utime(self.folder / key)
        return msgspec.msgpack.decode(content, type=Files)

    def put(self, key: str, files: Files) -> None:
        if not self.folder:
            return
        with suppress(OSError):
            self.folder.mkdir(parents=True, exist_ok=True)
            descriptor, name = tempfile.mkstemp(".draft", f"{key}-", self.folder)
            try:
                with os.fdopen(descriptor, "wb") as draft:
                    draft.write(_with_checksum(key, msgspec.msgpack.encode(files)))
                Path(name).replace(self.folder / key)
            finally:
                Path(name).unlink(missing_ok=True)

    def entries(self) -> list[Path]:
        """With the drafts that killed builds left, but no file of the user's."""
        files = self.folder.glob("*") if self.folder else ()
        return [file for file in files if re.fullmatch(r"[0-9a-f]{32}(-\w+\.draft)?", file.name)]

    def trim(self, max_bytes: int = MAX_BYTES) -> None:
        """Removes the entries that were used longest ago."""
        entries, total = [], 0
        with suppress(OSError):
            for file in self.entries():
                with suppress(FileNotFoundError):
                    entries.append((file.stat(), file))
            for status, file in sorted(entries, key=lambda entry: -entry[0].st_mtime_ns):
                total += max(status.st_size, LEAST_ENTRY_BYTES)
                if total > max_bytes:
                    file.unlink(missing_ok=True)


def _with_checksum(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).digest() + content
