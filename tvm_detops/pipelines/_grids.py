"""What the families share whose heads are grids."""

from collections.abc import Sequence

from tvm_detops.pipelines._pipeline import Pipeline
from tvm_detops.runtime.tensors import Shape


class GridPipeline(Pipeline):
    """A family whose heads are grids of cells, and so tell the input's size."""

    def _usual_grid(self, stride: int) -> Shape:
        if not self.input_size:
            raise ValueError("it does not give input_size")
        width, height = self.input_size
        return -(-height // stride), -(-width // stride)

    def _stated_size(self, shapes: Sequence[Shape]) -> Sequence[int] | None:
        return self._input_size_for(shapes)

    def _input_size_for(self, shapes: Sequence[Shape]) -> Sequence[int]:
        grids = sorted(
            (int(run.geometry[2]), (run.anchors // max(run.width, 1), run.width)) for run in self._read(shapes).runs
        )
        if self.input_size and all(grid == self._usual_grid(stride) for stride, grid in grids):
            return self.input_size
        stride, (height, width) = grids[0]
        return width * stride, height * stride
