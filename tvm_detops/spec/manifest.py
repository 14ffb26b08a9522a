"""manifest.json, which describes a bundle: a folder of compiled kernels for one target."""

import hashlib
from functools import cache
from pathlib import Path
from typing import Annotated, Any

import msgspec

from tvm_detops.runtime.files import publish
from tvm_detops.spec.cards import CudaCode
from tvm_detops.spec.errors import DetopsError, NewerFormatError
from tvm_detops.spec.registry import KERNELS
from tvm_detops.spec.variants import Variant

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
CHECKSUM = "sha256"  # the key of a manifest's own


class BuiltVariant(Variant, frozen=True):
    tuned: bool
    knobs: dict[str, int]
    library: Annotated[str, msgspec.Meta(pattern=r"^[\w.+-]+\.so\Z")]  # a file in the bundle's own folder
    sha256: str
    signature: str  # digest of the kernel's arguments, so that a library is never called with others
    recipe: str  # digest of all that went into the library; equal means up to date
    object_sha256: str = ""  # of the object file, if that was kept for the C library

    @property
    def is_outdated(self) -> bool:
        """Another release built it, with other arguments."""
        return self.kernel not in KERNELS or self.signature != signature_digest(self.kernel)

    def is_intact(self, bundle: Path) -> bool:
        return has_checksum(bundle / self.library, self.sha256)


class CFile(msgspec.Struct, frozen=True):
    """The C library, or a header."""

    name: Annotated[str, msgspec.Meta(pattern=r"^\w+\.(so|h)\Z")]
    sha256: str
    recipe: str


class Manifest(msgspec.Struct, frozen=True):
    format_version: int
    target: str
    architecture: str
    cpu_features: tuple[str, ...]
    versions: dict[str, str]
    operators: list[str]
    variants: list[BuiltVariant]
    c_files: tuple[CFile, ...] = ()
    cuda: CudaCode | None = None  # if the kernels are for a GPU


class _Versioned(msgspec.Struct):
    format_version: int


def has_checksum(file: Path, sha256: str) -> bool:
    return file.is_file() and hashlib.sha256(file.read_bytes()).hexdigest() == sha256


@cache
def signature_digest(kernel: str) -> str:
    return hashlib.sha256(msgspec.json.encode(KERNELS[kernel].plan.arguments)).hexdigest()[:16]


def checksum_of(table: dict[str, Any]) -> str:
    """Of a manifest's values, so that a change of line ends or indentation is no damage."""
    values = {key: value for key, value in table.items() if key != CHECKSUM}
    return hashlib.sha256(msgspec.json.encode(values, order="sorted")).hexdigest()


def read_manifest(bundle: Path) -> Manifest:
    path = bundle / MANIFEST
    try:
        table = msgspec.json.decode(path.read_text("utf-8-sig"), type=dict)
        version = msgspec.convert(table, _Versioned).format_version
        if version > FORMAT_VERSION:
            raise NewerFormatError(f"{path} has format {version}, newer than this tvm_detops reads ({FORMAT_VERSION})")
        if table.get(CHECKSUM) != checksum_of(table):
            raise ValueError("it does not match its checksum")
        return msgspec.convert(table, Manifest)
    except (OSError, ValueError, RecursionError) as error:
        raise DetopsError(f"{path} is not a readable manifest ({error}); build the bundle again") from None


def write_manifest(bundle: Path, manifest: Manifest) -> None:
    table = msgspec.to_builtins(manifest)
    publish(bundle / MANIFEST, msgspec.json.format(msgspec.json.encode(table | {CHECKSUM: checksum_of(table)})) + b"\n")
