"""Incremental builds of one bundle. A variant is compiled again only if the digest of what goes into it has changed."""

import fcntl
import hashlib
import multiprocessing
import os
import shutil
import tempfile
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, as_completed
from contextlib import contextmanager
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from tvm_detops.compiler.link import Linker, find_linker, link
from tvm_detops.compiler.logs import Logs, Setting
from tvm_detops.runtime import places
from tvm_detops.runtime.manifests import MANIFEST, has_checksum, is_intact, read_manifest, write_manifest
from tvm_detops.schedules.spaces import Knobs
from tvm_detops.spec.errors import DetopsError, NewerFormatError
from tvm_detops.spec.manifest import FORMAT_VERSION, BuiltVariant, Manifest, signature_digest
from tvm_detops.spec.registry import KERNELS
from tvm_detops.spec.targets import AnyTarget, GpuTarget
from tvm_detops.spec.variants import Variant
from tvm_detops.spec.version import __version__

LOCK, WORK_PREFIX = ".lock", ".work-"
PARTS = ".parts"  # in a bundle: what later builds need, and a device does not


class Job(NamedTuple):
    variant: Variant
    setting: Setting
    recipe: str


class Builder:
    """Brings `variants` up to date in `folder`. Others that the bundle already holds stay in it.

    The C library is linked from the object files, so a bundle that will have one `keeps_objects`. One whose logs
    have gone `keeps_tuning`: its tuned variants are built with the knobs that they have.
    """

    def __init__(
        self,
        target: AnyTarget,
        folder: Path,
        log_folders: Iterable[Path],
        keeps_objects: bool = True,
        keeps_tuning: bool = False,
    ) -> None:
        self.target, self.folder, self._keeps_objects = (
            target,
            folder,
            keeps_objects and not isinstance(target, GpuTarget),
        )
        self._logs, self.linker = Logs(target, log_folders), find_linker(target)
        self._cuda = replace(target.cuda, toolkit=self.linker.toolkit) if isinstance(target, GpuTarget) else None
        self._versions = {
            "tvm_detops": __version__,
            **{package: _installed_version(package) for package in ("apache-tvm", "apache-tvm-ffi")},
            "linker": self.linker.description,
        }
        self._sources = places.source_digest()
        self._kept_knobs = {name: one.knobs for name, one in self.built().items() if one.tuned} if keeps_tuning else {}

    def manifest(self) -> Manifest | None:
        try:
            return read_manifest(self.folder)
        except NewerFormatError:
            raise
        except DetopsError:
            return None  # absent or damaged: building replaces it

    def built(self) -> dict[str, BuiltVariant]:
        """What the bundle holds that can stay in it."""
        if not (manifest := self.manifest()):
            return {}
        # The manifest states one machine for all its libraries, so none may stay from a target that has since changed.
        machine = self.target.architecture, self.target.cpu_features, self._cuda
        if (manifest.architecture, manifest.cpu_features, manifest.cuda) != machine:
            return {}
        return {variant.name: variant for variant in manifest.variants if variant.kernel in KERNELS}

    def stale(self, variants: Iterable[Variant], always: bool = False) -> list[Job]:
        built = self.built()

        def is_current(job: Job) -> bool:
            old = built.get(job.variant.name)
            if old is None or old.recipe != job.recipe or not is_intact(old, self.folder):
                return False
            return not self._keeps_objects or has_checksum(object_file(self.folder, old), old.object_sha256)

        return [job for job in map(self._job, variants) if always or not is_current(job)]

    def _job(self, variant: Variant) -> Job:
        setting = self._logs.setting(variant, self._kept_knobs.get(variant.name))
        inputs = (variant.name, variant.shapes, setting, self.target, self._versions, self._sources)
        return Job(variant, setting, hashlib.sha256(msgspec.json.encode(inputs, order="sorted")).hexdigest()[:16])

    def build(
        self, variants: Iterable[Variant], always: bool = False, workers: int = 1
    ) -> Generator[tuple[Job, DetopsError | None], None, None]:
        """Yields each job as it ends, with its error if it failed. Each success is published at once."""
        with locked(self.folder), tempfile.TemporaryDirectory(prefix=WORK_PREFIX, dir=self.folder) as work:
            jobs = self.stale(variants, always)  # under the lock: another process may have just built them
            for job, result in _run(jobs, partial(_compile, self.target, self.linker, Path(work)), workers):
                try:
                    self._publish(job, result())
                except (DetopsError, BrokenExecutor) as error:
                    yield job, DetopsError(f"{self.target.name} {job.variant.name}: {error}")
                else:
                    yield job, None

    def _publish(self, job: Job, compiled: Path) -> None:
        """A library is named by its content, so that a process which has loaded the old one can load the new."""
        variant, checksum = job.variant, hashlib.sha256(compiled.read_bytes()).hexdigest()
        library = compiled.replace(self.folder / f"{variant.name}.{checksum[:12]}.so")
        built, earlier, object_checksum = self.built(), self.manifest(), ""
        if self._keeps_objects:
            (self.folder / PARTS).mkdir(exist_ok=True)
            kept = compiled.with_suffix(".o").replace(object_file(self.folder, variant))
            object_checksum = hashlib.sha256(kept.read_bytes()).hexdigest()
        built[variant.name] = BuiltVariant(
            variant.kernel,
            variant.label,
            variant.shapes,
            tuned=job.setting.is_tuned,
            knobs=job.setting.knobs,
            library=library.name,
            sha256=checksum,
            signature=signature_digest(variant.kernel),
            recipe=job.recipe,
            object_sha256=object_checksum,
        )
        variants = [built[name] for name in sorted(built)]
        operators = sorted({name for one in variants for name in KERNELS[one.kernel].operators})
        cpu = self.target.name, self.target.architecture, self.target.cpu_features
        c_files = earlier.c_files if earlier else ()
        write_manifest(
            self.folder, Manifest(FORMAT_VERSION, *cpu, self._versions, operators, variants, c_files, self._cuda)
        )
        for old in self.folder.glob(f"{variant.name}.*.so"):
            if old != library:
                old.unlink()


