"""A pipeline's call with masks: the boxes' call on the heads, and then the masks' on the prototypes."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tvm_detops.ops._inputs import Quantized, gpu_of, unwrapped
from tvm_detops.ops._masks import FROM_PROTOTYPES, Grid, mask_size, masks_from_prototypes
from tvm_detops.ops._masks import Masks as Masks
from tvm_detops.pipelines._geometry import Geometry, picture_table
from tvm_detops.pipelines._reading import on_host
from tvm_detops.pipelines._runs import MisfitError, memory_order, spellings, without
from tvm_detops.runtime.forks import delaying_forks
from tvm_detops.runtime.memo import Memo
from tvm_detops.runtime.tensors import FLOAT32, Shape, Tensor, as_array, shape_of
from tvm_detops.spec.call import Input
from tvm_detops.spec.fixed_call import C_DTYPES, FixedMasks, Head
from tvm_detops.spec.limits import MAX_CELLS, check_limit

Pipeline: TypeAlias = Any  # whose module imports this one

_USUAL_STRIDES = (8, 16, 32)


class Arrangement(NamedTuple):
    """How a call's tensors are shared out."""

    boxes: Pipeline  # for all but the prototypes
    position: int | None = None  # of the prototypes, if they are given
    grid: Grid = Grid(0, 0, False, 0)
    is_unexamined: bool = False

    @property
    def input_size(self) -> tuple[int, int] | None:
        return None if self.position is None else self.grid.input_size

    def heads(self, tensors: Sequence[Any]) -> Sequence[Any]:
        return tensors if self.position is None else without(tensors, self.position)


