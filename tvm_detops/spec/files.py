"""Reading the TOML files that people type, and writing files that must never be seen half done."""

import io
import tomllib
from pathlib import Path
from typing import Any

MAX_TOML_BYTES = 4 << 20


def read_toml(path: Path, newest_format: int) -> dict[str, Any]:
    """The file's table, without its `format_version`. A file that cannot be taken raises a `ValueError` naming it."""
    with path.open("rb") as file:
        if len(content := file.read(MAX_TOML_BYTES + 1)) > MAX_TOML_BYTES:
            raise ValueError(f"{path}: larger than {MAX_TOML_BYTES >> 20} MiB, which is the limit for a TOML file")
    try:
        table = tomllib.loads(io.TextIOWrapper(io.BytesIO(content), "utf-8-sig").read())
    except UnicodeDecodeError as error:
        raise ValueError(f"{path}: not UTF-8 text ({error.reason} at byte {error.start}); save it as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path}: not valid TOML: {error}") from None
    if type(version := table.pop("format_version", 1)) is not int or version < 1:
        raise ValueError(f"{path}: format_version must be a whole number from 1 up, not {version!r}")
    if version > newest_format:
        raise ValueError(f"{path}: format_version {version} is newer than this tvm_detops reads ({newest_format})")
    return table


def publish(path: Path, content: bytes) -> None:
    """By rename, so that a reader, or a run after a kill, sees the old file or the new. The caller holds a lock."""
    draft = path.with_name(f".{path.name}")
    try:
        draft.write_bytes(content)
    except OSError as error:
        draft.unlink(missing_ok=True)
        raise OSError(error.errno, error.strerror, str(path)) from None
    draft.replace(path)
