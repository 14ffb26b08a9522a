"""A plan's rules, checked in Python."""

import math
import re
from collections.abc import Mapping
from functools import cache
from types import CodeType
from typing import Any

from tvm_detops.spec.limits import check_limit
from tvm_detops.spec.registry import KERNELS
from tvm_detops.spec.rules import Limit, Rule, Rules, names_in

_FUNCTIONS = {"isnan": math.isnan, "isfinite": math.isfinite, "is_whole": float.is_integer}


@cache
def _checked(kernel: str, known: tuple[str, ...], only_limits: bool) -> tuple[list[Rule | Limit], CodeType]:
    """The rules that name nothing else, and one expression for them all."""
    words = {*known, *_FUNCTIONS, "and", "or", "not", "if", "else"}
    plan = KERNELS[kernel].plan
    stated: Rules = [rule for rule in plan.rules if isinstance(rule, Limit)] if only_limits else plan.all_rules
    rules = [rule for rule in stated if names_in(rule.condition) <= words]
    return rules, compile(" and ".join(f"({rule.condition})" for rule in rules) or "True", kernel, "eval")


def check_rules(
    kernel: str, values: Mapping[str, Any], names: Mapping[str, str] = {}, only_limits: bool = False
) -> None:
    """Those on these settings and sizes. `names` has the caller's name for each argument, where it is another.

    A call that runs no kernel need only keep within the limits.
    """
    rules, all_hold = _checked(kernel, tuple(values), only_limits)
    if eval(all_hold, _FUNCTIONS, values):
        return
    rule = next(rule for rule in rules if not eval(rule.condition, _FUNCTIONS, values))
    text = rule.what if isinstance(rule, Limit) else rule.meaning or f"the kernel {kernel} needs {rule.condition}"
    text = re.sub(r"`(\w+)`", lambda quoted: names.get(quoted[1], quoted[1]), text)
    if isinstance(rule, Limit):
        check_limit(text, eval(rule.size, _FUNCTIONS, values), rule.most)
    found = (f"{names.get(name, name)} is {values[name]}" for name in values if name in names_in(rule.condition))
    raise ValueError(f"{text}, but {' and '.join(found)}")
