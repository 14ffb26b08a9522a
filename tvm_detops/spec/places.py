"""Where things are kept, and the environment variables that move them. Each is read when it is used."""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path

PACKAGE = Path(__file__).parent.parent
TARGETS = PACKAGE / "targets"
PREBUILT = PACKAGE / "_prebuilt"


def setting(name: str) -> str | None:
    """The variable DETOPS_<name>. Empty counts as unset."""
    return os.environ.get(f"DETOPS_{name}") or None


def cache_root() -> Path:
    from platformdirs import user_cache_path

    return Path(setting("CACHE") or user_cache_path("tvm_detops")).expanduser()


def deployed_bundle() -> Path:
    """What `detops deploy` installed on this machine. remote/helper.c has the same rule."""
    data = Path(os.environ.get("XDG_DATA_HOME") or os.path.expanduser("~/.local/share"))  # noqa: PTH111, never fails
    return Path(setting("DEPLOYED") or data / "tvm_detops" / "deployed") / "current"


def log_folders(own: Path | None = None) -> list[Path]:
    """The folders of tuning logs to replay. A later one wins, so the user's own come after those that we ship."""
    chosen = own or setting("TUNING_LOGS")
    return [PACKAGE / "tuning_logs", *([Path(chosen)] if chosen else [])]


def digest_files(files: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for file in files:
        digest.update(file.name.encode() + b"\0" + file.read_bytes())
    return digest.hexdigest()


def source_digest() -> str:
    """Changes whenever code that decides what is in a library does."""
    folders = ("spec", "kernels", "schedules", "compiler")
    return digest_files(file for folder in folders for file in sorted((PACKAGE / folder).rglob("*.py")))


def cached_bundle(target: str, capability: int | None = None) -> Path:
    """The bundle that first use builds. Other sources or logs give another folder, so none is ever stale."""
    logs = digest_files(file for folder in log_folders() for file in sorted((folder / target).glob("*record.json")))
    recipe = f"{source_digest()}{logs}{capability or ''}"
    return cache_root() / "bundles" / hashlib.sha256(recipe.encode()).hexdigest()[:16] / target
