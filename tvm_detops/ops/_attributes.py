"""Checks that an operator makes once, when it is created. Each returns the value in its plain form."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from numbers import Real
from typing import Any, TypeVar

import numpy as np

from tvm_detops.runtime.tensors import Shape
from tvm_detops.spec.errors import suggestion

Made = TypeVar("Made")


def plain(value: Any) -> Any:
    """Arrays, tensors and lists as Python numbers and tuples."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    return tuple(map(plain, value)) if isinstance(value, list | tuple | range) else value


def number(name: str, value: Any, lowest: float = -math.inf, highest: float = math.inf) -> float:
    value = plain(value)
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if value != value:
        raise ValueError(f"{name} must be a number, not NaN")
    if not lowest <= value <= highest:  # type: ignore[operator]
        bounds = f"at least {lowest}" if highest == math.inf else f"from {lowest} to {highest}"
        raise ValueError(f"{name} must be {bounds}, not {value}")
    try:
        return float(value)
    except OverflowError:
        raise ValueError(f"{name} is too large for a float") from None


def finite(name: str, value: Any, lowest: float = -math.inf) -> float:
    result = number(name, value, lowest)
    if math.isinf(as_stored(result)):
        raise ValueError(f"{name} must be finite in float32, not {result}")
    return result


def positive(name: str, value: Any) -> float:
    result = finite(name, value)
    if as_stored(result) <= 0:
        raise ValueError(f"{name} must be positive, not {plain(value)}")
    return result


def integer(name: str, value: Any, lowest: int = 0, highest: float = math.inf) -> int:
    if not number(name, value, lowest, highest).is_integer():
        raise TypeError(f"{name} must be an integer, not {plain(value)}")
    return int(plain(value))


def flag(name: str, value: Any) -> bool:
    if plain(value) not in (False, True):
        raise TypeError(f"{name} must be true or false, not {value!r}")
    return bool(value)


def one_of(name: str, value: Any, options: Sequence[str]) -> str:
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"{name} cannot be {value!r}; {suggestion(str(value), options)}")
    return value


def each(name: str, values: Any, check: Callable[[str, Any], Made], length: int | None = None) -> tuple[Made, ...]:
    items = plain(values)
    if not isinstance(items, tuple):
        raise TypeError(f"{name} must be a list, not {values!r}")
    if length is not None and len(items) != length:
        raise ValueError(f"{name} must have {length} values, not {len(items)}")
    return tuple(check(f"{name}[{index}]", item) for index, item in enumerate(items))


def shape(name: str, value: Any) -> Shape:
    return each(f"the shape of {name}", value, integer)


def as_stored(value: float) -> float:
    """Rounded to float32, as a kernel sees it."""
    with np.errstate(over="ignore"):
        return float(np.float32(value))


def lowest_score_above(threshold: float | None) -> float:
    """What a kernel takes for `score > threshold`. It keeps `score >= lowest`, which no score is if that is NaN."""
    if threshold is None:
        return -math.inf
    stored = as_stored(threshold)
    with np.errstate(over="ignore"):
        return math.nan if stored == math.inf else float(np.nextafter(np.float32(stored), np.float32(math.inf)))


def settle(operator: object, **values: Any) -> None:
    """Sets attributes of a frozen object while it is being created."""
    vars(operator).update(values)


class _NotPlainError(TypeError):
    pass


def _is_plain(values: Iterable[Any]) -> bool:
    return all(_is_plain(value) if type(value) is tuple else not hasattr(value, "tolist") for value in values)


def cached(create: Callable[..., Made]) -> Callable[..., Made]:
    """`create`, remembered by the values of its arguments, so that a plain function checks attributes only once."""

    @lru_cache(maxsize=256, typed=True)
    def remembered(*values: Any) -> Made:
        if not _is_plain(values):  # a tensor hashes by identity, and may change afterwards
            raise _NotPlainError
        return create(*values)

    def lookup(*values: Any) -> Made:
        try:
            return remembered(*values)
        except TypeError:
            pass
        try:
            return remembered(*plain(values))
        except TypeError:
            pass
        return create(*values)  # to raise the error that names the attribute

    return lookup
