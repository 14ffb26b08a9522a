"""What every family of pipelines shares: from a call's tensors to its kernel's arguments, and back."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np

from tvm_detops.ops import _attributes as check
from tvm_detops.ops._devices import gpu_of
from tvm_detops.ops._effort import detection_parts
from tvm_detops.ops._launch import NO_LIMIT, Launch, settings_of
from tvm_detops.ops._operator import Configured
from tvm_detops.ops._stored import Quantized, Stored, unwrapped
from tvm_detops.pipelines._axes import in_memory, memory_order
from tvm_detops.pipelines._first_outputs import Examined, Examiner
from tvm_detops.pipelines._geometry import Geometry, picture_table
from tvm_detops.pipelines._gpu_outputs import gpu_launch, gpu_results
from tvm_detops.pipelines._options import Options
from tvm_detops.pipelines._outputs import OutputSize, thread
from tvm_detops.pipelines._reading import Reading, is_empty
from tvm_detops.pipelines._runs import run_table
from tvm_detops.runtime.gpu.libraries import Gpu, gpu_holding
from tvm_detops.runtime.kernel import Choice, Kernel, prepared
from tvm_detops.runtime.memo import Memo
from tvm_detops.runtime.tensors import FLOAT32, INT32, Shape, Tensor, as_array, is_torch
from tvm_detops.spec.limits import MAX_BOXES
from tvm_detops.spec.plans.detection import SOFT_DECAYS
from tvm_detops.spec.plans.heads import ACTIVATIONS, MAX_TENSORS
from tvm_detops.spec.signature import STORED_DTYPES
from tvm_detops.spec.variants import Variant, exact

_NO_PICTURES = np.ones((1, 3, 2), FLOAT32)
_kernel_named = cache(lambda name: Kernel(name, "classes", "anchors"))
# The types that a head may have, each with the type that a kernel takes it as.
_BITS = {
    np.dtype(name): np.dtype(bits)
    for name, bits in zip(("f4", "f2", "u1", "i1", "u2", "i2"), ("f4", "u2", "u1", "u1", "u2", "u2"), strict=True)
}


class _Call(NamedTuple):
    """What follows from the tensors' shapes, types and scales."""

    kernel: Kernel | None  # None if there is nothing to compute
    sizes: tuple[int, int]
    unused_slots: list[Any]
    no_mapping: tuple[Any, int]
    settings: tuple[Any, ...]
    output_size: OutputSize
    examined: Examined | None = None  # None if there is nothing to check
    most_parts: int = 1
    needs_copies: bool = False  # the heads are views that no scan can read


class _View(NamedTuple):
    stored: Stored  # with its axes in the order of its memory
    axes: tuple[int, ...] | None

    @property
    def array(self) -> Any:
        """With the axes that the caller gave it."""
        return self.stored.array.transpose(np.argsort(self.axes)) if self.axes else self.stored.array


