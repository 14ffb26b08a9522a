"""Runs a call's steps one at a time, from Python: to launch them on a GPU, or to hand them to a chosen executor."""

import math
from collections.abc import Callable
from typing import Any, NoReturn, TypeAlias

import numpy as np

from tvm_detops.runtime.gpu.libraries import Gpu, GpuArray
from tvm_detops.runtime.tensors import INT32, Array
from tvm_detops.spec.call import Buffer, Call, EachImage, Input, Record, Refusal, Rows, Shape, Step, Total, buffers_of

# Runs a step on its arguments, and returns the kernel's result. On a GPU that is an array, read only if needed.
Executor: TypeAlias = Callable[[Step, list[Any]], Any]


def refuse(refusal: Refusal, found: int, tensor: Any) -> NoReturn:
    array = tensor if isinstance(tensor, np.ndarray | GpuArray) else tensor.data
    box = _first(array, refusal.boxes.shape, array.dtype)[found - 1].tolist()
    raise ValueError(refusal.message.format(index=found - 1, box=box))


def _first(array: Array, shape: Shape, dtype: np.dtype[Any]) -> Array:
    """Its first values, read in this shape and type. Each operation on a GPU's tensor takes a microsecond or two."""
    if array.shape == shape and array.itemsize == dtype.itemsize:
        return array if array.dtype == dtype else array.view(dtype)
    flat = array if array.ndim == 1 else array.ravel()
    flat = flat if flat.dtype == dtype else flat.view(dtype)
    flat = flat if len(flat) == (size := math.prod(shape)) else flat[:size]
    return flat if len(shape) == 1 else flat.reshape(*shape)


class Stepwise:
    """A call, on the host if `gpu` is None."""

    def __init__(self, call: Call, executor: Executor, gpu: Gpu | None) -> None:
        self.call, self._executor, self._gpu, self._buffers = call, executor, gpu, buffers_of(call)
        self._steps: list[tuple[Step, list[tuple[int, Any]]]] = [
            (step, [one for one in enumerate(step.arguments.values()) if type(one[1]) in (Input, Buffer)])
            for step in call.steps
            if not (gpu and step.refusal and not step.refusal.waits_for_gpu)
        ]

    def __call__(self, *tensors: Any) -> Any:
        maker, returned = self._gpu or np, 0
        known: dict[Any, Array] = {
            buffer: (maker.empty if is_written else maker.zeros)(buffer.shape, buffer.dtype)
            for buffer, is_written in self._buffers.items()
        }
        for step, changing in self._steps:
            arguments = [*step.arguments.values()]
            for position, one in changing:
                if one not in known:
                    known[one] = _first(self._array(tensors[one.slot]), one.shape, one.dtype)
                arguments[position] = known[one]
            returned = self._executor(step, arguments)
            if step.refusal and (found := _number(returned)):
                refuse(step.refusal, found, tensors[step.refusal.boxes.slot])
        return _Results(known, returned, self._gpu).make(self.call.result)

    def _array(self, tensor: Any) -> Array:
        if type(tensor) is np.ndarray:
            return GpuArray(self._gpu, self._gpu.tensor_of(tensor), tensor.dtype) if self._gpu else tensor
        return tensor if type(tensor) is GpuArray else tensor.data


def _number(returned: Any) -> int:
    return int(returned.tolist() if type(returned) is GpuArray else returned)


class _Results:
    def __init__(self, buffers: dict[Any, Array], returned: Any, gpu: Gpu | None) -> None:
        self._buffers, self._returned, self._gpu = buffers, returned, gpu

    def make(self, result: Any, rows: tuple[int, slice] | None = None) -> Any:
        if type(result) is Record:
            return result.kind(*[self.make(field, rows) for field in result.fields])
        if type(result) is EachImage:
            counts = self._buffers[result.counts].tolist()
            return [self.make(result.record, (image, slice(count))) for image, count in enumerate(counts)]
        if type(result) is Rows:
            array = self._cut(result, rows)
        elif type(result) is Total and type(self._returned) is GpuArray:
            array = self._returned
        elif type(result) is Total:
            array = self._gpu.zeros((), INT32) if self._gpu else np.array(self._returned, INT32)
        elif type(result) is np.ndarray:
            array = (GpuArray(self._gpu, self._gpu.tensor_of(result), result.dtype) if self._gpu else result).copy()
        else:
            return result
        return array.tensor if self._gpu else array

    def _cut(self, result: Rows, rows: tuple[int, slice] | None) -> Array:
        """An image's rows on a GPU are a view, which takes no launch. Packed rows do not hold on to the rest."""
        array = _first(self._buffers[result.buffer], result.shape, result.dtype)
        if result.columns:
            start, each = result.columns
            array = array[..., start : start + math.prod(each)].reshape(*result.shape[:-1], *each)
        if rows:
            array = array[rows]
        elif result.is_cut:
            self._returned = _number(self._returned)
            return array[: self._returned].copy()
        return array.copy() if not self._gpu and (rows or result.columns) else array
