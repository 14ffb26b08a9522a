"""What a kernel takes on trust. Python's check, the C library's and the header's text are all made from these.

A condition is a Python expression over a kernel's arguments, and over its dimensions with `n_` before their names. It
may use integer arithmetic, comparisons, `and`, `or`, `not`, `if` and `else`, and the functions `isnan`, `isfinite` and
`is_whole`. It is evaluated only if those before it hold, and no tensor is too large, so 64 bits suffice.

One that names a tensor reads it through a function of `compiler/c/values.c`. Only C checks those here, since Python's
operators check values as they convert them. In a text, `backticks` stand around an argument's name.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple, TypeAlias


class Rule(NamedTuple):
    condition: str
    meaning: str = ""  # where the condition would not tell
    is_size: bool = False  # C reports it as an error of size, and not of an argument


class Limit(NamedTuple):
    size: str
    most: int
    what: str  # as in "the number of `boxes`"

    @property
    def condition(self) -> str:
        return f"{self.size} <= {self.most}"

    @property
    def is_size(self) -> bool:
        return True


Rules: TypeAlias = Iterable[Rule | Limit]


def names_in(condition: str) -> set[str]:
    return {*re.findall(r"[a-z]\w*", condition)}


def size_name(dimension: str) -> str:
    """With a prefix, since a dimension may have the name of a tensor."""
    return f"n_{dimension}"


def indices_under(tensor: str, length: str, end: str) -> Rule:
    return Rule(f"are_under({tensor}, {length}, {end})", f"each value of `{tensor}` is from 0 to {end} - 1")


def positive_values(tensor: str, length: str) -> Rule:
    return Rule(f"are_positive({tensor}, {length}, 1)", f"each value of `{tensor}` is finite and positive")
