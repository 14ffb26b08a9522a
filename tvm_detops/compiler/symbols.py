"""What a shared library asks of the process that loads it. A linker accepts any symbol, and only loading would fail."""

from pathlib import Path
from typing import Any

from tvm_detops.spec.errors import DetopsError

# The one function that a kernel needs from its caller, and what LLVM turns loops into.
ALLOWED = frozenset({"TVMFFIErrorSetRaisedFromCStrParts", "memcpy", "memmove", "memset"})


def undefined_symbols(library: Path) -> set[str]:
    """Without the weak ones, which may stay unresolved."""
    from elftools.common.exceptions import ELFError  # a device has no pyelftools, and an idle build needs none
    from elftools.elf.elffile import ELFFile

    try:
        with library.open("rb") as file:
            table: Any
            [table] = ELFFile(file).iter_sections("SHT_DYNSYM")
            undefined = [one for one in table.iter_symbols() if one["st_shndx"] == "SHN_UNDEF"]
    except (ELFError, ValueError):
        raise DetopsError(f"{library.name} is not an ELF shared library") from None
    return {one.name for one in undefined if one.name and one["st_info"]["bind"] != "STB_WEAK"}


def check_symbols(library: Path) -> None:
    if stray := sorted(undefined_symbols(library) - ALLOWED):
        raise DetopsError(f"{library.name} needs {', '.join(stray)}, which a device may not have")
