"""Runs the GPU tests, the benchmark's GPU rows and a sweep of the knobs, and writes report.md and sweep.json."""

import argparse
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

KIT = Path(__file__).resolve().parent
TESTS = (
    "-m",
    "pytest",
    "-q",
    "--tb=short",
    "-pno:cacheprovider",
    "tests/gpu/test_calls.py",
    "tests/gpu/test_answers.py",
)
LINES_SHOWN = 80


class Step(NamedTuple):
    name: str
    share: float  # of the time that is left, which it may use up
    command: tuple[str, ...]
    variables: dict[str, str]


def steps(out: Path) -> list[Step]:
    """The sanitizer comes last, since it is the slowest and would use any time that it is given."""
    python, sanitizer = (
        sys.executable,
        shutil.which("compute-sanitizer") or shutil.which("/usr/local/cuda/bin/compute-sanitizer"),
    )
    listed = [
        Step(
            "machine",
            0.05,
            (python, "-c", "import torch, tvm_detops.spec.cards as c; print(c.card(), torch.__version__)"),
            {},
        ),
        Step("tests", 0.4, (python, *TESTS), {}),
        Step("benchmark", 0.3, (python, "-m", "tvm_detops", "bench", "--gpu", "--seconds", "1"), {}),
        Step("sweep", 0.4, (python, "sweep.py", str(out / "sweep.json")), {}),
    ]
    # Without torch's pool, each tensor is an allocation of its own, whose end the sanitizer knows.
    variables = {"TEST_GPUS": "torch", "TEST_SEEDS": "2", "PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
    for tool, share, chosen in (
        ("memcheck", 0.6, "not graph"),
        ("racecheck", 1.0, "test_kernel and not 16 and not q8"),
    ):
        if sanitizer:
            options = ("--tool", tool, "--error-exitcode", "9", "--kernel-name", "kns=__general_kernel")
            listed.append(Step(tool, share, (sanitizer, *options, python, *TESTS, "-k", chosen), variables))
    return listed


def run(step: Step, seconds: float, log: Path) -> str:
    paths = os.pathsep.join(str(KIT / folder) for folder in ("", "packages", "tests"))
    variables = {name: value for name, value in os.environ.items() if not name.startswith("DETOPS_")}
    variables |= {"PYTHONPATH": paths, "PYTHONUNBUFFERED": "1", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    variables |= {"TEST_GPUS": "real", "TVM_FFI_DISABLE_TORCH_C_DLPACK": "1", "DETOPS_NO_BUILD": "1", **step.variables}
    if (KIT / "data").is_dir():
        variables["DETOPS_TEST_DATA"] = str(KIT / "data")
    with log.open("wb") as output:
        process = subprocess.Popen(step.command, cwd=KIT, env=variables, stdout=output, stderr=output, process_group=0)
        try:
            return "FAILED" if process.wait(seconds) else "passed"
        except subprocess.TimeoutExpired:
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
        start, log = time.monotonic(), out / f"{step.name}.log"
        verdicts[step.name] = run(step, step.share * (deadline - start), log)
        lines = log.read_text(errors="replace").splitlines()[-LINES_SHOWN:]
        report += [f"## {step.name}: {verdicts[step.name]}, in {time.monotonic() - start:.0f} s"]
        report += ["\n".join(f"    {line}" for line in lines)]
        print(*report[-2:], sep="\n", flush=True)
        (out / "report.md").write_text("\n\n".join(report) + "\n")
        if verdicts["machine"] != "passed":
            break
    if "memcheck" not in verdicts:
        (out / "report.md").write_text("\n\n".join([*report, "compute-sanitizer did not run."]) + "\n")
    print(f"The report is {out / 'report.md'}: {verdicts}")
    return int(any(verdict != "passed" for verdict in verdicts.values()))


if __name__ == "__main__":
    sys.exit(main())
