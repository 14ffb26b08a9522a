"""What a shared library asks of the process that loads it. A linker accepts any symbol, and only loading would fail."""

import struct
from pathlib import Path

from tvm_detops.spec.errors import DetopsError

# The one function that a kernel needs from its caller, and what LLVM turns loops into.
ALLOWED = frozenset({"TVMFFIErrorSetRaisedFromCStrParts", "memcpy", "memmove", "memset"})

_DYNAMIC_SYMBOLS, _WEAK = 11, 2
# By ELF class, the fields that are read: of the header (where the sections are, their size and count), of a section
# (type, offset, size, linked section) and of a symbol (name, binding and type, section).
_LAYOUTS = {
    b"\x7fELF\x01\x01": ("<32xI10xHH", "<4xI8xIII", "<I8xBxH"),
    b"\x7fELF\x02\x01": ("<40xQ10xHH", "<4xI16xQQI", "<IBxH16x"),
}


def undefined_symbols(library: Path) -> set[str]:
    """Without the weak ones, which may stay unresolved."""
    image = library.read_bytes()
    try:
        header, section, symbol = _LAYOUTS[image[:6]]
        first, step, count = struct.unpack_from(header, image)
        sections = [struct.unpack_from(section, image, first + index * step) for index in range(count)]
        [(start, size, names)] = [rest for kind, *rest in sections if kind == _DYNAMIC_SYMBOLS]
        starts = [
            sections[names][1] + name
            for name, info, home in struct.iter_unpack(symbol, image[start : start + size])
            if name and not home and info >> 4 != _WEAK
        ]
        return {image[at : image.index(0, at)].decode() for at in starts}
    except (LookupError, ValueError, struct.error):
        raise DetopsError(f"{library.name} is not a little-endian ELF shared library") from None


def check_symbols(library: Path) -> None:
    if stray := sorted(undefined_symbols(library) - ALLOWED):
        raise DetopsError(f"{library.name} needs {', '.join(stray)}, which a device may not have")
