"""Where programs really run: beside forks, with odd homes, under quotas and under emulation."""

import os
import platform
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module, util
from importlib.machinery import ModuleSpec
from types import SimpleNamespace

import numpy as np
import pytest
from support.backends import CPU_TARGETS, EXAMPLE, bundle
from support.copies import warm_cache

import tvm_detops as detops
from tvm_detops.ops import torchvision
from tvm_detops.pipelines._pictures import as_image
from tvm_detops.runtime import host, places, threads
from tvm_detops.runtime.host import arm_features, asked_features
from tvm_detops.runtime.targets import host_target

CALL = "import tvm_detops; print(tvm_detops.nms([[0, 0, 2, 2], [0, 0, 2, 2]], [1, 2]))"
STRANGER = ["unshare", "--map-user=54321", "--map-group=54321"]  # in no passwd file, and with no privilege

FORK_AT_AN_EVENT = """
import os, signal, sys, threading, time, tvm_detops
def call():
    return tvm_detops.ops.torchvision.box_iou([[0, 0, 2, 2]], [[0, 0, 2, 1]]).item()
def pause(event, arguments):
    if not reached.is_set() and {condition}:
        reached.set()
        time.sleep(0.2)
reached = threading.Event()
sys.addaudithook(pause)
threading.Thread(target=call).start()
assert reached.wait(100)
if not os.fork():
    signal.alarm(100)
    sys.exit(int(10 * call()))
print(os.waitstatus_to_exitcode(os.wait()[1]), call())
"""


@pytest.mark.parametrize(
    "condition",
    [
        "event == 'import' and arguments[0] == 'tvm_detops.ops._roi_align'",
        "event == 'open' and str(arguments[0]).endswith('manifest.json')",
        "event == 'subprocess.Popen' and '-c' in arguments[1]",
    ],
    ids=["our import", "loading a bundle", "a build"],
)
def test_a_fork_during_another_threads_first_call(condition, python, tmp_path):
    given = {} if "Popen" in condition else {"DETOPS_BUNDLE": bundle(CPU_TARGETS[-1], "box_iou")}
    assert python(FORK_AT_AN_EVENT.format(condition=condition), DETOPS_CACHE=warm_cache(tmp_path), **given) == "5 0.5"


def test_a_fork_while_another_thread_computes_a_property(python):
    code = """
import os, signal, sys, threading, tvm_detops as detops
def pause(frame, event, _):
    if frame.f_code.co_name == "_fitting_shapes":
        reached.set(), forked.wait()
def first():
    sys.setprofile(pause)
    detops.Nms()._fitting_shapes
reached, forked = threading.Event(), threading.Event()
threading.Thread(target=first).start()
assert reached.wait(100)
if not os.fork():
    signal.alarm(20)
    os._exit(7 + len(detops.Nms()._fitting_shapes))
forked.set()
print(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    assert python(code) == "7"


def test_first_calls_import_nothing_that_a_fork_could_cut_short(python):
    code = f"""
