"""Runs a call on a GPU. Each operation on a library's tensor takes a microsecond or two, so it makes few."""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeAlias

import numpy as np

from tvm_detops.runtime.gpu.libraries import Gpu, GpuArray, gpu_holding
from tvm_detops.runtime.gpu.steps import GpuStep, free_sides
from tvm_detops.runtime.memo import Memo
from tvm_detops.runtime.stepwise import first_values, refuse
from tvm_detops.runtime.tensors import INT32
from tvm_detops.spec.call import Buffer, Call, EachImage, Record, Rows, Shape, Total, buffers_of, leaves
from tvm_detops.spec.limits import MAX_GPU_ELEMENTS, check_limit

Types: TypeAlias = Sequence[tuple[Any, ...] | None]  # each input's shape, type, scale and zero point
Maker: TypeAlias = Callable[[list[Any]], Any]  # of a result, from the inputs, the buffers and the kernel's result


class Launcher:
    def __init__(self, call: Call, gpu: Gpu) -> None:
        self.call, self._gpu = call, gpu
        is_written = buffers_of(call)
        self._places = {buffer: len(call.inputs) + index for index, buffer in enumerate(is_written)}
        self._forms = {buffer: _form(buffer, call) for buffer in is_written}
        self._buffers = [
            (gpu.library.empty if is_written[one] else gpu.library.zeros, *form, free_sides(one, call.free_axes))
            for one, form in self._forms.items()
        ]
        for buffer in is_written:
            _check_size(buffer.shape)
        launched = (step for step in call.steps if not step.refusal or step.refusal.waits_for_gpu)
        self._steps = [GpuStep(step, gpu, self._places, call.free_axes) for step in launched]
        self._result = self._maker(call.result)

    def __call__(self, *arrays: Any) -> Any:
        inputs = [
            None if one is None else self._gpu.tensor_of(one if type(one) in (GpuArray, np.ndarray) else one.data)
            for one in arrays
        ]
        return self.run(inputs)

    def run(self, tensors: list[Any]) -> Any:
        """On the library's own tensors."""
        gpu, returned = self._gpu, None
        lengths = [tensors[free.slots[0]].shape[0] for free in self.call.free_axes]
        for maker, shape, dtype, sides in self._buffers:
            tensors.append(gpu.make(maker, _resized(shape, sides, lengths) if sides else shape, dtype))
        for step in self._steps:
            returned = step(tensors, lengths)
            if step.refusal and (found := returned.item()):
                refuse(step.refusal, found, gpu.read(tensors[step.refusal.boxes.slot], "boxes"))
        tensors.append(returned)
        return self._result(tensors)

    def serves(self, types: Types) -> bool:
        """Whether such inputs differ from the call's own only along its free axes."""
        wanted: list[Any] = [one and one[1:] for one in self.call.inputs]
        if len(types) != len(wanted):
            return False
        for free in self.call.free_axes:
            if not ((first := types[free.slots[0]]) and first[0] and (length := first[0][0]) in free.lengths):
                return False
            for slot in free.slots:
                shape, *rest = wanted[slot]
                wanted[slot] = ((length, *shape[1:]), *rest)
        return wanted == list(types)

    def _maker(self, result: Any) -> Maker:
        gpu = self._gpu
        if type(result) is Record:
            fields = [*map(self._maker, result.fields)]
            return lambda tensors: result.kind(*[field(tensors) for field in fields])
        if type(result) is EachImage:
            return self._each_image(result)
        if type(result) is Rows:
            return self._rows(result)
        if type(result) is Total:
            return lambda tensors: gpu.zeros((), INT32).tensor if tensors[-1] is None else tensors[-1]
        if type(result) is np.ndarray:
            return lambda _: gpu.copied(gpu.tensor_of(result))
        return lambda _: result

    def _rows(self, rows: Rows) -> Maker:
        """Packed rows that are cut do not hold on to the rest."""
        gpu, place, form = self._gpu, self._places[rows.buffer], self._forms[rows.buffer]
        is_whole = form == (rows.shape, rows.dtype)

        def make(tensors: list[Any]) -> Any:
            tensor = tensors[place]
            if not is_whole:
                tensor = first_values(GpuArray(gpu, tensor, form[1]), rows.shape, rows.dtype).tensor
            if rows.columns:
                start, each = rows.columns
                tensor = tensor[..., start : start + math.prod(each)].reshape((*rows.shape[:-1], *each))
            if not rows.is_cut:
                return tensor
            if type(tensors[-1]) is not int:
                tensors[-1] = 0 if tensors[-1] is None else tensors[-1].item()
            return gpu.copied(tensor[: tensors[-1]])

        return make

    def _each_image(self, result: EachImage) -> Maker:
        """An image's rows are a view, which takes no launch."""
        gpu, place, (kind, fields) = self._gpu, self._places[result.counts], result.record
        whole = [self._rows(one._replace(is_cut=False)) if type(one) is Rows else None for one in fields]

        def make(tensors: list[Any]) -> Any:
            counts = tensors[place].tolist()
            columns = [
                gpu.first_rows(rows(tensors), counts) if rows else [field] * len(counts)
                for rows, field in zip(whole, fields, strict=True)
            ]
            return [*map(kind, *columns)]

        return make


