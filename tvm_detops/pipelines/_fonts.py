"""A font that can write a class's name."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib import util
from pathlib import Path
from typing import Any

from tvm_detops.spec.errors import DetopsError

_IN_NO_FONT = "\U0010ffff"


def legible(texts: Iterable[str], size: int) -> dict[str, tuple[str, Any]]:
    """For each text, itself and a font with all its letters or, if there is none, its spelling in Latin letters."""
    from PIL import ImageFont

    plain_font = ImageFont.load_default(size)
    found: dict[str, tuple[str, Any]] = {text: (text, plain_font) for text in texts}
    left = {text for text in found if not text.isascii()}
    if not left:
        return found
    for file in _font_files(min(left)):
        with suppress(OSError):  # a font of bitmaps has only its own sizes
            font = ImageFont.truetype(file, size)
            written = {text: (text, font) for text in left if _has_letters(font, text)}
            found, left = found | written, left.difference(written)
        if not left:
            return found
    from anyascii import anyascii

    return found | {text: (anyascii(text), plain_font) for text in left}


def _font_files(text: str) -> Iterator[str]:
    """Matplotlib's DejaVu Sans, and then the system's. Importing Matplotlib is slow, and writes in the home folder."""
    package = util.find_spec("matplotlib")
    if not (package and package.origin and util.find_spec("anyascii")):
        raise DetopsError(f"drawing {text!r} needs a font: install the `draw` extra (pip install matplotlib anyascii)")
    yield str(Path(package.origin).with_name("mpl-data") / "fonts" / "ttf" / "DejaVuSans.ttf")
    logging.getLogger("matplotlib").setLevel(logging.ERROR)  # it warns of a home that cannot hold its cache
    from matplotlib.font_manager import findSystemFonts

    yield from sorted(findSystemFonts(), key=lambda file: ("Regular" not in file, file))


def _has_letters(font: Any, text: str) -> bool:
    empty_box = bytes(font.getmask(_IN_NO_FONT))
    return all(bytes(font.getmask(letter)) != empty_box for letter in set(text) - {" "})
