"""The libraries that the caller's program has imported, and whose objects it may therefore pass."""

import sys
from typing import Any


def imported(name: str) -> Any:
    """The module, or None. One that a thread is still importing is in `sys.modules` already, but lacks its names."""
    if (module := sys.modules.get(name)) is None:
        return None
    return None if getattr(getattr(module, "__spec__", None), "_initializing", False) else module
