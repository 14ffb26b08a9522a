"""Which ARM target a machine gets, and what its libraries may need."""

import re
import shutil
import subprocess
from importlib import util

import pytest
from support.replay import libraries

from tvm_detops.compiler.link import ALLOWED, GLIBC_FLOOR, find_linker, link, undefined_symbols
from tvm_detops.runtime import host
from tvm_detops.runtime.targets import host_target, incompatibility, load_target
from tvm_detops.spec.errors import DetopsError

needs_zig = pytest.mark.skipif(not util.find_spec("ziglang"), reason="the cross extra is not installed")


def _pretend(monkeypatch, machine, features):
    monkeypatch.setattr("platform.machine", lambda: machine)
    monkeypatch.setattr(host, "cpu_fields", lambda: {"Features": features})


def test_a_board_is_used_only_when_named(monkeypatch):
    _pretend(monkeypatch, "aarch64", "fp asimd crc32 atomics fphp asimdhp asimdrdm asimddp sve")
    assert host_target().name == "aarch64"
    monkeypatch.setenv("DETOPS_TARGET", "cortex-a76")
    assert host_target().name == "cortex-a76"


def test_armv7_needs_neon(monkeypatch):
    _pretend(monkeypatch, "armv7l", "half thumb vfp neon vfpv3 vfpd32")
    assert host_target().name == "armv7"
    _pretend(monkeypatch, "armv7l", "half thumb vfp vfpv3 vfpv3d16")
    assert incompatibility(load_target("armv7")) == "this CPU lacks neon"


@needs_zig
@pytest.mark.parametrize("name", ["armv7", "aarch64"])
def test_a_library_needs_little_and_only_of_an_old_glibc(name):
    if "zig" not in find_linker(load_target(name)).description:
        pytest.skip("the system's compiler links for this machine")
    _, library = libraries(name, "yolo_box")["yolo_box.general"]
    assert {"TVMFFIErrorSetRaisedFromCStrParts"} <= undefined_symbols(library) <= ALLOWED
    minors = [int(minor) for minor in re.findall(rb"GLIBC_2\.(\d+)", library.read_bytes())]
    assert max(minors, default=0) <= int(GLIBC_FLOOR.partition(".")[2])


@needs_zig
@pytest.mark.parametrize("name", ["armv7", "aarch64", "x86-64-v2"])
def test_a_stray_symbol_is_refused(name, tmp_path):
    linker = find_linker(load_target(name))

    class Module:
        def write_to_file(self, path, _format):
            (source := tmp_path / "kernel.c").write_text("int stray(int); int kernel(int x) { return stray(x); }")
            subprocess.run([*linker.command, "-O1", "-fPIC", "-c", source, "-o", tmp_path / "own.o"], check=True)
            shutil.copyfile(tmp_path / "own.o", path)

    with pytest.raises(DetopsError, match=r"kernel\.so needs stray, which"):
        link(Module(), linker, tmp_path / "kernel.so")


@pytest.mark.parametrize("content", [b"", b"#!/bin/sh", b"\x7fELF\x02\x01" + bytes(20), b"\x7fELF\x01\x01" + bytes(99)])
def test_what_is_no_library_is_refused(content, tmp_path):
    (tmp_path / "kernel.so").write_bytes(content)
    with pytest.raises(DetopsError, match="not an ELF"):
        undefined_symbols(tmp_path / "kernel.so")
