"""Reading the TOML files that people type, and writing files that must never be seen half done."""

import encodings.utf_8_sig  # noqa: F401, since a fork could cut short its import on first use
import io
import re
import sys
from pathlib import Path
from typing import Any

from tvm_detops.runtime.forks import delaying_forks

MAX_TOML_BYTES = 4 << 20
# tomllib's memory grows with the square of a key's parts, and by a kilobyte for each table.
MAX_KEY_PARTS, MAX_TABLES = 4, 1 << 15
_STRING_OR_COMMENT = r"""(?s)"{3}.*?(?:"{3,5}|\Z)|'{3}.*?(?:'{3,5}|\Z)|"[^"\n]*"?|'[^'\n]*'?|(#[^\n]*)"""
_LONG_KEY = rf"\.(?:[\w \t-]+\.){{{MAX_KEY_PARTS - 1}}}"
_NESTING = r"(?m)^[ \t]*\[+[\w. \t-]+\]+[ \t]*$|\.[\w \t-]+=|=[ \t]*[\[{]"  # a header, a dotted key, [ or {


@delaying_forks()
def read_toml(path: Path, newest_format: int) -> dict[str, Any]:
    """The file's table, without its `format_version`. A file that cannot be taken raises a `ValueError` naming it."""
    # Either is slow to import, and a call on a given bundle reads no TOML.
    if sys.version_info >= (3, 11):  # noqa: UP036, since a device wheel runs on 3.10
        import tomllib
    else:
        import tomli as tomllib

    with path.open("rb") as file:
        if len(content := file.read(MAX_TOML_BYTES + 1)) > MAX_TOML_BYTES:
            raise ValueError(f"{path}: larger than {MAX_TOML_BYTES >> 20} MiB, which is the limit for a TOML file")
    try:
        text = io.TextIOWrapper(io.BytesIO(content), "utf-8-sig").read()
    except UnicodeDecodeError as error:
        raise ValueError(f"{path}: not UTF-8 text ({error.reason} at byte {error.start}); save it as UTF-8") from None
    _check_keys(path, text)
    try:
        table = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path}: not valid TOML: {error}") from None
    if type(version := table.pop("format_version", 1)) is not int or version < 1:
        raise ValueError(f"{path}: format_version must be a whole number from 1 up, not {version!r}")
    if version > newest_format:
        raise ValueError(f"{path}: format_version {version} is newer than this tvm_detops reads ({newest_format})")
    return table


def _check_keys(path: Path, text: str) -> None:
    if sum(map(text.count, ".[{")) < 200:  # too few to matter, and the patterns are slow to compile
        return
    text = text.replace("\\\\", "_").replace('\\"', "_")  # the escapes that bear on where a string ends
    bare = re.sub(_STRING_OR_COMMENT, lambda found: "" if found[1] else "s" + "\n" * found[0].count("\n"), text)
    if long := re.search(_LONG_KEY, bare):
        line = bare.count("\n", 0, long.start()) + 1
        raise ValueError(f"{path}: line {line} has a dotted key of over {MAX_KEY_PARTS} parts, which is the limit")
    if (count := len(re.findall(_NESTING, bare))) > MAX_TABLES:
        raise ValueError(f"{path}: it has {count:,} tables, arrays and dotted keys, and the limit is {MAX_TABLES:,}")


def publish(path: Path, content: bytes) -> None:
    """By rename, so that a reader, or a run after a kill, sees the old file or the new. The caller holds a lock."""
    draft = path.with_name(f".{path.name}")
    try:
        draft.write_bytes(content)
    except OSError as error:
        draft.unlink(missing_ok=True)
        raise OSError(error.errno, error.strerror, str(path)) from None
    draft.replace(path)
