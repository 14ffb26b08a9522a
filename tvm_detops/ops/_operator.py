"""The bases of the operators' classes, and what they declare of their tensors."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import fields
from functools import cached_property, partial
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy import ndarray

from tvm_detops.ops import _attributes as check
from tvm_detops.ops._inputs import Quantized, box_rows, gpu_of, in_storage, refuse_gradients, unwrapped
from tvm_detops.ops._precision import in_precision, is_float64, needs_float64
from tvm_detops.runtime.calls import Calls, Runner, inputs_of
from tvm_detops.runtime.gpu.libraries import Gpu
from tvm_detops.runtime.memo import Memo
from tvm_detops.runtime.recording import is_recorded, outside_graphs
from tvm_detops.runtime.tensors import (
    FLOAT32,
    INT32,
    Array,
    Shape,
    Tensor,
    as_floats,
    as_integers,
    as_real,
    is_torch,
    like,
    numpy_views,
    shape_of,
)
from tvm_detops.spec.call import Call, Input, Rows, Total, leaves

LARGE = 2**22  # elements; no limit on a tensor's size is lower
_NUMPY_TYPES = {np.ndarray, type(None)}


def as_network_floats(value: Tensor, name: str) -> Array:
    """As `as_floats`, but 8- and 16-bit integers are refused, since they lack their scale."""
    return as_floats(value, name, as_real)


class Operand(NamedTuple):
    """How to read an input that no bound call takes as it is. Floats become float32, unless one `needs_float64`."""

    name: str
    read: Callable[[Tensor, str], Array] = as_floats
    is_box_list: bool = False  # an empty list stands for no boxes
    is_optional: bool = False
    needs_float64: Callable[[Tensor, Array], bool] = lambda given, array: False
    check_rounding: Callable[[Tensor, str], None] | None = None  # of the given tensor, if it had to be converted

    @classmethod
    def boxes(cls, name: str, is_box_list: bool = False, has_sides: bool = False) -> "Operand":
        """The call is in float64 if they are, or if float32 does not hold them."""
        read = partial(as_floats, has_sides=True) if has_sides else as_floats
        return cls(name, read, is_box_list, needs_float64=lambda given, array: needs_float64(array, given))

    @classmethod
    def scores(cls, name: str, is_box_list: bool = False) -> "Operand":
        """Or deltas. The call is in float64 if they are."""
        return cls(name, as_network_floats, is_box_list, needs_float64=lambda given, _: is_float64(given))

    @classmethod
    def integers(cls, name: str, is_optional: bool = False) -> "Operand":
        return cls(name, lambda value, name: as_integers(value, name, INT32), is_optional=is_optional)

    @classmethod
    def stored(cls, name: str, check_rounding: Callable[[Tensor, str], None] | None = None) -> "Operand":
        """In float32, in float16 or quantised, as it is given."""
        return cls(name, in_storage, check_rounding=check_rounding)


class Configured(check.Checked):
    """A frozen dataclass of attributes, which is called with tensors."""

    _operands: Sequence[Operand] = ()  # set in `__post_init__` if they depend on the attributes
    _cached: ClassVar[Any]  # from its fields in order to a kept object, so that a plain function checks them once
    _TABLES: ClassVar[int] = 0  # a call's last inputs that it makes itself, on the host
    output_shapes: Any

    def __init_subclass__(cls) -> None:
        def create(*values: Any) -> Configured:
            return cls(**{field.name: value for field, value in zip(fields(cls), values, strict=False)})  # type: ignore[arg-type]

        cls._cached = check.remembered(create)

    def __getstate__(self) -> dict[str, Any]:
        """The attributes alone, since what a call leaves behind cannot be pickled."""
        held = vars(self).copy()  # another thread's first call adds to them
        return {name: value for name, value in held.items() if not name.startswith("_")}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes)
        self.__post_init__()

    @cached_property
    @outside_graphs
    def _calls(self) -> Calls:
        return Calls(Quantized, self._TABLES)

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
    _REFUSES_GRADIENTS: ClassVar[bool] = False  # since its upstream computes them, and a loss would silently lack them
    _IN_TORCH: ClassVar[str] = ""  # its name in `torch.ops.tvm_detops`, if it can be in a graph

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
        if type(tensors[0].data if type(tensors[0]) is Quantized else tensors[0]) is not ndarray:
            if is_recorded(*tensors):
                return self._record(*tensors)
            if views := numpy_views(tensors):
                return results_like(tensors[0], self._run(*views))
        found = self._calls.run_known((), *tensors)
        return self._run_converted(*tensors) if found is None else found

    def _record(self, *tensors: Any) -> Any:
        """For a call that `is_recorded`."""
        if not self._IN_TORCH:
            return self._run_converted(*tensors)
        from tvm_detops.ops._torch_library import record_object

        return record_object(self, tensors)

    @outside_graphs
    def _run_converted(self, *tensors: Tensor) -> Any:
        self._check_if_large(*tensors)
        is_numpy = _NUMPY_TYPES.issuperset(map(type, tensors))  # which is usual, and quicker to see
        gpu = None
        if not is_numpy:
            gpu = gpu_of(**(named := dict(zip(self._names, tensors, strict=True))))
            if self._REFUSES_GRADIENTS:
                refuse_gradients(type(self).__name__, **named)
        found = self._convert(gpu, *tensors)
        if is_numpy or gpu or not is_torch(given := unwrapped(tensors[self._LIKE])):
            return found
        return results_like(given, found)

    def _convert(self, gpu: Gpu | None, /, *tensors: Any, **_: Any) -> Any:
        """Makes the call on arrays that the kernels take."""
        arrays = self._read(tensors)
        options, arrays = self._options(*arrays), self._in_one_precision(tensors, arrays)
        run = self._runner(gpu, arrays, *options)
        for slot, operand in enumerate(self._operands):
            if operand.check_rounding and arrays[slot] is not tensors[slot]:
                operand.check_rounding(tensors[slot], operand.name)
        self._check_values(*arrays)
        return run(*arrays)

    def _read(self, tensors: Sequence[Tensor]) -> list[Array]:
        arrays = list(tensors)
        for slot, operand in enumerate(self._operands):
            if arrays[slot] is not None or not operand.is_optional:
                array = operand.read(arrays[slot], operand.name)
                arrays[slot] = box_rows(array) if operand.is_box_list else array
        return arrays

    def _in_one_precision(self, tensors: Sequence[Tensor], arrays: list[Array]) -> list[Array]:
        for array in arrays:
            if getattr(array, "dtype", FLOAT32).char == "d":
                self._check_shapes(*(getattr(one, "shape", None) for one in arrays))
                return in_precision(self._needs_float64(tensors, arrays), arrays)
        return arrays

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


def record(name: str, tensors: Sequence[Any], attributes: Sequence[Any], padded: bool = False) -> Any:
    """For a function's call that `is_recorded`, before it makes an object, which torch.compile cannot follow."""
    from tvm_detops.ops._torch_library import record  # which imports torch

    return record(name, tensors, attributes, padded)


def bind_shapes(operator: Operator, *shapes: Any) -> Call:
    """The call for float32 inputs of these shapes."""
    inputs = (
        None if one is None and operand.is_optional else Input(slot, check.shape(operand.name, one))
        for slot, (operand, one) in enumerate(zip(operator._operands, shapes, strict=True))
    )
    return operator._bind(*inputs)


def results_like(given: Tensor, found: Any) -> Any:
    """With each array as a tensor of the given one's library."""
    if type(found) is np.ndarray:
        return like(given, found)
    if type(found) is list:
        return [results_like(given, one) for one in found]
    names = getattr(found, "__match_args__", ())  # the fields of a named tuple or a dataclass
    return type(found)(*[results_like(given, getattr(found, name)) for name in names]) if names else found
