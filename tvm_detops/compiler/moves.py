"""The paths that a bundle remembers, which must outlive a move or a copy of the project that holds it."""

import os
from pathlib import Path


def full_path(path: Path) -> str:
    """A last link is not followed: its own name and place count, and it may later point elsewhere."""
    return os.path.normpath(path.parent.resolve() / path.name)


def followed(path: str, old_bundle: str, bundle: Path) -> str:
    """Where `path` is now, if it was stored while `bundle` was at `old_bundle`: moved with it, or else left behind."""
    moved = os.path.normpath(bundle.resolve() / os.path.relpath(path, old_bundle))
    return path if os.path.exists(path) and not os.path.exists(moved) else moved  # noqa: PTH110, never fails