import sys, numpy as np, tvm_detops as detops
from tvm_detops.runtime import forks
rng, bare = np.random.default_rng(0), []
sys.addaudithook(lambda event, arguments: event == "import" and not forks._busy and bare.append(arguments[0]))
detops.nms([[0, 0, 2, 2]], [1])
heads = [rng.normal(-6, 1, (1, 255, side, side)).astype("f") for side in (10, 20)]
[found] = detops.load_pipeline({str(EXAMPLE)!r})(*heads, geometry=detops.Geometry.letterbox((640, 480), (320, 320)))
found.to_coco(1)
detops.ops.paddle.nms([[0, 0, 2, 2]] * 40, 0.5, [1] * 40, ids := [10**6 * i for i in range(40)], ids)
detops.get_threads()
print(bare)
"""
    bundle(CPU_TARGETS[-1], "nms"), bundle(CPU_TARGETS[-1], "nms_classes")
    assert python(code, DETOPS_BUNDLE=bundle(CPU_TARGETS[-1], "yolo_pipeline_float32")) == "[]"


@pytest.fixture
def as_stranger(tmp_path):
    if not shutil.which("unshare") or subprocess.run([*STRANGER, "true"], capture_output=True).returncode:
        pytest.skip("this user may not act as another")

    def run(code, **variables):
        kept = {name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ}
        variables = kept | {"TMPDIR": tmp_path} | variables
        command = [*STRANGER, sys.executable, "-c", code]
        result = subprocess.run(command, env=variables, cwd=tmp_path, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return result.stdout.strip()

    return run


@pytest.mark.slow
def test_no_home_and_then_an_unreadable_one(as_stranger, tmp_path):
    assert as_stranger(CALL) == "[1]"
    [cache] = tmp_path.iterdir()
    assert cache.name == "tvm_detops-54321"
    assert as_stranger(CALL, HOME="/", DETOPS_NO_BUILD="1") == "[1]"
    (home := tmp_path / "home").mkdir(0)
    assert as_stranger(CALL, HOME=home, DETOPS_CACHE=cache, DETOPS_NO_BUILD="1") == "[1]"


def test_a_temporary_cache_that_others_may_write_to_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    places.temporary_cache().chmod(0o777)
    with pytest.raises(detops.DetopsError, match="others may write"):
        places.temporary_cache()


@pytest.mark.skipif(not util.find_spec("ziglang"), reason="the cross extra is not installed")
def test_zig_links_with_a_read_only_home(as_stranger, tmp_path):
    (home := tmp_path / "home").mkdir(0o555)
    (tmp_path / "one.c").write_text("int one(void) { return 1; }")
    code = (
        "from pathlib import Path; from tvm_detops.compiler.link import *; from tvm_detops.runtime.targets import *\n"
    )
    code += "print(run_linker(find_linker(host_target()), ['-c', 'one.c'], Path('one.o')))"  # a whole link takes long
    assert as_stranger(code, HOME=home, DETOPS_CACHE=tmp_path / "cache", CC="absent") == "one.o"


V1 = "7 1 0:3 {root} {place} rw shared:5 - cgroup cgroup rw,cpu,cpuacct"
V2 = "7 1 0:3 {root} {place} rw - cgroup2 cgroup2 rw"


@pytest.mark.parametrize(
    ("mount", "root", "group", "limits", "count"),
    [
        (V2, "/", "0::/", {".": "100000 100000"}, 1),
        (V2, "/", "0::/", {".": "max 100000"}, 8),
        (V2, "/", "0::/", {".": "damaged"}, 8),
        (V2, "/", "0::/a/b", {"a": "150000 100000", "a/b": "max 100000", "c": "1000 100000"}, 2),
        (V2, "/", "0::/a/b:c", {"a": "600000 100000", "a/b:c": "25000 100000"}, 1),
        (V1, "/", "3:cpuset:/c\n2:cpu,cpuacct:/a/b", {"a": "300000 100000", "a/b": "-1 100000", "c": "9 100"}, 3),
        (V1, "/docker/x", "2:cpu,cpuacct:/docker/x/a", {".": "400000 100000", "a": "100000 50000"}, 2),
        (V1, "/", "2:cpu,cpuacct:/", {".": "-1 100000"}, 8),
    ],
)
def test_a_quota_limits_the_threads(mount, root, group, limits, count, tmp_path, monkeypatch):
    (tmp_path / "cgroup").write_text(f"{group}\n")
    (tmp_path / "mountinfo").write_text(mount.format(root=root, place=tmp_path / "tree") + "\n")
    for name, limit in limits.items():
        (folder := tmp_path / "tree" / name).mkdir(parents=True, exist_ok=True)
        files = {"cpu.max": limit}
        if mount is V1:
            files = dict(zip(("cpu.cfs_quota_us", "cpu.cfs_period_us"), limit.split(), strict=True))
        for file, text in files.items():
            (folder / file).write_text(f"{text}\n")
    monkeypatch.setattr(threads, "PROCESS", tmp_path)
    monkeypatch.setattr(threads, "USUAL_MOUNT", tmp_path / "absent")
    monkeypatch.setattr(threads, "cpu_quota", threads.cpu_quota.__wrapped__)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    assert detops.get_threads() == count


def test_the_cpu_says_what_linux_lists():
    listed = host.features_in(host.cpu_fields())
    assert asked_features() == {name: name in listed for name in asked_features()}


@pytest.mark.parametrize("cpuinfo", [{"flags": "fpu pni aes avx2"}, {}], ids=["the host's", "none"])
def test_an_emulated_arm_cpu(cpuinfo, monkeypatch):
    monkeypatch.setattr("platform.machine", lambda: "aarch64")
    monkeypatch.setattr(host, "cpu_fields", lambda: cpuinfo)
    monkeypatch.setattr(host, "asked_features", lambda: arm_features([0b11, 0]))
    assert host_target().name == "aarch64"
    assert host.incompatibility("aarch64", ["aes", "asimd", "asimddp"]) == "this CPU lacks aes, asimddp"


@pytest.mark.slow
@pytest.mark.skipif(
    platform.machine() != "x86_64" or not shutil.which("qemu-x86_64") or not asked_features(),
    reason="it needs x86, qemu-user and glibc 2.33",
)
def test_an_emulated_x86_cpu_that_is_older_than_its_host(monkeypatch):
    [folder] = {bundle(target, "nms").parent for target in CPU_TARGETS}
    monkeypatch.setenv("DETOPS_BUNDLE", str(folder))
    monkeypatch.setenv("OPENBLAS_CORETYPE", "Nehalem")  # NumPy would obey a setting that is meant for the host
    command = ["qemu-x86_64", "-cpu", "Nehalem", sys.executable, "-c", CALL]
    assert subprocess.run(command, capture_output=True, text=True).stdout == "[1]\n"


@pytest.mark.parametrize("library", ["torch", "cupy", "PIL.Image", "numpy.ma"])
def test_calls_while_another_thread_imports_a_library(library, monkeypatch):
    def answers():
        picture, rows = np.full((20, 30, 3), 7, np.uint8), [[[0, 0, 9, 9, 0.5, 0.25]]]
        return (
            detops.nms([[0, 0, 9, 9], [1, 0, 9, 9]], [0.5, 0.6], 0.51).tolist(),
            torchvision.box_iou([[0, 0, 2, 2]], [[0, 0, 2, 1]]).tolist(),
            detops.prepare(picture, 32)[0].tolist(),
            detops.DecodedPipeline(num_classes=2, check=False)(rows)[0].boxes.tolist(),
            as_image(picture, "rgb"),
        )

    def exec_module(module):
        with ThreadPoolExecutor(1) as other:
            meanwhile.append(other.submit(answers).result())

    def find_spec(name, *_):
        loader = SimpleNamespace(create_module=lambda spec: None, exec_module=exec_module)
        return ModuleSpec(name, loader) if name == library else None

    expected, meanwhile = answers(), []
    package, _, name = library.rpartition(".")
    if package:  # the import sets this attribute
        monkeypatch.setitem(vars(pytest.importorskip(package)), name, None)
    monkeypatch.setitem(sys.modules, library, None)
    del sys.modules[library]
    monkeypatch.setattr(sys, "meta_path", [SimpleNamespace(find_spec=find_spec), *sys.meta_path])
    import_module(library)
    assert meanwhile == [expected]


def test_numpy_calls_work_beside_an_old_torch(monkeypatch):
    old = SimpleNamespace(Tensor=type("Tensor", (), {}), jit=SimpleNamespace(is_tracing=lambda: False))
    monkeypatch.setitem(sys.modules, "torch", old)
    assert detops.nms([[0, 0, 9, 9], [1, 0, 9, 9]], [0.5, 0.6], 0.51).tolist() == [1]