def _form(buffer: Buffer, call: Call) -> tuple[Shape, np.dtype[Any]]:
    """A buffer is made in the shape and type of its results, if they agree and fill it."""
    forms = {(one.shape, one.dtype) for one in leaves(call.result) if type(one) is Rows and one.buffer == buffer}
    size = math.prod(buffer.shape) * buffer.dtype.itemsize
    if len(forms) == 1 and math.prod((form := forms.pop())[0]) * form[1].itemsize == size:
        return form
    return buffer.shape, buffer.dtype


def _resized(shape: Shape, sides: Sequence[tuple[int, int, int]], lengths: Sequence[int]) -> Sequence[int]:
    resized = [*shape]
    for axis, free, most in sides:
        resized[axis] = min(lengths[free], most)
    _check_size(resized)
    return resized


def _check_size(shape: Sequence[int]) -> None:
    check_limit("on a GPU, the number of elements in a result", math.prod(shape), MAX_GPU_ELEMENTS)


class Launchers:
    """Those that an operator keeps. Its last `tables` inputs are on the host, wherever the others are."""

    def __init__(self, capacity: int, tables: int) -> None:
        self._tables = tables
        self._exact, self._free = Memo[Hashable, Launcher](capacity), Memo[Hashable, Launcher](capacity)

    def __bool__(self) -> bool:
        return bool(self._exact or self._free)

    def keep(self, gpu: Gpu, tag: Hashable, launcher: Launcher) -> Launcher:
        types = (one and tuple(one[1:]) for one in launcher.call.inputs)
        return (self._free if launcher.call.free_axes else self._exact).keep((gpu, tag, *types), launcher)

    def find(self, gpu: Gpu, tag: Hashable, types: Types) -> Launcher | None:
        key = gpu, tag, *types
        if launcher := self._exact.get(key) or self._free.get(key):
            return launcher
        kept: list[tuple[Any, Launcher]] = [*self._free.copy().items()]  # another thread may keep one meanwhile
        return next((one for own, one in kept if own[:2] == key[:2] and one.serves(types)), None)

    def run_known(self, otherwise: Callable[..., Any], tag: Hashable, *tensors: Any) -> Any:
        """The results, if a kept call takes these tensors as they are. Those on no GPU are passed on."""
        if not (gpu := gpu_holding(tensors[0])):
            return otherwise(tag, *tensors)
        inputs, tables = [*tensors[: len(tensors) - self._tables]], tensors[len(tensors) - self._tables :]
        types: list[Any] = [None if one is None else (gpu.type_of(one) or (None,)) + (0.0, 0) for one in inputs]
        types += [None if one is None else (one.shape, one.dtype, 0.0, 0) for one in tables]
        if not (launcher := self.find(gpu, tag, types)) or launcher.call.conditions:
            return None
        return launcher.run(inputs + [None if one is None else gpu.constants.get(one) for one in tables])

    def clear(self) -> None:
        self._exact.clear()
        self._free.clear()
