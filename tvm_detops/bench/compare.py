"""Whether two answers agree. Each function returns what differs, or None."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def as_arrays(outputs: Any) -> list[NDArray[Any]]:
    """Any library's outputs, however nested, in one flat list. Those that were not asked for are left out."""
    if isinstance(outputs, list | tuple):
        return [array for output in outputs if output is not None for array in as_arrays(output)]
    return [outputs.cpu().numpy() if hasattr(outputs, "numpy") else np.asarray(outputs)]


def indices_differ(ours: Any, theirs: Any) -> str | None:
    [ours], [theirs] = as_arrays(ours), as_arrays(theirs)
    if np.array_equal(ours, theirs):
        return None
    return f"keeps {len(theirs)} boxes to our {len(ours)}, and {len(np.setxor1d(ours, theirs))} are not in both"


def arrays_differ(ours: Any, theirs: Any, slack: float = 1e-6) -> str | None:
    """`slack` is relative to an output's largest value: a corner near 0 is the difference of two large numbers."""
    for index, (mine, other) in enumerate(zip(as_arrays(ours), as_arrays(theirs), strict=True)):
        if mine.shape != other.shape:
            return f"output {index} has the shape {other.shape} to our {mine.shape}"
        is_exact = mine.dtype.kind in "iu"
        tolerance = slack * np.abs(mine).max(initial=0)
        if not (np.array_equal(mine, other) if is_exact else np.allclose(mine, other, rtol=1e-5, atol=tolerance)):
            return f"output {index} differs"
    return None


def detections_differ(ours: Any, theirs: Any) -> str | None:
    """For a first output with rows of (class, score, corners), which each library orders in its own way."""

    def in_order(outputs: Any) -> list[Any]:
        rows = as_arrays(outputs)[0]
        return np.hsplit(rows[np.lexsort((-rows[:, 1], rows[:, 0]))], [1, 2])

    return arrays_differ(in_order(ours), in_order(theirs))
