"""A package's names, imported on first use, so that a program pays only for those that it takes."""

import sys
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from typing import Any

from tvm_detops.runtime.forks import delaying_forks


def lazy_names(
    package: str, homes: Mapping[str, Sequence[str]]
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """The package's `__getattr__` and `__dir__`. `homes` has each module's names, or none if it is the name itself."""
    modules = {name: module for module, names in homes.items() for name in names or [module]}

    def get(name: str) -> Any:
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        with delaying_forks():
            module = import_module(f"{package}.{modules[name]}")
        value = getattr(module, name) if homes[modules[name]] else module
        setattr(sys.modules[package], name, value)
        return value

    return get, lambda: sorted({*vars(sys.modules[package]), *modules})
