"""The back ends that an operator's tests run on: each CPU target that this machine executes, and emulated CUDA."""

import hashlib
import subprocess
from functools import cache
from pathlib import Path

import tvm_ffi
from filelock import FileLock

from support.guarded import call_guarded
from tvm_detops.compiler.build import Builder
from tvm_detops.pipelines import load_pipeline
from tvm_detops.spec import places
from tvm_detops.spec.manifest import read_manifest
from tvm_detops.spec.registry import all_variants
from tvm_detops.spec.targets import load_target, target_names
from tvm_detops.spec.variants import best_variant

ROOT = Path(__file__).parents[2]
BUILT = ROOT / "build" / "tests"  # kept between runs, since builds are incremental
EMULATOR = Path(__file__).with_name("cuda_emulator")
EXAMPLE = ROOT / "examples" / "pipelines" / "yolo_fastest_xl.toml"
FFI = Path(tvm_ffi.__file__).parent
FFI_FLAGS = [f"-I{FFI / 'include'}", f"-L{FFI / 'lib'}", "-ltvm_ffi"]

CPU_TARGETS = [name for name in target_names() if not load_target(name).obstacle]
VARIANTS = [*all_variants(), load_pipeline(EXAMPLE)._variant()]


@cache
def bundle(target, kernel=None):
    """The target's bundle, with the shipped tuning logs, in which this kernel or else every kernel is up to date."""
    wanted = [variant for variant in VARIANTS if kernel in (None, variant.kernel)]
    for _, error in Builder(load_target(target), BUILT / target, [ROOT / "tuning_logs"]).build(wanted):
        assert not error, error
    return BUILT / target


class Cpu:
    def __init__(self, target):
        self.target, self.last_variant = target, None

    def run(self, kernel, sizes, arguments):
        functions = _cpu_functions(self.target, kernel.name)
        self.last_variant = best_variant([one for one, _ in functions.values()], kernel.choice(sizes).sizes).name
        return call_guarded(kernel.name, functions[self.last_variant][1], arguments)[0]


@cache
def _cpu_functions(target, kernel):
    folder, wanted = bundle(target, kernel), {variant.name for variant in VARIANTS if variant.kernel == kernel}
    built = [one for one in read_manifest(folder).variants if one.name in wanted]
    return {one.name: (one, tvm_ffi.load_module(str(folder / one.library))[one.symbol]) for one in built}


class EmulatedCuda:
    def run(self, kernel, sizes, arguments):
        """A GPU kernel cannot return what it counted, so that is read from its counts."""
        _, tensors = call_guarded(kernel.name, _emulated_function(kernel.name), arguments)
        return int(tensors["counts"].sum()) if "counts" in tensors else 0


@cache
def _emulated_function(kernel):
    stamp = hashlib.sha256((places.source_digest() + places.digest_files(sorted(EMULATOR.iterdir()))).encode())
    library = BUILT / "cuda" / f"{kernel}.{stamp.hexdigest()[:12]}.so"
    library.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(library.with_name(f"{kernel}.lock")):
        if not library.exists():
            from tvm_detops.schedules.cuda import cuda_source

            for old in library.parent.glob(f"{kernel}.*.so"):
                old.unlink()
            compile_emulated(cuda_source(kernel), library)
    return tvm_ffi.load_module(str(library))[kernel]


def compile_emulated(source, library):
    on_gpu, on_cpu = ".device.device_type) == 2)", ".device.device_type) == 1)"
    assert on_gpu in source
    command = ["c++", "-std=c++17", "-O1", "-ffp-contract=off", "-fno-strict-aliasing", "-shared", "-fPIC", "-w"]
    command += [f"-I{EMULATOR}", "-xc++", "-", *FFI_FLAGS, "-o", library]
    subprocess.run(command, input=source.replace(on_gpu, on_cpu), text=True, check=True)
