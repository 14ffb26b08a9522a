"""Runs the GPU tests, the benchmark's GPU rows and a sweep of the knobs, and writes report.md and sweep.json."""

import argparse
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from importlib import util
from pathlib import Path
from typing import NamedTuple

KIT = Path(__file__).resolve().parent
TESTS = (
    "-m",
    "pytest",
    "-v",
    "--tb=short",
    "-pno:cacheprovider",
    "tests/runtime/test_gpu_calls.py",
    "tests/kernels/test_gpu_answers.py",
)
LINES_SHOWN, GRACE_SECONDS = 80, 4
PROBE = "sanitizer-probe"  # it refuses some virtual machines, which is no fault of a kernel


class Step(NamedTuple):
    name: str
    share: float  # of the time that is left, which it may use up
    command: tuple[str, ...]
    needs: str = ""  # a step that must not have failed
    variables: Mapping[str, str] = {}


def steps(out: Path) -> list[Step]:
    """Each has a process of its own, since a fault on a GPU fails every later launch. The sanitizer is the slowest."""
    python, probe = sys.executable, "import torch; print(torch.ones(1).to('cuda').cpu(), torch.__version__)"
    listed = [
        Step("machine", 0.2, (python, "-c", f"{probe}; from tvm_detops.runtime.host import *; print(query_device())")),
        Step("tests", 0.35, (python, *TESTS), "machine", {"TEST_GPUS": "torch"}),
        Step("benchmark", 0.3, (python, "-m", "tvm_detops", "bench", "--gpu", "--seconds", "1"), "machine"),
        Step("sweep", 0.35, (python, "sweep.py", str(out / "sweep.json")), "machine"),
    ]
    if util.find_spec("cupy"):
        listed.append(Step("cupy-tests", 0.4, (python, *TESTS), "machine", {"TEST_GPUS": "cupy", "TEST_SEEDS": "4"}))
    if found := shutil.which("compute-sanitizer", path=f"{os.environ['PATH']}:/usr/local/cuda/bin"):
        sanitizer = found, "--error-exitcode=9", "--report-api-errors=no", "--kernel-name", "kns=__general_kernel"
        # Without torch's pool, each tensor is an allocation of its own, whose end the sanitizer knows.
        variables = {"TEST_GPUS": "torch", "TEST_SEEDS": "2", "PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
        listed.append(Step(PROBE, 0.3, (*sanitizer, python, "-c", probe), "machine"))
        for tool, share, chosen in (
            ("memcheck", 0.6, "not graph and not once"),
            ("racecheck", 0.9, "test_kernel and not 16"),
        ):
            listed.append(
                Step(tool, share, (*sanitizer, "--tool", tool, python, *TESTS, "-k", chosen), PROBE, variables)
            )
    return listed


def run(step: Step, seconds: float, log: Path) -> str:
    paths = os.pathsep.join(str(KIT / folder) for folder in ("", "packages", "tests/lib"))
    variables = {name: value for name, value in os.environ.items() if not name.startswith("DETOPS_")}
    variables |= {"PYTHONPATH": paths, "PYTHONUNBUFFERED": "1", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    variables |= {"TVM_FFI_DISABLE_TORCH_C_DLPACK": "1", "DETOPS_NO_BUILD": "1", "TEST_ALL": "1", **step.variables}
    if (KIT / "data").is_dir():
        variables["DETOPS_TEST_DATA"] = str(KIT / "data")
    with log.open("wb") as output:
        process = subprocess.Popen(step.command, cwd=KIT, env=variables, stdout=output, stderr=output, process_group=0)
        try:
            return "FAILED" if process.wait(seconds) else "passed"
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGINT)  # on which pytest prints the failures so far
            with suppress(subprocess.TimeoutExpired):
                process.wait(GRACE_SECONDS)
            return "UNFINISHED"
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default="gpu-report", help="the report's folder (default: %(default)s)")
    parser.add_argument("--minutes", type=float, default=9.5, help="for all steps together (default: %(default)s)")
    options = parser.parse_args()
    (out := options.out.resolve()).mkdir(parents=True, exist_ok=True)
    deadline, verdicts, report = time.monotonic() + 60 * options.minutes, dict[str, str](), ["# GPU report"]
    for step in steps(out):
        if step.needs and verdicts.get(step.needs, "FAILED") in ("FAILED", "unavailable"):
            continue
        start, log = time.monotonic(), out / f"{step.name}.log"
        verdicts[step.name] = run(step, step.share * (deadline - start), log)
        if step.name == PROBE and verdicts[PROBE] != "passed":
            verdicts[PROBE] = "unavailable"
        lines = [line for line in log.read_text(errors="replace").splitlines() if " PASSED" not in line][-LINES_SHOWN:]
        report += [f"## {step.name}: {verdicts[step.name]}, in {time.monotonic() - start:.0f} s"]
        report += ["\n".join(f"    {line}" for line in lines)]
        print(*report[-2:], sep="\n", flush=True)
        (out / "report.md").write_text("\n\n".join(report) + "\n")
    if "memcheck" not in verdicts:
        (out / "report.md").write_text("\n\n".join([*report, "compute-sanitizer did not run."]) + "\n")
    print(f"The report is {out / 'report.md'}: {verdicts}")
    return int(any(verdict not in ("passed", "unavailable") for verdict in verdicts.values()))


if __name__ == "__main__":
    sys.exit(main())
