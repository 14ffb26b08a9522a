"""Spelling values and prose in C. What comes out is ASCII, and means the same in C99 and C++."""

import math
import re
import textwrap
from collections.abc import Iterable
from pathlib import Path

import numpy as np

WIDTH = 120


def c_type(dtype: str) -> str:
    return {"float32": "float", "float64": "double", "float16": "uint16_t"}.get(dtype, f"{dtype}_t")


def number(value: float, dtype: str) -> str:
    if dtype != "float32":
        return str(int(value))
    if not math.isfinite(value):
        return "NAN" if math.isnan(value) else "-INFINITY" if value < 0 else "INFINITY"
    return f"{np.float32(value)!s}f"  # the fewest digits that give the same float


def string(text: str) -> str:
    """Any byte that could end the literal or its line, or make a trigraph or a comment, is written in octal."""
    raw = text.encode("utf-8", "surrogateescape")
    return '"' + re.sub(rb"[^\w .,:+()-]", lambda found: b"\\%03o" % found[0][0], raw).decode() + '"'


def identifier(text: str) -> str:
    """A prefix for names, which is neither reserved nor the library's own."""
    name = "_".join(re.findall(r"[a-z0-9]+", text.lower()))
    return name if re.match(r"(?!detops)[a-z]", name) else f"model_{name}".rstrip("_")


def listed(items: Iterable[str], indent: str) -> str:
    """The inside of an initialiser, with as many items on a line as fit."""
    lines = [indent]
    for item in items:
        if lines[-1] != indent and len(lines[-1]) + len(item) >= WIDTH:
            lines.append(indent)
        lines[-1] += f"{item}, "
    return "\n".join(line.rstrip() for line in lines)


def comment(*paragraphs: str) -> str:
    """For our own prose, and never a user's text. Each line of a paragraph is wrapped by itself."""
    lines = "\n\n".join(paragraphs).splitlines()
    wrapped = [part for line in lines for part in textwrap.wrap(line, WIDTH - 6, subsequent_indent="  ") or [""]]
    return "/* " + "\n".join(f" * {line}".rstrip() for line in wrapped).removeprefix(" * ") + " */"


def fixed_source(name: str) -> str:
    return Path(__file__).with_name(name).read_text()
