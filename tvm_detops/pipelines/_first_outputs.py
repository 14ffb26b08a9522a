"""When a pipeline examines its outputs: once for each shape, on the first that are not a constant warm-up."""

from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from tvm_detops.ops._stored import Quantized, unwrapped
from tvm_detops.pipelines._geometry import Geometry
from tvm_detops.pipelines._reading import Reader
from tvm_detops.pipelines._runs import MisfitError
from tvm_detops.runtime.forks import delaying_forks
from tvm_detops.runtime.gpu.libraries import gpu_holding
from tvm_detops.runtime.memo import Memo
from tvm_detops.runtime.tensors import Shape, Tensor, as_array

if TYPE_CHECKING:
    from collections.abc import Iterator

    from tvm_detops.pipelines._checks.evidence import Contradiction, Evidence, Output, Size

# Empty until a shape's outputs have passed. It then holds None, and each input size that a geometry passed with.
Examined = set[Any]


class Examiner(Reader):
    """The checks are imported when they are first needed, since a program's start should not wait for them."""

    def _contradictions(self, evidence: "Evidence", is_mapped: bool) -> "Iterator[Contradiction]":
        raise NotImplementedError

    def _size_contradictions(self, evidence: "Evidence", size: "Size") -> "Iterator[Contradiction]":
        """With a geometry that was made for an input of this size."""
        raise NotImplementedError

    def _seems_trained(self, evidence: "Evidence") -> bool:
        """Few anchors pass. This is no proof, either way."""
        raise NotImplementedError

    def _is_telling(self, evidence: "Evidence") -> bool:
        """Whether a contradiction could have shown."""
        return True

    @cached_property
    def _examined_shapes(self) -> Memo[Hashable, Examined]:
        return Memo(4096)

    def _examined(self, arrays: Sequence[Any]) -> Examined | None:
        """Scales are no part of the key, since a stream's may change with each frame."""
        key = tuple((array.shape, array.dtype) for array in arrays)
        if not self.check:
            return None
        return self._examined_shapes[key] if key in self._examined_shapes else self._examined_shapes.keep(key, set())

    def _examine_once(self, examined: Examined, tensors: Sequence[Tensor], geometry: Any) -> None:
        geometries = [geometry] if isinstance(geometry, Geometry) else geometry or ()
        sizes = {one._input_size for one in geometries} | {None}
        if sizes <= examined or ((gpu := gpu_holding(unwrapped(tensors[0]))) and gpu.is_capturing()):
            return
        arrays = self._on_host(tensors)
        if all(map(is_constant, arrays[: len(arrays) - self._other_tensors])):
            return
        if (
            self._examine(tensors, arrays, sorted(size for size in sizes - examined if size), bool(examined))
            or examined
        ):
            examined |= sizes

    def _examine_sample(self, tensors: Sequence[Tensor]) -> None:
        """For a header, whose geometries are made for `input_size`. Even constant tensors tell by their shapes."""
        if self.check:
            arrays, size = self._on_host(tensors), self._stated_size([unwrapped(one).shape for one in tensors])
            is_blank = all(map(is_constant, arrays[: len(arrays) - self._other_tensors]))
            self._examine(tensors, arrays, [size] if size else [], only_sizes=is_blank)

    def _stated_size(self, shapes: Sequence[Shape]) -> Sequence[int] | None:
        return self.input_size

    @delaying_forks()
    def _examine(
        self, tensors: Sequence[Tensor], arrays: Sequence[Any], sizes: Sequence["Size"], only_sizes: bool
    ) -> bool:
        from tvm_detops.pipelines._checks.examination import examine

        return examine(self, self._outputs(tensors, arrays), sizes, only_sizes)

    @delaying_forks()
    def _advice(self, misfit: MisfitError, shapes: Sequence[Shape], heads: Sequence[Tensor]) -> str:
        from tvm_detops.pipelines._checks.misfits import misfit_advice

        gpu = gpu_holding(unwrapped(heads[0])) if heads else None
        arrays = [] if self._other_tensors or (gpu and gpu.is_capturing()) else self._on_host(heads)
        are_real = not all(map(is_constant, arrays))
        return misfit_advice(self, misfit, shapes, self._outputs(heads, arrays) if are_real else [])

    def _on_host(self, tensors: Sequence[Tensor]) -> list[Any]:
        arrays = [as_array(unwrapped(tensor), f"head {index}") for index, tensor in enumerate(tensors)]
        return [array if isinstance(array, np.ndarray) else array.gpu.download(array.tensor) for array in arrays]

    def _outputs(self, tensors: Sequence[Tensor], arrays: Sequence[Any]) -> list["Output"]:
        from tvm_detops.pipelines._checks.evidence import Output

        outputs = []
        for index, (tensor, array) in enumerate(zip(tensors, arrays, strict=True)):
            is_plain = not isinstance(tensor, Quantized)
            read = self._stored(array if is_plain else Quantized(array, tensor.scale, tensor.zero_point), index)
            outputs.append(Output(read.array, array, *read.arguments[1:3]))
        return outputs


def is_constant(array: Any) -> bool:
    """Not if it is NaN. Bits are compared, since NumPy is slow in float16."""
    if not array.size:
        return True
    values = array.ravel("K")
    bits = values.view(f"u{values.itemsize}") if values.itemsize <= 8 else values
    return bool(values[0] == values[-1] and bits.min() == bits.max())
