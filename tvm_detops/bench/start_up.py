"""What importing the package and making a first call cost a new process, beyond NumPy."""

import os
import subprocess
import sys
import tempfile

from tvm_detops.runtime.bundles import find_or_build_bundle

RUNS = 7
CALLS = {
    "nms": ("nms", "tvm_detops.nms(numpy.ones((9, 4), 'f'), numpy.ones(9, 'f'))"),
    "pipeline": (
        "decoded_pipeline_float32",
        "tvm_detops.DecodedPipeline(num_classes=80)(numpy.zeros((1, 84, 99), 'f'))",
    ),
}
PROGRAM = """
import time, numpy
start = time.perf_counter()
import tvm_detops
{}
print(time.perf_counter() - start)
"""


def start_up_milliseconds() -> dict[str, float]:
    """The least of a few runs, on a bundle that DETOPS_BUNDLE names, and with bytecode, as pip installs it."""
    times = {}
    for name, (kernel, call) in CALLS.items():
        variables = os.environ | {
            "DETOPS_BUNDLE": str(find_or_build_bundle(kernel).folder),
            "PYTHONDONTWRITEBYTECODE": "",
        }
        with tempfile.TemporaryDirectory() as bytecode:
            command = [sys.executable, "-X", f"pycache_prefix={bytecode}", "-c", PROGRAM.format(call)]
            times[name] = 1000 * min(float(subprocess.check_output(command, env=variables)) for _ in range(RUNS))
    return times
