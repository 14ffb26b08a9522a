"""Flattened cells can be folded into grids in several ways. Only in the right one is a cell like the one below."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from tvm_detops.pipelines._checks.evidence import Contradiction, Evidence, Values, finite_or_zero
from tvm_detops.pipelines._checks.sizes import LONGEST
from tvm_detops.pipelines._runs import Run
from tvm_detops.runtime.tensors import Shape

if TYPE_CHECKING:
    from tvm_detops.pipelines._anchor_free import _AnchorFree

_COMPARED = 4096  # anchors, for a first look
_SIDES = np.arange(32, 4097, 32)  # of the inputs that networks take


def sizes_with_cells(pipeline: "_AnchorFree", shapes: Sequence[Shape]) -> list[list[int]]:
    """The input sizes, squarest first, at which the finest head, or all together, have the length of some axis."""
    lengths = [side // pipeline._each_cell for shape in shapes for side in shape if side >= max(shape)]
    levels = [np.outer(cells := -(-_SIDES // stride), cells) for stride in sorted(pipeline.strides)]
    fits = (levels[0] == max(lengths, default=0)) | (sum(levels) == max(lengths, default=0))
    sizes = [size for size in _SIDES[np.argwhere(fits)].tolist() if max(size) <= LONGEST * min(size)]
    return sorted(sizes, key=lambda size: (max(size), size[1]))


def misfolded(pipeline: "_AnchorFree", evidence: Evidence) -> Iterator[Contradiction]:
    shapes = [one.array.shape for one in evidence.outputs]
    if not pipeline.input_size or not evidence.is_dense("boxes") or all(len(shape) > 3 for shape in shapes):
        return
    size, values = list(pipeline.input_size), finite_or_zero(evidence.boxes)
    finest = max(evidence.runs, key=lambda run: run.anchors)
    first = sum(run.anchors for run in evidence.runs[: evidence.runs.index(finest)])
    cells, stride = values[first : first + finest.anchors][:_COMPARED], int(finest.geometry[2])

    def repeats_after(width: int) -> bool:
        """Stripes or tiles in a picture make some wrong widths smooth too, but only a row's length stands out."""
        own, *beside = (_mean_step(cells, (width + shift) * finest.each_cell) for shift in (0, -3, 3))
        return own < 0.9 * min(beside)

    sizes = [] if repeats_after(finest.width) else [size[::-1], *sizes_with_cells(pipeline, shapes)]
    mends: list[dict[str, Any]] = [{"input_size": one} for one in sizes if repeats_after(-(-one[0] // stride))]
    best, least = None, 0.8 * _roughness(values, evidence.runs)
    for mend in (*mends, {"strides": list(pipeline.strides)[::-1]}):
        with suppress(ValueError):
            if (roughness := _roughness(values, replace(pipeline, **mend)._fit(shapes).runs)) < least:
                best, least = mend, roughness
    if best:
        hint = "; sizes are width first" if best.get("input_size") == size[::-1] else ""
        yield Contradiction(f"the flattened cells do not follow the grids of input_size and strides{hint}", [best])


def _mean_step(values: Values, lag: int) -> float:
    return float(np.abs(values[lag:] - values[:-lag]).mean()) if 0 < lag < len(values) else math.nan


def _roughness(values: Values, runs: Sequence[Run]) -> float:
    parts = np.split(values, np.cumsum([run.anchors for run in runs[:-1]], dtype=int))
    rows = [run.width * run.each_cell for run in runs]
    steps = [np.abs(part[row:] - part[:-row]) for part, row in zip(parts, rows, strict=True)]
    return float(np.concatenate(steps).mean()) if any(map(len, steps)) else math.nan
