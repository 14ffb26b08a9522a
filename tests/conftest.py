import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, settings
from support import backends, boards, gpus
from support.covering import TEST_ALL

from tvm_detops.bench.peers import switch_off_telemetry
from tvm_detops.cli import main
from tvm_detops.compiler import logs
from tvm_detops.ops._priors import CACHE
from tvm_detops.runtime import bundles, first_use, places
from tvm_detops.runtime.calls import executed_by, forget_calls
from tvm_detops.runtime.gpu.libraries import known_gpu
from tvm_detops.runtime.host import query_device
from tvm_detops.runtime.targets import host_target

TEST_DATA = os.environ.get("DETOPS_TEST_DATA")

switch_off_telemetry()  # tests import the frameworks while they are collected

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def _takes_test_bundles(device):
    return not device and places.cache_root() == backends.CACHE


def _cached_by_this_test(device=None, cached_bundle=bundles.cached_bundle):
    """What earlier tests' subprocesses left in the common cache has the shipped bands, and so other variants."""
    return None if _takes_test_bundles(device) else cached_bundle(device)


def _built_already(kernel, device, build_in_cache=first_use.build_in_cache):
    """Unless a test chooses a cache, first use takes the kernels that other tests have built."""
    if not _takes_test_bundles(device):
        return build_in_cache(kernel, device)
    return backends.bundle(host_target().name, kernel)


def _without_shipped_bands(log, target, read_choices=logs.read_choices):
    """So that retuning changes neither which variants a test's build has, nor how long it takes."""
    is_shipped = log.folder.resolve().is_relative_to(backends.ROOT / "tuning_logs")
    return [choice for choice in read_choices(log, target) if not (is_shipped and choice.within)]


@pytest.fixture(autouse=True)
def own_settings(monkeypatch):
    """No test depends on the user's settings or cache, or on what an earlier test loaded."""
    for name in [name for name in os.environ if name.startswith("DETOPS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("DETOPS_CACHE", str(backends.CACHE))
    monkeypatch.setenv("DETOPS_DEPLOYED", str(backends.BUILT / "nothing-deployed"))
    monkeypatch.setattr(bundles, "cached_bundle", _cached_by_this_test)
    monkeypatch.setattr(first_use, "build_in_cache", _built_already)
    monkeypatch.setattr(logs, "read_choices", _without_shipped_bands)
    forget_calls(and_kernels=True)
    known_gpu.cache_clear()
    query_device.cache_clear()
    CACHE.clear()


@pytest.fixture
def execute_by():
    """After `execute_by(executor)`, that runs each step of the test's calls on the CPU."""
    with ExitStack() as chosen:
        yield lambda executor: chosen.enter_context(executed_by(executor))


@pytest.fixture
def no_kernels(execute_by):
    """After `no_kernels()`, a call that runs one fails the test."""
    return lambda: execute_by(lambda step, _: pytest.fail(f"{step.kernel} ran"))


def _use(name, monkeypatch, execute_by):
    if name.endswith("guarded"):
        execute_by(backends.Guarded(name.removesuffix("-guarded")).run)
    elif name in backends.CPU_TARGETS:
        monkeypatch.setenv("DETOPS_TARGET", name)
    elif name == "aarch64-emulated":
        boards.need_emulator()
        execute_by(boards.EmulatedBoard().run)
    else:
        gpus.run_calls_on(gpus.open_gpu(name, monkeypatch), monkeypatch)


@pytest.fixture(params=backends.CPUS)
def cpu(request, monkeypatch, execute_by):
    """Public calls run on this target: by the real executor, or in guarded memory."""
    _use(request.param, monkeypatch, execute_by)


@pytest.fixture(params=gpus.ONE_ORDER)
def gpu(request, monkeypatch):
    """An array library whose tensors are on a GPU, real or emulated."""
    return gpus.open_gpu(request.param, monkeypatch)


@pytest.fixture(params=gpus.GPUS)
def on_gpu(request, monkeypatch):
    """Public calls on NumPy arrays run on a GPU."""
    gpus.run_calls_on(gpus.open_gpu(request.param, monkeypatch), monkeypatch)


@pytest.fixture(params=[*backends.CPUS, *(gpus.GPUS if TEST_ALL else gpus.ONE_ORDER)])
def backend(request, monkeypatch, execute_by):
    _use(request.param, monkeypatch, execute_by)


@pytest.fixture(params=[*backends.CPUS, "aarch64-emulated"])
def every_cpu(request, monkeypatch, execute_by):
    """As `cpu`, and also the aarch64 kernels on an emulated board."""
    _use(request.param, monkeypatch, execute_by)


@pytest.fixture
def test_data():
    if not TEST_DATA:
        pytest.skip("DETOPS_TEST_DATA is not set")
    return Path(TEST_DATA).resolve()


@pytest.fixture
def command(tmp_path, monkeypatch):
    """Runs `detops` in an empty folder, checks its exit status, and returns what it printed; JSON comes alone."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        assert status in (None, result.exit_code), result.output
        return result.stdout if {"--json", "--coco"} & {*arguments} and not status else result.output

    return run


@pytest.fixture
def script(tmp_path):
    """Runs a module of tests/lib as a program in an empty folder, perhaps through a `launcher`."""

    def run(module, *arguments, launcher=(), status=0):
        variables = os.environ | {
            "PYTHONPATH": os.pathsep.join(map(str, (backends.ROOT, backends.ROOT / "tests" / "lib")))
        }
        command = [*launcher, sys.executable, "-m", module, *map(str, arguments)]
        result = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
        assert result.returncode == status, result.stdout + result.stderr
        return result.stdout

    return run


@pytest.fixture
def python(tmp_path):
    """Runs code in a new interpreter, and returns what it printed."""

    def run(code, **variables):
        environment = os.environ | {name: str(value) for name, value in variables.items()}
        result = subprocess.run(
            [sys.executable, "-c", code], env=environment, cwd=tmp_path, capture_output=True, text=True
        )
        assert result.returncode == 0, result.stderr
        return result.stdout.strip()

    return run
