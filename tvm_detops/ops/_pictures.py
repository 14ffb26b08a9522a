"""Pictures as the kernels take them: planes of bytes, whose rows may lie any distance apart."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tvm_detops.runtime.gpu.libraries import GpuArray, gpu_holding
from tvm_detops.runtime.imported import imported
from tvm_detops.runtime.tensors import Array, Shape, Tensor, as_array, is_torch
from tvm_detops.spec.limits import MAX_ELEMENTS, MAX_PICTURE_SIDE, check_limit
from tvm_detops.spec.plans.pictures import NV12, ORDERS

_Plane: TypeAlias = tuple[Array, int, int]  # with its stride and its span

UINT8 = np.dtype("uint8")
YUV_ORDERS = ORDERS[NV12:]
# From what the caller says and the number of channels.
_ORDER_OF = {
    **{(order, 3): order for order in ("rgb", "bgr")},
    **{(order, 4): order[:3] + "a" for order in ("rgb", "bgr", "rgba", "bgra")},
    **{(order, 1): "grey" for order in ("rgb", "bgr", "grey")},
}
_REVERSED = {"rgb": "bgr", "bgr": "rgb"}


class Form(NamedTuple):
    """All of a picture but its bytes."""

    order: str
    size: tuple[int, int]
    strides: tuple[int, ...]  # of each plane's rows
    spans: tuple[int, ...]  # the bytes from each plane's first to its last


class Picture(NamedTuple):
    form: Form
    planes: list[Array]  # each begins at its lowest address; on the CPU it is contiguous, and holds its span


def split_batch(given: Any, order: str) -> Sequence[Any] | None:
    """The pictures of a batch, or None for one picture."""
    if order not in YUV_ORDERS:
        if isinstance(given, list | tuple):
            return given
        return given if len(getattr(given, "shape", ())) == 4 else None
    if isinstance(given, list):
        if _are_planes(given):
            raise ValueError(f"picture is a list, which is a batch, but of one {order} picture's planes; give a tuple")
        return given
    shape: Shape = getattr(given, "shape", ())  # a last axis of up to 4 is taken for channels
    return given if len(shape) == 4 or (len(shape) == 3 and shape[2] > 4) else None


def _are_planes(given: list[Any]) -> bool:
    shapes = [tuple(getattr(one, "shape", ())) for one in given]
    return len(shapes) > 1 and len(shapes[0]) == 2 and shapes[1] in _chroma_shapes(len(given), shapes[0])


def _chroma_shapes(planes: int, luma: Shape) -> list[Shape]:
    rows, columns = ((side + 1) // 2 for side in luma)
    return [(rows, 2 * columns), (rows, columns, 2)] if planes == 2 else [(rows, columns)] if planes == 3 else []


def read_picture(given: Any, order: str, name: str) -> Picture:
    if (pillow := imported("PIL.Image")) and isinstance(given, pillow.Image):
        given, order = _from_pillow(given, order, name), "rgb"
    if order in YUV_ORDERS:
        return _read_yuv(given, order, name)
    array = _as_bytes(given, name)
    channels = array.shape[2] if array.ndim == 3 else 1
    if array.ndim not in (2, 3) or channels not in (1, 3, 4):
        hint = "; move its channels to the last axis" if array.ndim == 3 and array.shape[0] in (1, 3, 4) else ""
        raise ValueError(f"{name} must have the shape (H, W), or (H, W, C) with C 1, 3 or 4, not {array.shape}{hint}")
    if not (own := _ORDER_OF.get((order, channels))):
        raise ValueError(f'order is "{order}", but {name} has {channels} channel{"s" * (channels > 1)}')
    size = _checked_size(array.shape, name)
    if channels == 3:
        if _strides(array)[2] < 0:
            array, own = array[..., ::-1], _REVERSED[own]
        if _strides(array)[1] == 4 and (plane := _in_place(array, 4)):  # the colours of a picture that has alpha too
            return _picture(f"{own}a", size, [plane])
    return _picture(own, size, [_as_plane(array)])


def _picture(order: str, size: tuple[int, int], found: Iterable[_Plane]) -> Picture:
    planes, strides, spans = zip(*found, strict=True)
    return Picture(Form(order, size, strides, spans), [*planes])


def _read_yuv(given: Any, order: str, name: str) -> Picture:
    if isinstance(given, tuple):
        planes = _given_planes(given, order, name)
        return _picture(order, _checked_size(planes[0].shape, name), map(_as_plane, planes))
    array = _as_bytes(given, name)
    array = array[..., 0] if array.shape[2:] == (1,) else array
    if array.ndim != 2 or array.shape[0] % 3 or array.shape[1] % 2:
        raise ValueError(
            f"{name} must be a tuple of {order} planes, or have the shape (H * 3 / 2, W) with H and W even, "
            f"not {array.shape}"
        )
    width, height = size = _checked_size((array.shape[0] // 3 * 2, array.shape[1]), name)
    chroma = array[height:].reshape(2, height // 2, width // 2) if order == "i420" else [array[height:]]
    return _picture(order, size, map(_as_plane, [array[:height], *chroma]))


def _given_planes(given: tuple[Any, ...], order: str, name: str) -> list[Array]:
    names = ("Y", "U", "V") if order == "i420" else ("Y", "UV" if order == "nv12" else "VU")
    if len(given) != len(names):
        raise ValueError(f"{name} must have the planes {', '.join(names)}, not {len(given)}; a batch is a list")
    planes = [_as_bytes(one, f"the {own} plane of {name}") for one, own in zip(given, names, strict=True)]
    if planes[0].ndim != 2:
        raise ValueError(f"the Y plane of {name} must have the shape (H, W), not {planes[0].shape}")
    shapes = _chroma_shapes(len(names), planes[0].shape)
    for plane, own in zip(planes[1:], names[1:], strict=True):
        if plane.shape not in shapes:
            wanted = " or ".join(map(str, shapes))
            raise ValueError(f"the {own} plane of {name} must have the shape {wanted} to fit its Y, not {plane.shape}")
    return planes


def _from_pillow(image: Any, order: str, name: str) -> Array:
    """RGB, RGBA or grey. It is upright, and of 16 bits has the high 8, as when OpenCV reads a file."""
    from PIL import ExifTags, ImageOps

    if order not in ("rgb", "rgba", "grey"):
        raise ValueError(f'{name} is a Pillow image, which knows its own order; leave out order="{order}"')
    _checked_size(image.size[::-1], name)
    if image.getexif().get(ExifTags.Base.Orientation, 1) != 1:  # or it would be copied for nothing
        image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I;16"):
        return (np.asarray(image) >> 8).astype(UINT8)
    if image.mode in ("I", "F"):
        raise ValueError(
            f"{name} is a Pillow image of the mode {image.mode}, whose range is unknown; scale it to bytes"
        )
    if image.mode not in ("RGB", "RGBA", "RGBX", "L"):
        image = image.convert({"La": "LA", "P": "RGBA", "RGBa": "RGBA"}.get(image.mode, "RGB"))
    return np.asarray(image.convert("L") if image.mode == "LA" else image)


def _as_bytes(given: Tensor, name: str) -> Array:
    if isinstance(given, str | bytes) or hasattr(given, "__fspath__"):
        raise TypeError(f"{name} must be an array or a Pillow image, not a {type(given).__name__}; decode it first")
    array = as_array(given, name)
    if array.dtype != UINT8:
        raise TypeError(f"{name} must hold uint8, not {given.dtype if hasattr(given, 'dtype') else array.dtype}")
    return array


def _checked_size(shape: Shape, name: str) -> tuple[int, int]:
    height, width = shape[:2]
    if not height or not width:
        raise ValueError(f"{name} is empty: it is {width} pixels wide and {height} high")
    if max(height, width) > MAX_PICTURE_SIDE:
        check_limit(f"the {'width' if width > height else 'height'} of {name}", max(height, width), MAX_PICTURE_SIDE)
    return width, height


def _strides(array: Array) -> Shape:
    return array.gpu.byte_strides(array.tensor) if type(array) is GpuArray else array.strides


def _as_plane(array: Array) -> _Plane:
    return _in_place(array, (*array.shape, 1)[2]) or (array.copy(), array.size // array.shape[0], array.size)


def _in_place(array: Array, step: int) -> _Plane | None:
    """Unless its pixels do not lie `step` apart, or it spans more than a kernel can index."""
    height, width, channels = (*array.shape, 1)[:3]
    stride, own_step, channel_step = (*_strides(array), 1)[:3]
    stride = stride if height > 1 else 0
    span = abs(stride) * (height - 1) + (width - 1) * step + channels
    if (own_step != step and width > 1) or (channel_step != 1 and channels > 1) or span > MAX_ELEMENTS:
        return None
    array = array[::-1] if stride < 0 else array
    if type(array) is np.ndarray and not array.flags.c_contiguous:
        array = np.lib.stride_tricks.as_strided(array, (span,), (1,), writeable=False)
    return array, stride, span


def checked_out(out: Tensor, shape: Shape, dtype: np.dtype[Any], pictures: Sequence[Picture]) -> Array:
    """The caller's own memory, which a kernel may fill."""
    if not (isinstance(out, np.ndarray) or is_torch(out) or gpu_holding(out)):
        raise TypeError(f"out must be a NumPy array or a torch or CuPy tensor, not a {type(out).__name__}")
    array = as_array(out, "out")
    if array.dtype != dtype or (is_torch(out) and out.element_size() != dtype.itemsize):
        raise TypeError(f"out must hold {dtype}, not {out.dtype}")
    if array.shape != shape:
        raise ValueError(f"out must have the shape {shape}, not {array.shape}")
    if is_torch(out) and (out.requires_grad or out.is_neg() or out.is_sparse):
        raise ValueError("out must be a plain dense tensor that needs no gradients")
    is_on_gpu = type(array) is GpuArray
    if not (array.gpu.type_of(out) if is_on_gpu else array.flags.c_contiguous and array.flags.aligned):
        raise ValueError("out must be contiguous, and aligned to its type")
    if not is_on_gpu and not array.flags.writeable:
        raise ValueError("out is read-only")
    for picture in pictures:
        for plane, span in zip(picture.planes, picture.form.spans, strict=True):
            if _overlaps(plane, span, array):
                raise ValueError("out overlaps the picture")
    return array


def _overlaps(plane: Array, span: int, out: Array) -> bool:
    if type(out) is not GpuArray:
        return np.may_share_memory(plane, out)
    return -span < out.gpu.address(plane.tensor) - out.gpu.address(out.tensor) < out.size * out.itemsize
