"""A kernel's settings, and the values that they may have."""

from collections.abc import Sequence
from typing import NamedTuple

from tvm_detops.spec.rules import Rule


class Domain(NamedTuple):
    """The values that a setting may have. In the condition, {0} stands for its name."""

    dtype: str
    condition: str
    meaning: str
    is_size: bool = False
    is_early: bool = False  # C checks it when it sizes the scratch, as it does every integer

    def of(self, *names: str) -> tuple["Scalar", ...]:
        return tuple(Scalar(name, self.dtype, self) for name in names)


class Scalar(NamedTuple):
    """A number passed by value. A variant may fix an integer one, as it fixes a dimension."""

    name: str
    dtype: str
    domain: Domain

    @property
    def layout(self) -> tuple[object, ...]:
        return self.name, self.dtype

    @property
    def rule(self) -> Rule:
        domain = self.domain
        return Rule(domain.condition.format(self.name), f"`{self.name}` must be {domain.meaning}", domain.is_size)


def choice(meanings: Sequence[str]) -> Domain:
    """A position in the list."""
    listed = ", ".join(f"{position}: {meaning}" for position, meaning in enumerate(meanings))
    return Domain("int32", f"0 <= {{0}} < {len(meanings)}", listed)


FLAG = choice(("no", "yes"))
COUNT = Domain("int32", "{0} >= 0", "0 or more", is_size=True)
FINITE = Domain("float32", "isfinite({0})", "finite")
POSITIVE = Domain("float32", "isfinite({0}) and {0} > 0", "finite and positive")
NOT_NEGATIVE = Domain("float32", "isfinite({0}) and {0} >= 0", "finite and not negative")
FRACTION = Domain("float32", "0 <= {0} <= 1", "from 0 to 1")
PIXEL_OFFSET = Domain("float32", "{0} == 0 or {0} == 1", "0, or 1 to add a pixel to each side")
THRESHOLD = Domain("float32", "not isnan({0})", "a number, or infinite")
LOWEST_SCORE = Domain("float32", "1", "any value; NaN lets nothing pass")  # which is the next float above infinity
