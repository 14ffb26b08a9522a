"""Pictures as users have them: files, Pillow's images and arrays. The first two need the `draw` extra."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import util
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tvm_detops.ops import _attributes as check
from tvm_detops.ops._pictures import YUV_ORDERS, read_picture
from tvm_detops.pipelines._prepare import prepare
from tvm_detops.pipelines._reading import on_host
from tvm_detops.pipelines._replacing import replacing, writing
from tvm_detops.runtime.imported import imported
from tvm_detops.spec.errors import DetopsError
from tvm_detops.spec.plans.pictures import ORDERS

LEAST_CONTRAST = 1 / 8  # greys that span less of their range, as a thermal or 12-bit camera's do, are stretched
_WHITES = (255, 2**16 - 1, 2**31 - 1, 2**32 - 1)


def need_pillow(job: str) -> None:
    if not util.find_spec("PIL"):
        raise DetopsError(f"{job} needs Pillow: install the `draw` extra (pip install pillow)")


def checked_order(order: Any) -> str:
    return check.one_of("order", check.lower_case("order", order), ORDERS)


def as_image(picture: Any, order: str, name: str = "picture") -> Any:
    """A new upright RGB image for a path or a Pillow image, and None for an array or its planes."""
    is_path, pillow = isinstance(picture, str | os.PathLike), imported("PIL.Image")
    if not (is_path or (pillow and isinstance(picture, pillow.Image))):
        if not (hasattr(picture, "shape") or (order in YUV_ORDERS and isinstance(picture, tuple))):
            raise TypeError(f"{name} must be a path, a Pillow image or an array, not {type(picture).__name__}")
        return None
    if order != "rgb":
        raise ValueError(f"order={order!r} is for arrays; a file or a Pillow image knows its own, so leave it out")
    if is_path:
        return open_picture(Path(picture))
    with _decoding(name):  # Pillow reads an image's file only when its pixels are asked for
        return _upright_rgb(picture)


def rgb_array(picture: Any, order: str, yuv: str) -> NDArray[np.uint8]:
    """[H, W, 3] on the host, from one picture of any kind that `prepare` takes."""
    size = size_of(picture, order)
    tensor, _ = prepare(picture, size, order=order, yuv=yuv, resize="stretch", layout="nhwc", dtype="uint8")
    pixels: NDArray[np.uint8] = on_host([tensor])[0][0]
    return pixels


def size_of(picture: Any, order: str) -> tuple[int, int]:
    """The (width, height) of one array, or of a tuple of planes."""
    return read_picture(picture, order, "picture").form.size


def open_picture(path: Path) -> Any:
    """In RGB, and turned as its EXIF orientation says, as viewers and OpenCV show it."""
    need_pillow("reading a picture")
    from PIL import Image

    with path.open("rb") as file, _decoding(path):
        if (stored := Image.open(file)).format == "EPS":  # whatever its name, Pillow would run it in Ghostscript
            raise ValueError("it is a PostScript program, which is never run; convert it to PNG")
        return _upright_rgb(stored)


@contextmanager
def _decoding(name: str | Path) -> Iterator[None]:
    from PIL import UnidentifiedImageError

    try:
        yield
    except UnidentifiedImageError:
        raise ValueError(f"{name} is not a picture in a format that Pillow reads") from None
    except MemoryError:
        raise
    except Exception as error:  # each format's reader fails in its own way
        raise ValueError(f"{name} cannot be read as a picture: {error}") from None


def _upright_rgb(stored: Any) -> Any:
    from PIL import Image, ImageOps, TiffImagePlugin

    # Pillow holds a TIFF's unsigned 32 bits as signed ones.
    is_unsigned = stored.format == "TIFF" and stored.getexif().get(TiffImagePlugin.SAMPLEFORMAT, 1) == 1
    picture = ImageOps.exif_transpose(stored)  # always a copy
    if picture.mode.startswith(("I", "F")):
        values = np.asarray(picture)
        picture = Image.fromarray(_greys(values.view(np.uint32) if is_unsigned and picture.mode == "I" else values))
    if picture.has_transparency_data:
        picture = picture.convert("LA") if picture.mode == "La" else picture  # Pillow has no other way out of it
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    return picture if picture.mode == "RGB" else picture.convert("RGB")


def _greys(values: NDArray[Any]) -> NDArray[np.uint8]:
    """Deep greys in 8 bits. No file says which value is white, so it is the lowest usual one that holds them all."""
    low, high = _range_without_outliers(values)
    white = next((one for one in (1, *_WHITES)[values.dtype.kind != "f" :] if low >= 0 and high <= one), None)
    if white and not 0 < high - low < LEAST_CONTRAST * white:
        low, high = 0, white
    elif low == high:
        return np.full(values.shape, 128, np.uint8)
    scaled = (values.astype(np.float64) - low) * (255 / (high - low))
    greys: NDArray[np.uint8] = np.nan_to_num(scaled.clip(0, 255)).round().astype(np.uint8)
    return greys


def _range_without_outliers(values: NDArray[Any]) -> tuple[float, float]:
    """By percentiles of the distinct values, so that a mark for "no data" counts once, whatever area it covers."""
    levels = np.unique(values[np.isfinite(values)]).astype(np.float64)
    if not levels.size:
        return 0, 0
    low, high = np.percentile(levels, [5, 95], method="nearest")
    near = levels[(levels >= low - (high - low)) & (levels <= high + (high - low))]
    return float(near[0]), float(near[-1])


def is_writable_picture(path: Path) -> bool:
    from PIL import Image

    return Image.registered_extensions().get(path.suffix.lower()) in Image.SAVE


def save_picture(picture: Any, path: Path) -> None:
    if not is_writable_picture(path):
        raise ValueError(f"{path} must end in the extension of a picture format, such as .png or .jpg")
    with replacing(path) as draft, writing(path):
        picture.save(draft)
