"""detops package."""

import base64
import csv
import hashlib
import json
import platform
import re
import subprocess
import sys
import tomllib
import zipfile
from email import message_from_bytes
from importlib import metadata

import pytest
from support.backends import ROOT
from support.c_bundles import HOST, run, whole_bundle

from tvm_detops.compiler.wheel import REQUIREMENTS, glibc_floor, write_wheel
from tvm_detops.runtime import places

FACE = ROOT / "examples" / "face"
PACKAGE = "from tvm_detops.cli import main; main(['package', 'host', '--build-dir', {!r}, '--out', {!r}])"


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


def test_the_wheel_describes_itself(wheel):
    tag = message_from_bytes(_read(wheel, "WHEEL"))["Tag"]
    assert wheel.name.endswith(f"+{HOST.replace('-', '.')}-{tag}.whl")
    versions = re.findall(r"GLIBC_2\.(\d+)", run("objdump", "-p", *wheel.parents[1].glob(f"{HOST}/*.so")))
    assert tag == f"py3-none-manylinux_2_{max(17, *map(int, versions))}_{platform.machine()}"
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

    def on_device(*arguments):
        variables = {"PATH": "", "PYTHONPATH": str(site), "DETOPS_CACHE": str(tmp_path / "cache")}
        result = subprocess.run([sys.executable, "-S", *arguments], env=variables, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return result.stdout.strip()

    code = "import importlib.util as u, tvm_detops as d\n"
    code += "print(u.find_spec('tvm'), d.nms([[0, 0, 9, 9], [1, 1, 9, 9], [20, 20, 30, 30]], [0.5, 0.9, 0.1]))"
    assert on_device("-c", code) == "None [1 2]"
    detect = ["detect", FACE / "pipeline.toml", FACE / "heads.npz", "--json"]
    monkeypatch.setenv("DETOPS_BUNDLE", str(wheel.parents[1] / HOST))
    assert json.loads(on_device(site / "bin" / "detops", *detect)) == json.loads(command(*detect)) != []
    assert not (tmp_path / "cache").exists()


def test_an_installed_package_gives_the_same_wheel(wheel, tmp_path, monkeypatch):
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path / "site")
    monkeypatch.setattr(places, "PACKAGE", tmp_path / "site" / "tvm_detops")
    again = write_wheel([wheel.parents[1] / HOST], tmp_path)
    assert again.read_bytes() == wheel.read_bytes()


def test_a_device_requires_what_the_project_does_but_for_building():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    needs = {*project["dependencies"], *(f"{one}; extra == 'draw'" for one in project["optional-dependencies"]["draw"])}
    left_out = {re.match(r"[\w-]+", need)[0] for need in needs ^ {*REQUIREMENTS}}
    assert left_out == {"apache-tvm", "pyelftools", "wheel", "tomli"}


def test_the_tag_follows_the_newest_symbol_version():
    assert glibc_floor([b"\0GLIBC_2.2.5\0"]) == (2, 17)
    assert glibc_floor([b"\0GLIBC_2.4\0GLIBC_2.38\0", b"\0GLIBC_2.27\0"]) == (2, 38)


def test_armv7_is_sent_to_the_c_interface(command, tmp_path):
    assert "libdetops.so" in command("package", "armv7", status=1)
    assert not list(tmp_path.iterdir())
