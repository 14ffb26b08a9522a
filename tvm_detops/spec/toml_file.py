"""Reading the TOML files that people type."""

import tomllib
from pathlib import Path
from typing import Any

MAX_BYTES = 4 << 20


def read_toml(path: Path) -> dict[str, Any]:
    """The file's table. A file that is not TOML raises a `ValueError` that names it."""
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"{path}: larger than {MAX_BYTES >> 20} MiB, which is the limit for a TOML file")
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError as error:
        raise ValueError(f"{path}: not UTF-8 text ({error.reason} at byte {error.start}); save it as UTF-8") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise ValueError(f"{path}: not valid TOML: {error}") from None
