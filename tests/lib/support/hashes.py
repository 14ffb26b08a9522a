"""Prints each variant's key: `python -m support.hashes [TARGET]...`. A change that keeps them all changed no kernel."""

import os
import sys

from support import cuda_emulator
from support.backends import CACHE, ROOT, VARIANTS
from tvm_detops.compiler.logs import Logs
from tvm_detops.compiler.objects import Compiler
from tvm_detops.runtime.targets import load_target
from tvm_detops.spec.registry import all_variants
from tvm_detops.spec.targets import GpuTarget

if __name__ == "__main__":
    for target in map(load_target, sys.argv[1:] or ["host"]):
        is_gpu = isinstance(target, GpuTarget)
        os.environ.update(cuda_emulator.environment() if is_gpu else {"DETOPS_CACHE": str(CACHE)})
        compiler, logs = Compiler(target), Logs(target, [ROOT / "tuning_logs"])
        for variant in all_variants(for_gpu=True) if is_gpu else VARIANTS:
            print(target.name, variant.name, compiler.key(variant, logs.setting(variant).knobs), flush=True)
