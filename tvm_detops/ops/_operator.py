"""The bases of the operators' classes."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import fields
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from tvm_detops.ops import _attributes as check
from tvm_detops.ops._devices import gpu_of
from tvm_detops.ops._operands import Operand
from tvm_detops.ops._precision import in_precision
from tvm_detops.ops._quantized import Quantized, unwrapped
from tvm_detops.ops._tensor_checks import box_rows
from tvm_detops.runtime.calls import Calls, Runner, inputs_of
from tvm_detops.runtime.gpu.libraries import Gpu
from tvm_detops.runtime.memo import Memo
from tvm_detops.runtime.tensors import (
    FLOAT32,
    FLOAT64,
    Array,
    Shape,
    Tensor,
    is_torch,
    like,
    shape_of,
)
from tvm_detops.spec.call import Call, Input, Rows, Total, leaves

LARGE = 2**22  # elements; no limit on a tensor's size is lower


class Configured(check.Checked):
    """A frozen dataclass of attributes, which is called with tensors."""

    _operands: Sequence[Operand] = ()  # set in `__post_init__` if they depend on the attributes
    _cached: ClassVar[Any]  # from its fields in order to a kept object, so that a plain function checks them once
    output_shapes: Any

    def __init_subclass__(cls) -> None:
        def create(*values: Any) -> Configured:
            return cls(**{field.name: value for field, value in zip(fields(cls), values, strict=False)})  # type: ignore[arg-type]

        cls._cached = check.remembered(create)

    def __getstate__(self) -> dict[str, Any]:
        """The attributes alone, since what a call leaves behind cannot be pickled."""
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes)
        self.__post_init__()

    @cached_property
    def _calls(self) -> Calls:
        return Calls(Quantized)

    @cached_property
    def _fitting_shapes(self) -> Memo[Hashable, bool]:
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
        self._check_shapes(*shapes)

    def _check_shapes(self, *shapes: Shape | None) -> None:
        if shapes not in self._fitting_shapes:
            self.output_shapes(*shapes)
            self._fitting_shapes.keep(shapes, True)

    def _shape(self, position: int, tensor: Tensor) -> Shape | None:
        shape = None if tensor is None else tuple(getattr(tensor, "shape", None) or shape_of(tensor, ""))
        is_box_list = position < len(self._operands) and self._operands[position].is_box_list
        return (0, 4) if shape == (0,) and is_box_list else shape


def _elements(tensor: Tensor) -> int:
    if hasattr(tensor, "shape"):
        return int(math.prod(tensor.shape))
    return LARGE + 1 if hasattr(tensor, "__array__") or hasattr(tensor, "__dlpack__") else 0  # it may be that large


class Operator(Configured):
    """It binds its inputs' shapes and types to a `Call`, once for each. Tensors that no call takes are converted."""

    _LIKE: ClassVar[int] = 0  # the results are of the same library as this input

    def _bind(self, *inputs_and_options: Any) -> Call:
        """Checks the shapes. It takes an `Input` or None for each input, and then any `_options`."""
        raise NotImplementedError

    def _options(self, /, *arrays: Any, **_: Any) -> tuple[Hashable, ...]:
        """What the call depends on besides the inputs' shapes and types, from the arrays as they were read."""
        return ()

    def _check_values(self, /, *arrays: Any, **_: Any) -> None:
        """Those that the bound call's conditions stand for. The shapes have been checked."""

    @cached_property
    def _names(self) -> list[str]:
        return [operand.name for operand in self._operands]

    def _run(self, *tensors: Tensor) -> Any:
        found = self._calls.run_known((), *tensors)
        return self._run_converted(*tensors) if found is None else found

    def _run_converted(self, *tensors: Tensor) -> Any:
        self._check_if_large(*tensors)
        gpu = gpu_of(**dict(zip(self._names, tensors, strict=True)))
        found = self._convert(gpu, *tensors)
        return found if gpu or not is_torch(given := unwrapped(tensors[self._LIKE])) else results_like(given, found)

    def _convert(self, gpu: Gpu | None, /, *tensors: Any, **_: Any) -> Any:
        """Makes the call on arrays that the kernels take."""
        arrays = self._read(tensors)
        options, arrays = self._options(*arrays), self._in_one_precision(tensors, arrays)
        run = self._runner(gpu, arrays, *options)
        for operand, tensor, array in zip(self._operands, tensors, arrays, strict=True):
            if operand.check_rounding and array is not tensor:
                operand.check_rounding(tensor, operand.name)
        self._check_values(*arrays)
        return run(*arrays)

    def _read(self, tensors: Sequence[Tensor]) -> list[Array]:
        arrays = []
        for operand, tensor in zip(self._operands, tensors, strict=True):
            array = None if tensor is None and operand.is_optional else operand.read(tensor, operand.name)
            arrays.append(box_rows(array) if operand.is_box_list else array)
        return arrays

    def _in_one_precision(self, tensors: Sequence[Tensor], arrays: list[Array]) -> list[Array]:
        if FLOAT64 not in [getattr(array, "dtype", FLOAT32) for array in arrays]:
            return arrays
        self._check_shapes(*(getattr(array, "shape", None) for array in arrays))
        return in_precision(self._needs_float64(tensors, arrays), arrays)

    def _needs_float64(self, tensors: Sequence[Tensor], arrays: Sequence[Array]) -> bool:
        read = zip(self._operands, tensors, arrays, strict=True)
        return any(operand.needs_float64(tensor, array) for operand, tensor, array in read)

    def _runner(self, gpu: Gpu | None, arrays: Sequence[Any], *options: Hashable) -> Runner:
        """A call with no options goes on to serve `_run` for arrays like these, whose values meet its conditions."""
        if runner := self._calls.find(gpu, options, arrays):
            return runner
        inputs = inputs_of(arrays)
        return self._calls.ready(gpu, options, self._bind(*inputs, *options)._replace(inputs=inputs))

    def _result_shapes(self, *shapes: Any) -> tuple[Shape, ...]:
        arrays = (one for one in leaves(bind_shapes(self, *shapes).result) if type(one) in (Rows, Total, np.ndarray))
        return tuple(getattr(one, "shape", ()) for one in arrays)


def bind_shapes(operator: Operator, *shapes: Any) -> Call:
    """The call for float32 inputs of these shapes."""
    named = enumerate(zip(operator._names, shapes, strict=True))
    return operator._bind(
        *(None if one is None else Input(slot, check.shape(name, one)) for slot, (name, one) in named)
    )


def results_like(given: Tensor, found: Any) -> Any:
    """With each array as a tensor of the given one's library."""
    if type(found) is np.ndarray:
        return like(given, found)
    if isinstance(found, Quantized):
        return Quantized(like(given, found.data), found.scale, found.zero_point)
    if isinstance(found, list):
        return [results_like(given, one) for one in found]
    return type(found)(*(results_like(given, one) for one in found)) if isinstance(found, tuple) else found
