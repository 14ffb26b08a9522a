"""Builds on all cores what the tests would build one kernel at a time, while they wait for each other."""

import os

from support.backends import CPU_TARGETS, bundle
from support.replay import skip_reason

if __name__ == "__main__":
    emulated = [target for target in ("aarch64", "armv7") if not skip_reason(target)]
    for target in dict.fromkeys([*CPU_TARGETS, *emulated]):
        print(f"building the kernels for {target}", flush=True)
        bundle(target, workers=len(os.sched_getaffinity(0)))
