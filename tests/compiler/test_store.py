"""The object store: a key follows the code and nothing else, and a build never depends on the store."""

import math
import os
from importlib import metadata

import pytest
from msgspec.structs import replace
from support.backends import CPU_TARGETS
from support.copies import command_code, copy_package, edit

from tvm_detops.compiler import objects, passes
from tvm_detops.compiler.objects import Compiler, bare_code
from tvm_detops.compiler.store import LEAST_ENTRY_BYTES, Store, digest
from tvm_detops.runtime import places
from tvm_detops.runtime.manifests import read_manifest
from tvm_detops.runtime.targets import load_target
from tvm_detops.schedules.spaces import default_knobs, search_space
from tvm_detops.spec.registry import KERNELS

HOST = load_target(CPU_TARGETS[-1])
IOU = KERNELS["box_iou"].variants[0]
KNOBS = default_knobs(search_space(IOU, HOST))


@pytest.fixture(autouse=True)
def store(own_settings, tmp_path, monkeypatch):
    monkeypatch.setenv("DETOPS_CACHE", str(tmp_path / "cache"))
    return Store()


@pytest.fixture
def compilations(command, monkeypatch):
    """Builds box_iou, and returns how often that compiled."""
    calls, compile_tir = [], passes.compile_tir
    monkeypatch.setattr(passes, "compile_tir", lambda *given: calls.append(given) or compile_tir(*given))
    monkeypatch.setattr("tvm_detops.cli.shared.all_variants", lambda: [IOU])
    monkeypatch.setattr("tvm_detops.compiler.c.files.CFiles._library", lambda *_: {})

    def build(*arguments):
        calls.clear()
        assert "built " in command("build", *arguments)
        return len(calls)

    return build


@pytest.mark.slow
def test_an_edit_builds_only_what_it_changed(python, tmp_path):
    def build(site, *options):
        code = command_code(["box_iou", "box_decode"], "build", "-j1", "--untuned", *options)  # so with no bands
        return python(code, PYTHONPATH=tmp_path / site, PYTHONHASHSEED="random").splitlines()

    def keys():
        return [variant.key for variant in read_manifest(tmp_path / "build" / HOST.name).variants]

    copy_package(tmp_path / "first")
    assert build("first")[-1] == "imported tvm"
    decode, iou = keys()
    assert "imported tvm" not in build("first", "--out", "elsewhere")

    package = copy_package(tmp_path / "second")
    dense = package / "kernels" / "dense"
    (dense / "pairs.py").rename(dense / "moved.py")
    (dense / "pairs.py").write_text("from tvm_detops.kernels.dense.moved import *  # they have moved\n")
    edit(package / "compiler" / "passes.py", '"""The compiler', '# A remark.\n"""All the compiler')
    assert build("second") == [f"build/{HOST.name} is up to date", "imported tvm"]
    assert build("second") == [f"build/{HOST.name} is up to date"]
    assert keys() == [decode, iou]

    edit(dense / "moved.py", "(shared / union)", "(shared / union * 1.0000001)")
    steps = [line.split()[:4] for line in build("second", "-n") if line.startswith("would build")]
    assert steps == [["would", "build", HOST.name, IOU.name]]
    assert [line.split()[2] for line in build("second") if line.startswith("built ")] == [IOU.name]
    assert keys()[0] == decode and keys()[1] != iou