def object_file(folder: Path, variant: Variant) -> Path:
    return folder / PARTS / f"{variant.name}.o"


def bundle_files(folder: Path) -> list[Path]:
    """What a device needs of a bundle: the variants' libraries, the C library and headers, and last the manifest."""
    manifest = read_manifest(folder)
    names = [*(variant.library for variant in manifest.variants), *(file.name for file in manifest.c_files), MANIFEST]
    return [folder / name for name in names]


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Holds a bundle's lock, and clears away what a killed build left."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / LOCK).open("ab") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            for leftover in folder.glob(f"{WORK_PREFIX}*"):
                shutil.rmtree(leftover, ignore_errors=True)
            yield
        finally:
            fcntl.flock(lock, fcntl.LOCK_UN)  # closing would leave it held by a forked child


def _installed_version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        raise DetopsError(f"building kernels needs {package}, which is not installed") from None


def _run(jobs: list[Job], work: Callable[[Job], Path], workers: int) -> Iterator[tuple[Job, Callable[[], Path]]]:
    """Each job with a function that gives its result or raises its error."""
    if min(workers, len(jobs)) <= 1:
        yield from ((job, partial(work, job)) for job in jobs)
        return
    pool = ProcessPoolExecutor(min(workers, len(jobs)), multiprocessing.get_context("spawn"), _end_with_parent)
    try:
        futures = {pool.submit(work, job): job for job in jobs}
        yield from ((futures[future], future.result) for future in as_completed(futures))
    finally:
        pool.shutdown(cancel_futures=True)


def _end_with_parent() -> None:
    """A worker would otherwise wait for ever after its build was killed."""

    def wait() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=wait, daemon=True).start()


def generate(variant: Variant, target: AnyTarget, knobs: Knobs) -> Any:
    """What `link` takes."""
    from tvm_detops.compiler.lowering import compile_variant

    return compile_variant(variant, target, knobs)


def _compile(target: AnyTarget, linker: Linker, work: Path, job: Job) -> Path:
    library = work / f"{job.variant.name}.so"
    link(generate(job.variant, target, job.setting.knobs), linker, library)
    return library
