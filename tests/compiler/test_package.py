"""detops package."""

import base64
import csv
import hashlib
import io
import json
import platform
import re
import shutil
import subprocess
import sys
import tomllib
import zipfile
from email import message_from_bytes
from importlib import metadata, util
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile
from support.backends import BUILT, ROOT
from support.c_bundles import HOST, run, whole_bundle

from tvm_detops.compiler.wheel import REQUIREMENTS, glibc_floor, write_wheel
from tvm_detops.runtime import places
from tvm_detops.runtime.executor import recipe
from tvm_detops.runtime.targets import load_target

FACE = ROOT / "examples" / "face"
PACKAGE = "from tvm_detops.cli import main; main(['package', 'host', '--build-dir', {!r}, '--out', {!r}])"
ON_DEVICE = """
import importlib, importlib.util, pkgutil, tvm_detops
for layer in "spec", "runtime", "ops", "pipelines", "cli", "bench":
    package = importlib.import_module(f"tvm_detops.{layer}")
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        if "._executor_" not in module.name:
            importlib.import_module(module.name)
print(importlib.util.find_spec("tvm"), tvm_detops.nms([[0, 0, 9, 9], [1, 1, 9, 9], [20, 20, 30, 30]], [0.5, 0.9, 0.1]))
"""


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    work = tmp_path_factory.mktemp("package")
    run(sys.executable, "-c", PACKAGE.format(str(whole_bundle(work).parent), str(work / "dist")))
    [file] = (work / "dist").iterdir()
    return file


def _read(wheel, name):
    with zipfile.ZipFile(wheel) as archive:
        return archive.read(f"{'-'.join(wheel.name.split('-')[:2])}.dist-info/{name}")


def _requirements(wheel):
    lines = message_from_bytes(_read(wheel, "METADATA")).get_all("Requires-Dist")
    return {re.match(r"[\w-]+", line)[0] for line in lines if ";" not in line}


def _libraries(wheel, folder):
    with zipfile.ZipFile(wheel) as archive:
        return [Path(archive.extract(name, folder)) for name in archive.namelist() if name.endswith(".so")]


def test_the_wheel_describes_itself(wheel, tmp_path):
    tag = message_from_bytes(_read(wheel, "WHEEL"))["Tag"]
    assert wheel.name.endswith(f"+{HOST.replace('-', '.')}-{tag}.whl")
    libraries = _libraries(wheel, tmp_path)
    versions = re.findall(r"GLIBC_2\.(\d+)", run("objdump", "-p", *libraries))
    assert [one.name for one in libraries if "_prebuilt" not in one.parts] == [recipe.library_name()]
    assert tag == f"cp310-abi3-manylinux_2_{max(17, *map(int, versions))}_{platform.machine()}"
    assert _requirements(wheel) == {"apache-tvm-ffi", "click", "msgspec", "numpy", "platformdirs"}
    *rows, own = csv.reader(_read(wheel, "RECORD").decode().splitlines())
    with zipfile.ZipFile(wheel) as archive:
        assert archive.namelist() == [name for name, *_ in (*rows, own)]
        for name, digest, size in rows:
            data = archive.read(name)
            assert base64.urlsafe_b64decode(digest.removeprefix("sha256=") + "=") == hashlib.sha256(data).digest()
            assert int(size) == len(data) and not name.endswith((".o", ".pyc", ".lock"))


def test_it_runs_with_no_tvm_and_no_compiler(wheel, command, tmp_path, monkeypatch):
    site = tmp_path / "site"
    run(sys.executable, "-m", "pip", "install", "--no-index", "--no-deps", "--no-compile", "--target", site, wheel)
    for name in [*_requirements(wheel), "typing_extensions"]:  # which apache-tvm-ffi needs
        needed = metadata.distribution(name)
        for top in {file.parts[0] for file in needed.files} - {"..", "__pycache__"}:
            (site / top).symlink_to(needed.locate_file(top))
    _use_on_device([sys.executable, "-S"], site, wheel, command, tmp_path, monkeypatch)