def test_whatever_decides_the_code_changes_the_key(tmp_path, monkeypatch):
    def key(target=HOST, **knobs):
        return Compiler(target).key(IOU, KNOBS | knobs)

    keys = [key(), key(lanes=KNOBS["lanes"] // 2), key(replace(HOST, llvm=replace(HOST.llvm, mattr=("-popcnt",))))]
    assert key(replace(HOST, name="mine", description="the same CPU")) == keys[0]
    for version in 1, 2:
        (compiler := tmp_path / "compiler").write_text(f"#!/bin/sh\necho version {version}")
        compiler.chmod(0o755)
        monkeypatch.setenv("CC", str(compiler))
        keys.append(key())
    monkeypatch.setattr(metadata, "version", lambda _: "99")
    keys.append(key())
    monkeypatch.setattr(objects, "_SOURCES", "after an edit")
    monkeypatch.setattr(objects, "_passes", lambda: ["another pass"])
    keys.append(key())
    assert len(set(keys)) == len(keys)


def test_no_two_constants_share_a_key():
    from tvm import tirx

    floats = [0.0, -0.0, 5e-324, 0.1, math.nextafter(0.1, 1), math.inf, -math.inf, math.nan]
    values = [tirx.FloatImm("float64", value) for value in floats]
    values += [tirx.Ramp(base, stride, 4) for base in range(3) for stride in range(1, 150)]
    assert len(set(map(Compiler(HOST).tir_key, values))) == len(values)


def test_only_the_code_of_the_passes_counts():
    source = 'from tvm import a\nfrom tvm_detops.b import c\ndef f():\n    """Says."""\n    a(1.5)  # why\n'
    for old, new in ("Says", "Tells"), ("why", "how"), (".b ", ".d "), ("(1.5)", "(\n1.5,\n)"):
        assert bare_code(source.replace(old, new)) == bare_code(source)
    for old, new in ("1.5", "1.25"), ("from tvm ", "from tvm.tirx "), ("a(", "c("):
        assert bare_code(source.replace(old, new)) != bare_code(source)


def test_builds_share_the_store_unless_it_is_damaged_or_they_always_compile(compilations, store, command):
    assert [compilations(), compilations("--out", "other"), compilations("-B")] == [1, 0, 1]
    entry = max(store.folder.iterdir(), key=lambda file: file.stat().st_size)
    entry.write_bytes(entry.read_bytes().replace(b"ELF", b"ELG"))
    assert [compilations("--out", "third"), compilations("--out", "fourth")] == [1, 0]

    assert str(store.folder) not in command("clean") + command("clean", "--cache", HOST.name)
    assert f"would remove {store.folder}" in command("clean", "--cache", "-n")
    assert compilations() == 0
    assert f"removed {store.folder}" in command("clean", "--cache")
    assert "nothing to clean" in command("clean", "--cache")
    assert compilations("--out", "fifth") == 1


def test_a_build_needs_no_store(compilations, command, monkeypatch):
    monkeypatch.setenv("DETOPS_CACHE", "/dev/null/cache")
    assert compilations() == 1
    monkeypatch.setattr(objects, "_SOURCES", "after an edit")
    monkeypatch.delattr(passes, "compile_tir")
    assert "is up to date" in command("build")


def test_nothing_is_stored_once_the_sources_have_changed_under_a_process(compilations, store, monkeypatch):
    monkeypatch.setattr(places, "source_digest", lambda: "after an edit")
    assert compilations() == 1
    assert not store.folder.exists()


def test_an_entry_serves_only_its_own_key(store):
    store.put("one", {".so": b"code"})
    assert store.get("one") == {".so": b"code"}
    (store.folder / "one").rename(store.folder / "other")
    (store.folder / "empty").touch()
    assert [store.get(key) for key in ("one", "other", "empty")] == [None] * 3


def test_the_entries_used_longest_ago_go_first_and_other_files_stay(store, command):
    first, second, _, last = keys = [digest(age) for age in range(4)]
    for age, key in enumerate(keys):
        store.put(key, {".so": bytes(2 * LEAST_ENTRY_BYTES if key == first else 1)})
        os.utime(store.folder / key, (0, 100 - age))
    for name in "cat.png", f"{first}-killed.draft":
        (store.folder / name).touch()
        os.utime(store.folder / name, (0, 0))
    store.get(last)
    store.trim(int(4.5 * LEAST_ENTRY_BYTES))
    assert {file.name for file in store.folder.iterdir()} == {first, second, last, "cat.png"}
    command("clean", "--cache")
    assert [file.name for file in store.folder.iterdir()] == ["cat.png"]
