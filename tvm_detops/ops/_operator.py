"""The bases of the operators' classes."""

import math
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from tvm_detops.ops._devices import gpu_of
from tvm_detops.ops._launch import Launch
from tvm_detops.ops._precision import in_precision
from tvm_detops.ops._stored import Quantized, unwrapped
from tvm_detops.runtime.gpu.libraries import Gpu
from tvm_detops.runtime.memo import Memo
from tvm_detops.runtime.tensors import FLOAT32, Array, Shape, Tensor, as_float64, as_floats, shape_of

LARGE = 2**22  # elements; no limit on a tensor's size is lower


class Configured:
    """A frozen dataclass of attributes, which is called with tensors."""

    _BOX_LISTS: ClassVar[tuple[int, ...]] = ()  # positions of the tensors where an empty list stands for no boxes
    output_shapes: Any

    def __post_init__(self) -> None:
        """Checks the attributes, and derives what calls need from them."""

    def __getstate__(self) -> dict[str, Any]:
        """The attributes alone, since what a call leaves behind cannot be pickled."""
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes)
        self.__post_init__()

    @cached_property
    def _within_limits(self) -> Memo[Hashable, bool]:
        return Memo()

    def _check_if_large(self, *tensors: Tensor) -> None:
        """Converting a large tensor takes time and memory, so a call that its shapes rule out is refused first."""
        for tensor in tensors:
            array = tensor.data if type(tensor) is Quantized else tensor
            if (array.size if type(array) is np.ndarray else array is not None and _elements(array)) > LARGE:
                break
        else:
            return
        try:
            shapes = tuple(self._shape(position, unwrapped(tensor)) for position, tensor in enumerate(tensors))
        except (TypeError, ValueError):
            return  # one is no tensor, which converting it says by name
        if shapes not in self._within_limits:
            self.output_shapes(*shapes)
            self._within_limits.keep(shapes, True)

    def _shape(self, position: int, tensor: Tensor) -> Shape | None:
        shape = None if tensor is None else tuple(getattr(tensor, "shape", None) or shape_of(tensor, ""))
        return (0, 4) if shape == (0,) and position in self._BOX_LISTS else shape


def _elements(tensor: Tensor) -> int:
    if hasattr(tensor, "shape"):
        return int(math.prod(tensor.shape))
    return LARGE + 1 if hasattr(tensor, "__array__") or hasattr(tensor, "__dlpack__") else 0  # it may be that large


class Operator(Configured):
    """It checks each combination of shapes once, and remembers the launch that it leads to."""

    def _prepare(self, *key: Any) -> Launch:
        """Checks the shapes. The key is those, and whatever else chooses the kernel or sizes its outputs."""
        raise NotImplementedError

    @cached_property
    def _launches(self) -> Memo[Hashable, Launch]:
        return Memo()

    def _launch(self, *key: Hashable) -> Launch:
        return self._launches.get(key) or self._launches.keep(key, self._prepare(*key))


class PackedOperator(Operator):
    """Its results have a row for each detection of the batch, and so a length that depends on the data."""

    padded: bool
    _READERS: ClassVar[Sequence[tuple[str, Callable[[Tensor, str], Array]]]]  # of the tensors that `_read` takes

    def _read(self, *tensors: Tensor) -> tuple[Launch, Gpu | None, Sequence[Array], bool]:
        """The launch for their shapes, their device, their arrays, and whether those are the tensors themselves."""
        key: tuple[Shape, ...] = ()
        for tensor in tensors:
            if not (type(tensor) is np.ndarray and tensor.dtype is FLOAT32 and tensor.flags.carray):
                break
            key += (tensor.shape,)
        else:
            return self._launches.get(key) or self._launch(*key), None, tensors, True
        self._check_if_large(*tensors)
        named = {name: tensor for (name, _), tensor in zip(self._READERS, tensors, strict=True)}
        gpu, arrays = gpu_of(**named), [as_floats(named[name], name, read) for name, read in self._READERS]
        launch = self._launch(*(shapes := [array.shape for array in arrays]))
        if all(array.dtype is FLOAT32 for array in arrays):
            return launch, gpu, arrays, False
        if more := self._key_in_float64(tensors, arrays):
            return self._launch(*shapes, *more), gpu, [*map(as_float64, arrays)], False
        return launch, gpu, [in_precision("float32", array) for array in arrays], False

    def _key_in_float64(self, tensors: Sequence[Tensor], arrays: Sequence[Array]) -> tuple[Hashable, ...]:
        """What `_prepare` takes after the shapes if these need float64, and otherwise nothing."""
        return ()

    def _shapes(self, launch: Launch) -> tuple[Shape, ...]:
        """For an operator that has no counts of its own, and so gains one when padded."""
        return (*launch.shapes[:-1], ()) if self.padded else launch.shapes[:-1]