@pytest.mark.slow
def test_it_runs_on_the_oldest_python_and_numpy(wheel, command, tmp_path, monkeypatch):
    """Its requirements are fetched once."""
    if not (venv := BUILT / "python3.10").exists():
        found = [*Path.home().glob(".pyenv/versions/3.10.*/bin/python"), shutil.which("python3.10")]
        if not found[0]:
            pytest.skip("Python 3.10 is not installed")
        run(found[0], "-m", "venv", venv)
    pip = venv / "bin" / "python", "-I", "-m", "pip", "install", "--disable-pip-version-check", "--no-compile"
    run(*pip, wheel, "numpy==1.26.4")
    run(*pip, "--no-deps", "--target", site := tmp_path / "site", wheel)  # since it keeps one of the same version
    _use_on_device([venv / "bin" / "python"], site, wheel, command, tmp_path, monkeypatch)


def _use_on_device(python, site, wheel, command, tmp_path, monkeypatch):
    def on_device(*arguments):
        variables = {"PATH": "", "PYTHONPATH": str(site), "DETOPS_CACHE": str(tmp_path / "cache")}
        result = subprocess.run([*python, *arguments], cwd=tmp_path, env=variables, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return result.stdout.strip()

    assert on_device("-c", ON_DEVICE) == "None [1 2]"
    detops = site / "bin" / "detops"
    assert "nms.small" in on_device(detops, "info", "nms", "100x4")
    detect = ["detect", FACE / "pipeline.toml", FACE / "heads.npz", "--json"]
    monkeypatch.setenv("DETOPS_BUNDLE", str(wheel.parents[1] / HOST))
    assert json.loads(on_device(detops, *detect)) == json.loads(command(*detect)) != []
    assert not (tmp_path / "cache").exists()


@pytest.mark.skipif(not util.find_spec("ziglang"), reason="the cross extra is not installed")
@pytest.mark.parametrize(("target", "machine"), [("aarch64", "EM_AARCH64"), ("x86-64-v2", "EM_X86_64")])
def test_the_executor_is_the_targets_own(target, machine, tmp_path, monkeypatch):
    (package := tmp_path / "tvm_detops" / "runtime" / "executor").mkdir(parents=True)
    for name in recipe.library_name(), "_executor_aarch64_000000000000.abi3.so":
        (package / name).write_bytes(b"\0GLIBC_2.99\0")
    monkeypatch.setattr(places, "PACKAGE", tmp_path / "tvm_detops")
    wheel = write_wheel(target := load_target(target), [], tmp_path)
    [library] = _libraries(wheel, tmp_path / "site")
    assert wheel.name.endswith(f"-cp310-abi3-manylinux_2_17_{target.architecture}.whl")
    assert library.name == recipe.library_name(target.architecture)
    assert ELFFile(io.BytesIO(library.read_bytes()))["e_machine"] == machine


def test_an_installed_package_gives_the_same_wheel(wheel, tmp_path, monkeypatch):
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path / "site")
    monkeypatch.setattr(places, "PACKAGE", tmp_path / "site" / "tvm_detops")
    again = write_wheel(load_target(HOST), [wheel.parents[1] / HOST], tmp_path)
    assert again.read_bytes() == wheel.read_bytes()


def test_a_device_requires_what_the_project_does_but_for_building():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    needs = {*project["dependencies"], *(f"{one}; extra == 'draw'" for one in project["optional-dependencies"]["draw"])}
    left_out = {re.match(r"[\w-]+", need)[0] for need in needs ^ {*REQUIREMENTS}}
    assert left_out == {"apache-tvm", "pyelftools", "wheel", "tomli", "numpy"}  # the last may be older


def test_the_tag_follows_the_newest_symbol_version():
    assert glibc_floor([b"\0GLIBC_2.2.5\0"]) == (2, 17)
    assert glibc_floor([b"\0GLIBC_2.4\0GLIBC_2.38\0", b"\0GLIBC_2.27\0"]) == (2, 38)


def test_armv7_is_sent_to_the_c_interface(command, tmp_path):
    assert "libdetops.so" in command("package", "armv7", status=1)
    assert not list(tmp_path.iterdir())
