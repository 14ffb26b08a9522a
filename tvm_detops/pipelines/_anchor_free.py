"""The pipelines for heads with one anchor in each cell."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Annotated, Any

from tvm_detops.ops import _attributes as check
from tvm_detops.pipelines._pipeline import GridPipeline
from tvm_detops.pipelines._runs import Expected, MisfitError, Place, Run, View, check_grids, in_sequence, view
from tvm_detops.runtime.tensors import Shape
from tvm_detops.spec.limits import MAX_BINS
from tvm_detops.spec.plans import families
from tvm_detops.spec.plans.heads import ACTIVATIONS, MAX_TENSORS

WHOLE, IGNORED = "whole", "ignored"


@dataclass(frozen=True, kw_only=True)
class _AnchorFree(GridPipeline):
    _RANKS = (4, 3)

    strides: Annotated[Sequence[int], check.list_of(check.side, may_be_empty=False)] = (8, 16, 32)
    activated: bool = False
    parts: Sequence[str] | None = None
    grouped_by: Annotated[str, check.among("head", "part")] = "head"

    def __post_init__(self) -> None:
        super().__post_init__()
        needed = [role for role, channels in self._channels().items() if channels]
        check.fields(self, parts=check.optional(check.list_of(check.among(*self._channels(), IGNORED))))
        if self.parts is not None and sorted(part for part in self.parts if part != IGNORED) != sorted(needed):
            raise ValueError(f"parts must name each of {', '.join(needed)} once, not {list(self.parts)}")
        if len(self.strides) > MAX_TENSORS:
            raise ValueError(f"strides must have at most {MAX_TENSORS} entries, not {len(self.strides)}")

    def _runs(self, shapes: Sequence[Shape], channels_first: bool) -> list[Run]:
        parts, heads = self.parts or (WHOLE,), len(self.strides)
        if len(shapes) not in (len(parts) * heads, len(parts)):
            each = f", each in {len(parts)} tensors" if len(parts) > 1 else ""
            raise MisfitError(
                f"the pipeline takes {heads} heads{each}, with strides {list(self.strides)}, or all joined, "
                f"not {len(shapes)} tensors; check strides and parts"
            )
        are_joined = len(shapes) < len(parts) * heads
        places: list[dict[str, Place]] = [{} for _ in self.strides]
        grids: dict[int, Shape] = {}
        for index, shape in enumerate(shapes):
            head, part = (
                divmod(index, len(parts)) if self.grouped_by == "head" or are_joined else divmod(index, heads)[::-1]
            )
            if parts[part] == IGNORED:
                continue
            sizes = self._channels() if parts[part] == WHOLE else {parts[part]: self._channels()[parts[part]]}
            seen = view(index, shape, self._expected(sizes, are_joined), channels_first)
            for own, grid, first in self._heads_in(seen, range(heads) if are_joined else [head]):
                places[own] |= in_sequence(seen.place.moved(anchors=first), sizes)
                if grids.setdefault(own, grid) != grid:
                    raise MisfitError(
                        f"head {index} must have the grid {grids[own]} of its other parts, not {grid}; "
                        "check parts and grouped_by, for the order of the tensors",
                        index * 4 + 1,
                    )
        check_grids([grids[head] for head in range(heads)], self.strides)
        return [
            Run(math.prod(grids[head]), places[head], grids[head][1], (stride, stride, stride, 1.0))
            for head, stride in enumerate(self.strides)
        ]

    def _expected(self, sizes: dict[str, int], are_joined: bool) -> Expected:
        channels, ranks = sum(sizes.values()), (3,) if are_joined else (4, 3)
        if "classes" not in sizes:
            return Expected(channels, f"for its {next(iter(sizes))}", None, ranks)
        return Expected(channels, f"for {self._classes} classes", lambda given: given - channels + self._classes, ranks)

    def _heads_in(self, seen: View, heads: Sequence[int]) -> list[tuple[int, Shape, int]]:
        """Each head of one tensor, with its grid and its first cell."""
        if len(seen.grid) == 2:
            usual = self._usual_grid(self.strides[heads[0]]) if self.input_size and 1 in seen.grid else ()
            return [(heads[0], usual if usual and math.prod(usual) == seen.cells else seen.grid, 0)]  # a spare axis
        if not self.input_size:
            raise MisfitError(
                "input_size must be given, since the heads' cells are flattened", seen.place.tensor * 4 + 2
            )
        grids = [self._usual_grid(self.strides[head]) for head in heads]
        *firsts, cells = accumulate(map(math.prod, grids), initial=0)
        if cells != seen.cells:
            strides, size = [self.strides[head] for head in heads], list(self.input_size or ())
            message = f"head {seen.place.tensor} must have {cells} cells, for input_size {size} and strides {strides}"
            raise MisfitError(
                f"{message}, not {seen.cells}; check those, and the order of the heads", seen.place.tensor * 4 + 3
            )
        return list(zip(heads, grids, firsts, strict=True))

    def _alternatives(self) -> list[dict[str, Any]]:
        return [{"grouped_by": "part" if self.grouped_by == "head" else "head"}]

    def _settings(self) -> dict[str, Any]:
        return {"activation": ACTIVATIONS.index("none" if self.activated else "sigmoid"), "point_shift": 0.0}

    def _usual_anchors(self) -> int | None:
        return sum(math.prod(self._usual_grid(stride)) for stride in self.strides) if self.input_size else None

    def _usual_views(self) -> list[tuple[int, Shape]]:
        sizes, grids = self._channels(), [self._usual_grid(stride) for stride in self.strides]
        if IGNORED in (self.parts or ()):
            return []
        parts = [sizes[part] for part in self.parts] if self.parts else [sum(sizes.values())]
        if self.grouped_by == "head":
            return [(channels, grid) for grid in grids for channels in parts]
        return [(channels, grid) for channels in parts for grid in grids]


@dataclass(frozen=True, kw_only=True)
class DflPipeline(_AnchorFree):
    """Raw heads of YOLOv8, YOLO11 and the like, [N, 4 * bins + classes, H, W] or NHWC, which give each side as bins.

    A head's cells may be flattened, and all heads joined into one tensor; both need `input_size`. `Pipeline` lists the
    other options.

    Attributes:
        strides: of the heads, in the order in which the call gives them.
        bins: for each of left, top, right and bottom. With 1, the channels are the distances themselves, in cells.
        activated: the network has applied the sigmoid to the classes and the keypoints' confidences.
        parts: if a head is several tensors, their order: of "boxes", "classes", "extras" and "ignored".
        grouped_by: "head" if a head's parts come together, or "part" if the same part of every head does.
    """

    _NAME, _FAMILY, _CHECKS = "yolo_dfl", families.DFL, "grids.DFL"

    bins: Annotated[int, check.whole(1, MAX_BINS)] = 16

    def _channels(self) -> dict[str, int]:
        return {"boxes": 4 * self.bins, "classes": self._classes, "extras": self._extra_width}

    def _alternatives(self) -> list[dict[str, Any]]:
        return [*super()._alternatives(), *({"bins": bins} for bins in (16, 1, 17, 8))]

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | {"point_gain": 2.0}


@dataclass(frozen=True, kw_only=True)
class YoloxPipeline(_AnchorFree):
    """YOLOX's heads, [N, 5 + classes, H, W] or NHWC, or its usual export, [N, cells of all heads, 5 + classes].

    It takes the options of `DflPipeline` but `bins`. `activated` is true by default, as its exports are, and `parts`
    also has "objectness".
    """

    _NAME, _FAMILY, _CHECKS = "yolox", families.YOLO, "grids.YOLOX"

    activated: bool = True

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | {
            "box_sigmoid": False,
            "squares_sides": False,
            "objectness_is_score": False,
            "iou_factor": 0.0,
            "point_gain": 1.0,
        }
