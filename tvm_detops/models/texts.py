"""Metadata in JSON, YAML or Python's notation, read as data of a stated type, within limits."""

import ast
import json
import threading
import warnings
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from tvm_detops.models.libraries import library
from tvm_detops.runtime.forks import delaying_forks

MAX_TEXT_BYTES = 1 << 20
MAX_DEPTH, MAX_ALIASES = 32, 32  # of YAML

Wanted = TypeVar("Wanted")

_parsing = threading.Lock()  # the filters of warnings are the whole process's, as is the state of Python 3.11's `ast`


def refuse_stand_in(start: bytes) -> None:
    """What a failed download leaves in a file's place."""
    if not start:
        raise ValueError("it is empty")
    if start.startswith(b"version https://git-lfs"):
        raise ValueError("it is a Git LFS pointer, and not the file itself; fetch that with `git lfs pull`")
    if start[:256].lstrip().lower().startswith((b"<!doctype html", b"<html")):
        raise ValueError("it is a web page; download the file itself")


def typed(value: Any, kind: type[Wanted], what: str) -> Wanted:
    """Numbers and flags may be spelt as text."""
    try:
        return msgspec.convert(value, kind, strict=False)
    except ValueError as error:
        raise ValueError(f"{what}: {str(error)[:300]}") from None


def parsed(text: str | bytes, notation: str, what: str) -> Any:
    """`notation` is "JSON", "YAML" or "Python"."""
    if len(text) > MAX_TEXT_BYTES:
        raise ValueError(f"{what} is larger than {MAX_TEXT_BYTES >> 20} MiB, which is the limit for metadata")
    parsers: dict[str, Any] = {"JSON": json.loads, "YAML": _yaml, "Python": _literal}
    try:
        return parsers[notation](text)
    except (RecursionError, MemoryError):
        raise ValueError(f"{what} is nested too deeply") from None
    except ValueError as error:
        raise ValueError(f"{what} cannot be read as {notation} data: {str(error)[:300]}") from None


def read_table(file: Path) -> dict[str, Any]:
    with file.open("rb") as stream:
        content = stream.read(MAX_TEXT_BYTES + 1)
    try:
        refuse_stand_in(content)
    except ValueError as error:
        raise ValueError(f"{file.name}: {error}") from None
    return typed(parsed(content, "JSON" if file.suffix == ".json" else "YAML", file.name), dict[str, Any], file.name)


def _literal(text: str | bytes) -> Any:
    try:
        with delaying_forks(), _parsing, warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*escape sequence")  # about a backslash in a name
            return ast.literal_eval(text if isinstance(text, str) else text.decode())
    except (SyntaxError, TypeError, OverflowError) as error:
        raise ValueError(str(error)) from None
    except ValueError:
        raise ValueError("it holds more than plain values in UTF-8") from None


def _yaml(text: str | bytes) -> Any:
    """The base loader makes only text, lists and dicts, so a class called `no` or `007` keeps its name."""
    yaml = library("yaml", "pyyaml", "reading a YAML file")
    loader, depth, aliases = getattr(yaml, "CBaseLoader", yaml.BaseLoader), 0, 0
    try:
        for event in yaml.parse(text, loader):  # first, since building what is nested deeply overflows C's stack
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            aliases += isinstance(event, yaml.AliasEvent)
            if depth > MAX_DEPTH or aliases > MAX_ALIASES:
                raise ValueError(f"the limits are {MAX_DEPTH} levels and {MAX_ALIASES} aliases")
        return yaml.load(text, loader)
    except yaml.YAMLError as error:
        raise ValueError(" ".join(str(error).split())) from None
