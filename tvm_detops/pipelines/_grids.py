"""What the families share whose heads are grids."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from tvm_detops.pipelines._pipeline import Pipeline
from tvm_detops.runtime.tensors import Shape

if TYPE_CHECKING:
    from tvm_detops.pipelines._checks.evidence import Contradiction, Evidence, Size


class GridPipeline(Pipeline):
    """A family whose heads are grids of cells, and so tell the input's size."""

    def _usual_grid(self, stride: int, why: str) -> Shape:
        width, height = self._needed_input_size(why)
        return -(-height // stride), -(-width // stride)

    def _size_contradictions(self, evidence: "Evidence", size: "Size") -> Iterator["Contradiction"]:
        from tvm_detops.pipelines._checks import grids

        return grids.size_contradictions(evidence, size)

    def _stated_size(self, shapes: Sequence[Shape]) -> Sequence[int] | None:
        return self._input_size_for(shapes)

    def _input_size_for(self, shapes: Sequence[Shape]) -> Sequence[int]:
        grids = sorted(
            (int(run.geometry[2]), (run.anchors // max(run.width, 1), run.width)) for run in self._read(shapes).runs
        )
        if self.input_size and all(grid == self._usual_grid(stride, "") for stride, grid in grids):
            return self.input_size
        stride, (height, width) = grids[0]
        return width * stride, height * stride
