"""When a pipeline examines its outputs: once for each shape, on the first that are not a constant warm-up."""

from collections.abc import Hashable, Sequence, Set
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from tvm_detops.ops._quantized import Quantized, unwrapped
from tvm_detops.pipelines._reading import Reader
from tvm_detops.pipelines._runs import MisfitError
from tvm_detops.runtime.calls import inputs_of
from tvm_detops.runtime.forks import delaying_forks
from tvm_detops.runtime.gpu.libraries import gpu_holding
from tvm_detops.runtime.memo import Memo
from tvm_detops.runtime.tensors import Shape, Tensor, as_array
from tvm_detops.spec.call import Filled

if TYPE_CHECKING:
    from tvm_detops.pipelines._checks.evidence import Output, Size


class Examiner(Reader):
    """The checks are imported when they are first needed, since a program's start should not wait for them."""

    _CHECKS: ClassVar[str]  # a module of `_checks`, and a `Checks` in it

    @cached_property
    def _examined(self) -> Memo[Hashable, set[Any]]:
        """For each shape whose outputs have passed: None, and each input size that a geometry passed with."""
        return Memo(4096)

    def _examine_once(
        self, tensors: Sequence[Tensor], converted: Sequence[Any], input_sizes: Set[Any]
    ) -> tuple[Filled, ...] | None:
        """The conditions on which later calls like this one need no examination, or None if they all do."""
        # Scales are no part of the key, since a stream's may change with each frame.
        key, sizes = tuple((one.shape, unwrapped(one).dtype) for one in converted), {None, *input_sizes}
        if not self.check or sizes <= (examined := self._examined.get(key, set())):
            return ()
        if (gpu := gpu_holding(unwrapped(tensors[0]))) and gpu.is_capturing():
            return None
        arrays = self._on_host(tensors)
        heads = [unwrapped(one) for one in converted[: len(arrays) - self._other_tensors]]
        if all(map(is_constant, arrays[: len(heads)])):
            filled = (Filled(slot, head.ravel()[:1].tobytes()) for slot, head in enumerate(heads) if head.size)
            return None if gpu else tuple(filled)
        unseen = sorted(size for size in sizes - examined if size)
        if not self._examine(tensors, arrays, unseen, bool(examined)) and not examined:
            return None
        self._examined.keep(key, examined | sizes)
        return ()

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

        read = [
            self._converted(Quantized(array, one.scale, one.zero_point) if isinstance(one, Quantized) else array, index)
            for index, (one, array) in enumerate(zip(tensors, arrays, strict=True))
        ]
        types = [self._with_scale(one) for one in inputs_of(read) if one]
        return [
            Output(unwrapped(one), given, known.scale or None, known.zero_point)
            for one, given, known in zip(read, arrays, types, strict=True)
        ]


def is_constant(array: Any) -> bool:
    """Not if it is NaN. Bits are compared, since NumPy is slow in float16."""
    if not array.size:
        return True
    values = array.ravel("K")
    bits = values.view(f"u{values.itemsize}") if values.itemsize <= 8 else values
    return bool(values[0] == values[-1] and bits.min() == bits.max())
