"""Packs the GPU kit: all that a machine with Python, torch and a GPU needs to test, time and sweep the CUDA kernels."""

import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib import metadata
from pathlib import Path

import click

from tvm_detops.cli.build import build_target
from tvm_detops.compiler.folders import OwnLogs, bundle_files
from tvm_detops.compiler.link import find_linker, link
from tvm_detops.compiler.lowering import compile_variant
from tvm_detops.compiler.wheel import build_executor
from tvm_detops.remote.programs import helper_library
from tvm_detops.runtime import places
from tvm_detops.runtime.targets import cpu_target, load_target
from tvm_detops.schedules.spaces import Knobs, default_knobs, search_space
from tvm_detops.spec.errors import DetopsError
from tvm_detops.spec.registry import KERNELS
from tvm_detops.spec.targets import GpuTarget

HERE, ROOT = Path(__file__).parent, Path(__file__).parents[2]
NAME, MOST_BYTES = "gpu-kit", 60_000_000
NEEDED = ("apache-tvm-ffi", "click", "filelock", "hypothesis", "msgspec", "numpy", "platformdirs", "pytest")
SWEPT = ("nms", "decoded_pipeline_float32", "roi_align_avg_float32", "yolo_box")


@click.command()
@click.argument("target_name", metavar="[TARGET]", default="cuda")
@click.option("--out", type=click.Path(path_type=Path), default=f"dist/{NAME}.tar.xz", show_default=True)
@click.option("--python", default="3.12", show_default=True, help="The version on the GPU's machine.")
@click.option("--sweep", "swept", type=click.Choice(list(KERNELS)), multiple=True, default=SWEPT, metavar="KERNEL")
@click.option("--emulate", is_flag=True, help="Build for the emulator, and run the kit on it. That needs torchvision.")
def pack(target_name: str, out: Path, python: str, swept: tuple[str, ...], emulate: bool) -> None:
    """Pack the GPU kit. With DETOPS_TEST_DATA set, the vectors and samples go along."""
    build = _emulator() if emulate else ROOT / "build"
    try:
        if not isinstance(target := load_target(target_name), GpuTarget):
            raise click.UsageError(f"{target_name} is not a GPU's target")
        bundle = build_target(target, build, (), OwnLogs(str(ROOT / "tuning_logs"), is_named=True))
        with tempfile.TemporaryDirectory() as work:
            kit = Path(work, NAME)
            _copy_project(kit, bundle)
            build_executor(target, kit / "tvm_detops" / "runtime" / "executor")
            _build_sweep(target, swept, kit / "sweep")
            _fetch_packages(target, "{}.{}".format(*sys.version_info) if emulate else python, kit / "packages")
            if emulate:
                sys.exit(_run_emulated(kit, out.parent / "emulated-gpu-report"))
            out.parent.mkdir(parents=True, exist_ok=True)
            with tarfile.open(out, "w:xz") as archive:  # which stores once the cudart that every library holds
                archive.add(kit, NAME)
    except (DetopsError, ValueError, subprocess.CalledProcessError) as error:
        raise click.ClickException(str(error)) from None
    if (size := out.stat().st_size) > MOST_BYTES:
        raise click.ClickException(f"{out} has {size:,} bytes, and must stay under {MOST_BYTES:,}")
    click.echo(f"wrote {out} ({size / 1e6:.0f} MB). There, run: tar xf {out.name} && python3 {NAME}/run.py")


def _copy_project(kit: Path, bundle: Path) -> None:
    copy = partial(shutil.copytree, ignore=shutil.ignore_patterns(".*", "*.so", "__pycache__", places.PREBUILT.name))
    for folder in ("tvm_detops", "tests", "examples/pipelines"):
        copy(ROOT / folder, kit / folder)
    for file in (HERE / "run.py", HERE / "sweep.py", ROOT / "pyproject.toml"):
        shutil.copy(file, kit)
    (prebuilt := kit / "tvm_detops" / places.PREBUILT.name / bundle.name).mkdir(parents=True)
    for file in bundle_files(bundle):
        shutil.copy(file, prebuilt)
    if data := places.setting("TEST_DATA"):
        for folder in ("conformance", "samples"):
            copy(Path(data, folder), kit / "data" / folder)


def _build_sweep(target: GpuTarget, kernels: tuple[str, ...], folder: Path) -> None:
    """Each kernel with its defaults, and then with one knob at a time at each other value."""
    candidates = []
    for kernel in kernels:
        default = default_knobs(space := search_space(KERNELS[kernel].variants[0], target))
        changed = [default | {name: one} for name, knob in space.items() for one in knob.options if one != knob.default]
        candidates += [(kernel, knobs) for knobs in (default, *changed)]
    click.echo(f"building {len(candidates)} libraries for the sweep")
    folder.mkdir()
    libraries = [folder / f"{index}.so" for index in range(len(candidates))]
    with ProcessPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        list(pool.map(partial(_build_candidate, target), candidates, libraries))
    shutil.copy(helper_library(cpu_target(target), "gpu_call"), folder)
    (folder / "candidates.json").write_text(json.dumps(candidates))


def _build_candidate(target: GpuTarget, candidate: tuple[str, Knobs], library: Path) -> None:
    kernel, knobs = candidate
    link(compile_variant(KERNELS[kernel].variants[0], target, knobs), find_linker(target), library)
    library.with_suffix(".cu").unlink()


def _fetch_packages(target: GpuTarget, python: str, folder: Path) -> None:
    platforms = [f"--platform=manylinux{tag}_{target.architecture}" for tag in ("_2_28", "_2_27", "_2_17", "2014")]
    options = ["--quiet", "--no-compile", "--only-binary=:all:", f"--python-version={python}", f"--target={folder}"]
    pins = [f"{name}=={metadata.version(name)}" for name in NEEDED]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, *platforms, *pins], check=True)


def _emulator() -> Path:
    sys.path.insert(0, str(ROOT / "tests" / "lib"))
    from support import cuda_emulator

    os.environ.update(cuda_emulator.environment())
    return Path(cuda_emulator.folder(), "kit")


def _run_emulated(kit: Path, report: Path) -> int:
    """Each of the kit's processes starts with a torch that seems to have a GPU."""
    (kit / "sitecustomize.py").write_text("from support.cuda_emulator import torch_cuda\ntorch_cuda.install()\n")
    command = [sys.executable, str(kit / "run.py"), "--out", str(report), "--minutes", "60"]
    return subprocess.run(command, check=False).returncode


if __name__ == "__main__":
    pack()
