"""Opening a picture, and drawing detections on it. These need Pillow, from the `draw` extra."""

from collections.abc import Sequence
from importlib import util
from pathlib import Path
from typing import Any

from tvm_detops.pipelines._detections import Detections
from tvm_detops.spec.errors import DetopsError

LEAST_DRAWN_CONFIDENCE = 0.5  # of a keypoint


def open_picture(path: Path) -> Any:
    """In RGB, and turned as its EXIF orientation says, as viewers and OpenCV show it."""
    if not util.find_spec("PIL"):
        raise DetopsError("reading a picture needs Pillow: install the `draw` extra (pip install pillow)")
    from PIL import Image, ImageOps, UnidentifiedImageError

    with path.open("rb") as file:
        try:
            return ImageOps.exif_transpose(Image.open(file)).convert("RGB")
        except UnidentifiedImageError:
            raise ValueError(f"{path} is not a picture in a format that Pillow reads") from None
        except (OSError, Image.DecompressionBombError) as error:
            raise ValueError(f"{path} cannot be read as a picture: {error}") from None


def draw_detections(picture: Any, found: Detections, names: Sequence[str] | None, path: Path) -> None:
    """The boxes must be in the picture's pixels. The best is drawn last, so that it lies on top."""
    from PIL import ImageDraw, ImageFont

    pen, line = ImageDraw.Draw(picture), max(2, min(picture.size) // 250)
    font = ImageFont.load_default(size=7 * line)
    for row in reversed(range(len(found))):
        box, score, label = found.boxes[row].tolist(), found.scores[row], found.classes[row]
        colour = f"hsl({label * 137 % 360}, 85%, 38%)"  # neighbouring classes are a golden angle apart
        text = f" {names[label] if names else label} {score:.2f} "
        _, _, width, height = pen.textbbox((0, 0), text, font)
        left, top = max(min(box[0], picture.width - width), 0), max(box[1] - height - line, 0)
        pen.rectangle([*box[:2], *map(max, box[:2], box[2:])], outline=colour, width=line)
        pen.rectangle([left, top, left + width, top + height + line], fill=colour)
        pen.text((left, top), text, "white", font)
        for x, y, *confidence in [] if found.keypoints is None else found.keypoints[row].tolist():
            if not confidence or confidence[0] >= LEAST_DRAWN_CONFIDENCE:
                pen.ellipse([x - 1.5 * line, y - 1.5 * line, x + 1.5 * line, y + 1.5 * line], "white", colour)
    try:
        picture.save(path)
    except (ValueError, KeyError):
        raise ValueError(f"{path} must end in the extension of a picture format, such as .png or .jpg") from None