class Segmentation:
    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline, self._known = pipeline, Memo[Hashable, Arrangement]()
        self._box_pipelines: dict[int | None, Pipeline] = {}

    def __call__(self, tensors: Sequence[Tensor], geometry: Any) -> Any:
        is_numpy = {*map(type, tensors)} == {np.ndarray}  # which is usual, and needs less looking at
        shapes = tuple([one.shape for one in tensors] if is_numpy else map(self._shape, tensors, range(len(tensors))))
        key = shapes, picture_table(geometry)[1]
        arranged = self._known.get(key) or self._known.keep(key, self.arrange(*key, tensors))
        if arranged.position is None:
            return arranged.boxes(*tensors, geometry=geometry)
        if not is_numpy:
            gpu_of(**{self._name(index, arranged): tensor for index, tensor in enumerate(tensors)})
        pictures = _pictures(geometry, arranged.grid)
        sizes = [mask_size(tuple(picture.picture_size)) for picture in pictures]
        prototypes, grid = self._in_place(tensors[arranged.position], arranged.grid)
        prototypes = self._stored(prototypes, arranged.position)
        images = arranged.boxes(*arranged.heads(tensors), geometry=geometry)
        for image, found in enumerate(images):
            own = min(image, len(pictures) - 1)
            values = prototypes if len(images) == 1 else _of_image(prototypes, image, len(images))
            if arranged.is_unexamined and len(found):
                self._examine(values, grid)
                arranged = self._known.keep(key, arranged._replace(is_unexamined=False))
            masks = masks_from_prototypes(values, grid, found.extras, found.boxes, pictures[own]._table, sizes[own])
            found.masks = masks
            if self._pipeline.drops_empty_masks and 0 in masks._areas.tolist():
                images[image] = found[masks._areas > 0]
        return images

    @delaying_forks()
    def _examine(self, prototypes: Any, grid: Grid) -> None:
        from tvm_detops.pipelines._checks.prototypes import examine_prototypes

        examine_prototypes(on_host([prototypes])[0], grid, self._pipeline.extra_channels)

    def _shape(self, tensor: Tensor, index: int) -> Shape:
        if isinstance(tensor, list | tuple):
            tensor = self._pipeline._converted(tensor, index)  # which has the message for a list of tensors
        return shape_of(unwrapped(tensor), f"tensor {index}")

    def _name(self, index: int, arranged: Arrangement) -> str:
        return "the prototypes" if index == arranged.position else f"head {index}"

    def _in_place(self, tensor: Tensor, grid: Grid) -> tuple[Tensor, Grid]:
        """A view of memory in the other layout is read as that."""
        array = unwrapped(tensor)
        if memory_order(array) and array.shape[1:] == grid.shape(self._pipeline.extra_channels):
            turned = np.moveaxis(array, 1, 3) if grid.channels_first else np.moveaxis(array, 3, 1)
            if turned.flags.c_contiguous:
                return _with_data(tensor, turned), grid._replace(channels_first=not grid.channels_first)
        return tensor, grid

    def _stored(self, tensor: Tensor, position: int) -> Any:
        """As the kernel takes them."""
        if type(tensor) is np.ndarray and tensor.dtype is FLOAT32 and tensor.flags.carray:
            return tensor
        if not isinstance(tensor, Quantized | list | tuple):
            dtype = as_array(tensor, "the prototypes").dtype
            if dtype.kind in "iu" and dtype.itemsize > 2:
                raise TypeError(f"the prototypes must be floats, or integers of 8 or 16 bits, not {dtype}")
        array = self._pipeline._converted(tensor, position)
        if isinstance(array, Quantized) or array.dtype.kind == "f":
            return array
        scaled = self._pipeline._with_scale(Input(position, array.shape, array.dtype))
        return Quantized(array, scaled.scale, scaled.zero_point)

    def fixed(self, arranged: Arrangement, prototypes: Head) -> FixedMasks:
        """For a C header."""
        pipeline, grid, channels = self._pipeline, arranged.grid, self._pipeline.extra_channels
        if pipeline.keypoints:
            raise ValueError("a C header cannot have both keypoints and masks")
        if prototypes.dtype not in C_DTYPES:
            raise ValueError(f"the prototypes must be float32, float16 or integers of 8 or 16 bits, not {prototypes}")
        shape = grid.shape(channels)
        try:
            given = pipeline._with_scale(Input(arranged.position or 0, shape, np.dtype(prototypes.dtype)))
        except TypeError as error:
            raise ValueError(str(error)) from None
        inputs = given, Input(1, (1, channels)), Input(2, (1, 4)), Input(3, (3, 2))
        (step,) = FROM_PROTOTYPES.bind(inputs, 1, grid).steps
        return FixedMasks(step, prototypes._replace(shape=(1, *shape)), grid.input_size, pipeline.drops_empty_masks)

    def usual_shape(self) -> Shape:
        pipeline = self._pipeline
        if pipeline.mask_layout == "auto":
            raise ValueError('it does not give the prototypes\' mask_layout, "nchw" or "nhwc"')
        width, height = (side // pipeline.mask_stride for side in pipeline._needed_input_size("for the prototypes"))
        return 1, *Grid(height, width, pipeline.mask_layout == "nchw", 0).shape(pipeline.extra_channels)

    def _boxes(self, position: int | None) -> Pipeline:
        if position not in self._box_pipelines:
            entries = self._pipeline.quantization
            entries = without(entries, position) if entries and position is not None else entries
            self._box_pipelines[position] = replace(self._pipeline, masks=False, quantization=entries)
        return self._box_pipelines[position]

    def arrange(self, shapes: Sequence[Shape], stated_sizes: Any = (), tensors: Sequence[Tensor] = ()) -> Arrangement:
        """The prototypes are the tensor without which the heads fit. `stated_sizes` are the geometries' input sizes."""
        pipeline, plain = self._pipeline, self._boxes(None)
        if _fits(plain, shapes):
            if pipeline.masks == "optional":
                return Arrangement(plain)
            raise ValueError(
                f"the masks' prototypes {self._wanted} are missing: pass them beside the heads, or set masks = false"
            )
        # Those with a grid come first, and of those the largest.
        positions = sorted(range(len(shapes)), key=lambda at: (len(shapes[at]) < 4, -self._cells(shapes[at])))
        position = next((at for at in positions if _fits(plain, without(shapes, at))), None)
        if position is None:
            position = positions[0] if self._may_have_prototypes(shapes, positions) else len(shapes)
            self._boxes(position)._read(without(shapes, position), without(tensors, position))  # which says why not
        if pipeline.padded:
            raise ValueError("masks take as much room as their objects do, so with prototypes padded must be false")
        return Arrangement(self._boxes(position), position, self._grid(shapes, position, stated_sizes), pipeline.check)

    @delaying_forks()
    def _may_have_prototypes(self, shapes: Sequence[Shape], likeliest: Sequence[int]) -> bool:
        """To set a head aside would miscount the heads in a refusal, and hide the preset that takes them all."""
        from tvm_detops.pipelines._checks.advice import fit_a_preset  # a program's start should not wait for it

        has_one_grid = sum(len(shape) >= 4 for shape in shapes) == 1
        return len(shapes) > 1 and bool(self._cells(shapes[likeliest[0]]) or has_one_grid) and not fit_a_preset(shapes)

    def _cells(self, shape: Shape) -> int:
        return math.prod(shape) if self._pipeline.extra_channels in shape else 0

    @property
    def _wanted(self) -> str:
        channels, layout = self._pipeline.extra_channels, self._pipeline.mask_layout
        shapes = {"nchw": f"(N, {channels}, H, W)", "nhwc": f"(N, H, W, {channels})"}
        return shapes.get(layout) or " or ".join(shapes.values())

    def _grid(self, shapes: Sequence[Shape], position: int, stated_sizes: Any) -> Grid:
        pipeline, given, heads = self._pipeline, shapes[position], without(shapes, position)
        reading, stride, grids = self._boxes(None)._fit(heads), pipeline.mask_stride, set()
        for (shape,), _ in spellings([given], (4,)):
            if len(shape) == 4 and shape[0] == reading.images and all(shape[1:]):
                if shape[1] == pipeline.extra_channels and pipeline.mask_layout != "nhwc":
                    grids.add(Grid(shape[2], shape[3], True, stride))
                if shape[3] == pipeline.extra_channels and pipeline.mask_layout != "nchw":
                    grids.add(Grid(shape[1], shape[2], False, stride))
            if grids:
                break
        else:
            raise ValueError(
                f"the prototypes, tensor {position}, must have the shape {self._wanted} to fit "
                f"{pipeline.extra_channels} coefficients (extra_channels), with N = {reading.images}, not {given}"
            )
        known = [size for size in stated_sizes if size] or [pipeline._input_size_for(heads)]
        fitting = [grid for grid in grids if all(size in (None, grid.input_size) for size in map(_pair, known))]
        if not fitting and not any(stated_sizes) and getattr(pipeline, "box_units", None) == "pixels":
            fitting = [grid for grid in grids if _gives_anchors(grid.input_size, reading.anchors)]
        if not fitting:
            (width, height), size = min(grids).input_size, " and ".join("{:g} x {:g}".format(*one) for one in known)
            source = "the geometry was made for" if any(stated_sizes) else "the heads or input_size give"
            raise ValueError(
                f"prototypes of the shape {given} are for an input of {width} x {height}, since mask_stride is "
                f"{stride}, but {source} {size}; correct the one that is not the model's"
            )
        if len(fitting) > 1:
            raise ValueError(f'prototypes of the shape {given} fit both layouts; set mask_layout to "nchw" or "nhwc"')
        check_limit("the height times the width of the prototypes", fitting[0].height * fitting[0].width, MAX_CELLS)
        return fitting[0]


def _pictures(geometry: Geometry | Sequence[Geometry] | None, grid: Grid) -> Sequence[Geometry]:
    if geometry is None:
        return [Geometry.stretch(grid.input_size, grid.input_size)]
    return [geometry] if isinstance(geometry, Geometry) else geometry


def _fits(pipeline: Pipeline, shapes: Sequence[Shape]) -> bool:
    try:
        pipeline._fit(shapes)
    except MisfitError:
        return False
    return True


def _pair(size: Sequence[float] | None) -> tuple[float, ...] | None:
    return None if size is None else tuple(size)


def _gives_anchors(size: Sequence[int], anchors: int) -> bool:
    """With one or three to a cell. An export with dynamic axes tells so that its input was not the usual one."""
    cells = sum(math.prod(-(-side // stride) for side in size) for stride in _USUAL_STRIDES)
    return anchors in (cells, 3 * cells)


def _of_image(prototypes: Any, image: int, images: int) -> Any:
    array = unwrapped(prototypes)
    return _with_data(prototypes, array.reshape(images, array.size // images)[image])


def _with_data(prototypes: Any, array: Any) -> Any:
    return replace(prototypes, data=array) if isinstance(prototypes, Quantized) else array