@dataclass(frozen=True, kw_only=True)
class Pipeline(Examiner, Configured):
    __doc__ = f"The base of the families, and the options that they all take.\n{Options.__doc__}"

    _FAMILY: ClassVar[str]

    def _settings(self) -> dict[str, Any]:
        """Those of the family's kernels."""
        raise NotImplementedError

    def _usual_anchors(self) -> int | None:
        """At `input_size`, if the options tell."""
        return None

    def output_shapes(self, *heads: Shape) -> tuple[Shape, ...]:
        """The shapes of boxes, scores, classes and indices, then of any keypoints and extras: bounds for one image.

        With `padded` they are exact and for the whole batch, and the shape of the counts follows that of the indices.
        """
        return self._read(
            [check.shape(f"head {index}", shape) for index, shape in enumerate(heads)]
        ).output_size.shapes(self.padded)

    def __call__(self, *heads: Tensor, geometry: Geometry | Sequence[Geometry] | None = None) -> Any:
        """A list with one `Detections` for each image or, with `padded`, one `PaddedDetections`.

        Boxes are in the network's input pixels, unclipped. Given a `geometry` for all images or a list of one for
        each, they are in the picture's pixels, clipped to it.

        The first real outputs of each shape raise `ValueError` if they contradict the options, unless `check` is off.
        """
        return self._detect(heads, geometry, ())

    def _detect(
        self, heads: Sequence[Tensor], geometry: Any, priors: tuple[Any, ...], others: tuple[Tensor, ...] = ()
    ) -> Any:
        """`priors` are the kernel's arguments, and `others` the tensors that they came from, if the call gave them."""
        flat: tuple[Any, ...] = ()
        key: tuple[Any, ...] = ()
        is_numpy = True
        for head in heads:
            array = head
            if isinstance(head, Quantized):
                array, key = head.data, key + (head.scale, head.zero_point)  # noqa: RUF005, for speed
            if not (type(array) is np.ndarray and (bits := _BITS.get(dtype := array.dtype)) and array.flags.carray):
                if not self._other_tensors:  # or else `__call__` has
                    self._check_if_large(*heads)
                if gpu := gpu_holding(array):
                    return self._detect_on(gpu, heads, geometry, priors, others)
                view, is_numpy = self._in_place(head, len(flat)), False
                array, key = view.stored.array, key + (view.axes,)  # noqa: RUF005, for speed
                bits = _BITS[dtype := array.dtype]
            flat += (array.ravel() if bits is dtype else array.ravel().view(bits),)
            key += (array.shape, dtype)
        call = self._calls.get(key) or self._calls.keep(key, self._prepare(heads))
        kernel, sizes, unused_slots, mapping, settings, output_size, examined, most_parts, needs_copies = call
        if needs_copies:
            flat = tuple(self._stored(head, index).arguments[0].ravel() for index, head in enumerate(heads))
        if geometry is not None:
            mapping = picture_table(geometry, output_size.images), 1
        if examined is not None and (geometry and getattr(geometry, "_input_size", ())) not in examined:
            self._examine_once(examined, (*heads, *others), geometry)
        reused = thread.outputs
        outputs = (kernel and reused.pop(output_size, None)) or thread.new_outputs(output_size)
        if kernel:
            kernel.run(sizes, (*flat, *unused_slots, *priors, *mapping, *settings, *outputs.arguments), most_parts)
        if self.padded:
            found: Any = outputs.padded_like(unwrapped(heads[0]))
        elif is_numpy or not is_torch(unwrapped(heads[0])):
            found = outputs.cut(self.class_names, self._classes)
        else:
            found = outputs.cut_like(unwrapped(heads[0]), self.class_names, self._classes)
        if outputs.is_worth_keeping:
            reused[output_size] = outputs
        return found

    def _in_place(self, head: Tensor, index: int) -> "_View":
        """A transposed view is taken as it lies in memory, and any other strided array is copied."""
        array: Any = unwrapped(head)
        array = array if isinstance(array, list | tuple) else as_array(array, f"head {index}")
        if axes := memory_order(array):
            array = array.transpose(axes)
        if isinstance(head, Quantized):
            array = Quantized(array, head.scale, head.zero_point)
        return _View(self._stored(array, index), axes)

    def _detect_on(
        self, gpu: Gpu, given: Sequence[Tensor], geometry: Any, priors: tuple[Any, ...], others: tuple[Tensor, ...]
    ) -> Any:
        if len(given) > 1:
            gpu_of(**{f"head {index}": head for index, head in enumerate(given)})
        heads = [self._stored(head, index) for index, head in enumerate(given)]
        key = tuple((head.array.shape, head.array.dtype, head.arguments[1:]) for head in heads)
        launch, size, examined = self._launches.get(key) or self._launches.keep(key, self._prepare_launch(heads, given))
        flat = [head.arguments[0].ravel() for head in heads]
        filler = next((one for one in flat if one.size), None)
        mapping = (_NO_PICTURES, 0) if geometry is None else (picture_table(geometry, size.images), 1)
        if examined is not None:
            self._examine_once(examined, (*given, *others), geometry)
        outputs, _ = launch.run(gpu, *flat, *[filler] * (MAX_TENSORS - len(flat)), *priors, *mapping)
        return gpu_results(outputs, size, self.padded, self.class_names, self._classes)

    @cached_property
    def _calls(self) -> Memo[Hashable, _Call]:
        return Memo()

    @cached_property
    def _launches(self) -> Memo[Hashable, tuple[Launch, OutputSize, Examined | None]]:
        return Memo()

    def _prepare(self, given: Sequence[Tensor]) -> _Call:
        views = [self._in_place(head, index) for index, head in enumerate(given)]
        heads, arrays = [view.stored for view in views], [view.array for view in views]
        reading, needs_copies = self._read([array.shape for array in arrays], given), False
        if any(view.axes for view in views) and not is_empty(heads, reading):
            if moved := in_memory(reading.runs, arrays, self._channels()):
                reading = reading._replace(runs=moved[0], channels_first=moved[1])
            needs_copies = not moved
        kernel, values = self._plan(heads, reading)
        sizes, no_mapping = (self._columns, reading.anchors), (_placeholder((1, 3, 2), "float32"), 0)
        unused = [_placeholder((1,), STORED_DTYPES[heads[0].storage])] * (MAX_TENSORS - len(heads))
        if is_empty(heads, reading):
            return _Call(None, sizes, unused, no_mapping, (), reading.output_size)
        settings = tuple(prepared(one) if type(one) is np.ndarray else one for one in settings_of(kernel.name, values))
        examined, parts = self._examined(arrays), self._parts(heads, reading, values)
        return _Call(kernel, sizes, unused, no_mapping, settings, reading.output_size, examined, parts, needs_copies)

    def _parts(self, heads: Sequence[Stored], reading: Reading, settings: dict[str, Any]) -> int:
        """Where an objectness rules anchors out, the scan reads only that, or its cache line."""
        has_objectness, images = self._FAMILY == "yolo" or settings.get("has_objectness"), reading.output_size.images
        each = (8 if reading.channels_first else 128) if has_objectness else self._columns * heads[0].array.itemsize
        shares_a_scan = not has_objectness and settings["activation"] != ACTIVATIONS.index("softmax")
        return detection_parts(images, images * reading.anchors * each, shares_a_scan)

    def _prepare_launch(
        self, heads: Sequence[Stored], given: Sequence[Tensor]
    ) -> tuple[Launch, OutputSize, Examined | None]:
        reading = self._read([head.array.shape for head in heads], given)
        (kernel, values), has_nothing = self._plan(heads, reading), is_empty(heads, reading)
        examined = None if has_nothing else self._examined([head.array for head in heads])
        return gpu_launch(kernel.name, reading.output_size, has_nothing, values), reading.output_size, examined

    def _plan(self, heads: Sequence[Stored], reading: Reading) -> tuple[Kernel, dict[str, Any]]:
        """The kernel, and its settings by name."""
        storage, kinds = (
            heads[0].storage,
            {"float32": "float32", "float16": "float16", "q8": "8-bit", "q16": "int16 or uint16"},
        )
        for index, own in enumerate(head.storage for head in heads):
            if own != storage or own == "q16":
                found = f"head {index} is {kinds[own]}" + f" and head 0 is {kinds[storage]}" * (own != storage)
                raise TypeError(f"the heads must be all float32, all float16 or all 8-bit, but {found}")
        if (
            self.quantization is not None
            and storage == "q8"
            and len(self.quantization) > len(heads) + self._other_tensors
        ):
            raise ValueError(f"quantization has {len(self.quantization)} entries, for {len(heads)} tensors")
        return self._kernel(storage), self._all_settings(reading, [head.arguments[1:] for head in heads])

    def _all_settings(self, reading: Reading, quantisations: Sequence[Sequence[float]]) -> dict[str, Any]:
        quantisation = np.zeros((MAX_TENSORS, 3), FLOAT32)
        quantisation[: len(quantisations)] = [one or (0, 0, 0) for one in quantisations]
        return {
            "quantisation": quantisation,
            "runs": run_table(reading.runs),
            "geometry": np.array([run.geometry for run in reading.runs], FLOAT32),
            "allowed": self._allowed(),
            **self._common_settings(),
            **self._settings(),
            "anchors": reading.anchors,
            "channels_first": reading.channels_first,
        }

    def _allowed(self) -> Any:
        allowed = np.full(self._columns, self.classes is None, INT32)
        allowed[[int(label) + self._columns - self._classes for label in self.classes or ()]] = 1
        return allowed

    def _common_settings(self) -> dict[str, Any]:
        lowest = check.lowest_score_above(self.score_threshold)
        return vars(self) | {
            "classes": self._columns,
            "lowest_score": lowest,
            "later_score": lowest,
            "top_k": NO_LIMIT if self.pre_nms_top_k is None else self.pre_nms_top_k,
            "limit": MAX_BOXES,
            "sigma": self.soft_sigma,
            "decay": SOFT_DECAYS.index(self.soft_nms or "hard"),
        }

    def _kernel(self, storage: str) -> Kernel:
        return _kernel_named(f"{self._FAMILY}_pipeline{'_soft' * bool(self.soft_nms)}_{storage}")

    def _choice(self, *heads: Shape) -> Choice:
        kernel = self._kernel("q8" if self.quantization else "float32")
        return kernel.choice((self._columns, self._read(heads).anchors if heads else self._usual_anchors() or 0))

    def _variant(self) -> Variant:
        """The variant with this model's sizes compiled in."""
        kernel, sizes = self._choice()
        known = {name: size for name, size in sizes.items() if size}
        return exact(kernel, "_".join(f"{name[0]}{size}" for name, size in known.items()), **known)

    def _geometry(self, picture_size: Sequence[int], shapes: Sequence[Shape]) -> Geometry:
        """For a picture that was fitted, as `resize` says, to the input that gave heads of these shapes."""
        if self.resize == "stretch":
            return Geometry.stretch(picture_size, self._input_size_for(shapes))
        return Geometry.letterbox(picture_size, self._input_size_for(shapes), centred=self.resize == "letterbox")

    def _input_size_for(self, shapes: Sequence[Shape]) -> Sequence[int]:
        return self._needed_input_size("to map boxes to the picture")


@cache
def _placeholder(shape: Shape, dtype: str) -> Any:
    return prepared(np.ones(shape, dtype))
