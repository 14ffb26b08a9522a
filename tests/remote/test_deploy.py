"""detops deploy, to servers that the tests start."""

import multiprocessing
import os
import platform
import re
import select
import shutil
import signal
import socket
import threading
import time
from contextlib import ExitStack

import numpy as np
import pytest
from support import gpus
from support.backends import BUILT, CPU_TARGETS, ROOT, bundle, variants_on
from support.boards import listening, need_emulator, process, served

import tvm_detops as detops
from tvm_detops.remote.addresses import Address, Route
from tvm_detops.runtime.bundles import find_bundle
from tvm_detops.runtime.host import query_device
from tvm_detops.runtime.manifests import read_manifest
from tvm_detops.spec.errors import DetopsError

HOST = CPU_TARGETS[-1]
FOREIGN = "x86-64-v2" if platform.machine() == "aarch64" else "aarch64"
CALL = "import tvm_detops; print(tvm_detops.nms([[0, 0, 2, 2], [0, 0, 2, 2]], [1, 2]))"


def installed(folder):
    current = folder / "board" / "current"
    return current.readlink(), {file.name: file.read_bytes() for file in current.iterdir()}


def test_the_aarch64_kernels_give_this_machines_answers(command, monkeypatch):
    need_emulator()
    monkeypatch.setattr("tvm_detops.cli.shared.all_variants", lambda: variants_on("aarch64"))
    bundle("aarch64"), bundle(HOST)
    output = command("deploy", "aarch64", "--emulate", "--out", BUILT, "--recheck")
    assert set(re.findall(r"^(\S+) +\w+ +same +same ", output, re.MULTILINE)) >= {
        variant.name for variant in variants_on("aarch64")
    }
    assert "emulated us" in output and "installed in" in output


def test_the_bundle_stays_and_only_changes_are_uploaded(two_variants, command, server, python, tmp_path):
    assert re.search(r"uploaded (\d+) of \1 files", command("deploy", "host", "--rpc", server))
    assert python(CALL, DETOPS_DEPLOYED=tmp_path / "board", DETOPS_NO_BUILD=1, DETOPS_CACHE=tmp_path / "none") == "[1]"
    _, files = installed(tmp_path)
    next((tmp_path / "board" / "current").glob("nms.small.*")).write_bytes(b"damaged")
    assert "DAMAGED: nms.small." in command("status", "--rpc", server, status=1)
    assert re.search(r"uploaded 1 of .*\nchecking 0 of 2", command("deploy", "host", "--rpc", server))
    assert "already had" in command("deploy", "host", "--rpc", server)
    assert "no previous bundle" in command("rollback", "--rpc", server, status=1)  # and not the damaged one
    assert installed(tmp_path)[1] == files
    assert len(list((tmp_path / "board").glob("bundle-*"))) == 2


def test_wrong_answers_leave_the_previous_bundle(two_variants, command, server, tmp_path, monkeypatch):
    from tvm_detops.remote.board import RemoteCall

    def miscounted(call, answers=RemoteCall.answers):
        """One variant's own library is wrong, and then the C library is."""
        given, is_in_c = answers(call), "detops_kernel" in call._purpose
        if "small" in call._purpose or (is_in_c and not seen):
            given[-1 if is_in_c else 0] += 1
        seen.extend([call] * is_in_c)
        return given

    assert re.search(r"nms\.small +\w+ +same +same", command("deploy", "host", "--rpc", server))
    before, seen = installed(tmp_path), []
    monkeypatch.setattr(RemoteCall, "answers", miscounted)
    output = command("deploy", "host", "--rpc", server, "--recheck", status=1)
    assert re.search(r"nms\.general +\w+ +same +DIFFER .*\nnms\.small +\w+ +DIFFER +same", output)
    assert "keeps its previous bundle" in output and "for nms.general, nms.small" in output
    assert installed(tmp_path) == before


def test_only_what_is_new_is_checked_and_a_board_can_go_back(command, server, tmp_path):
    assert "nothing is deployed" in command("status", "--rpc", server)
    assert "checking 1 of 1" in command("deploy", "host", "--rpc", server, "--only", "nms.general")
    first = installed(tmp_path)
    output = command("deploy", "host", "--rpc", server, "--only", "nms.small")
    assert "checking 1 of 2" in output and re.findall(r"^(\S+) .* same", output, re.MULTILINE) == ["nms.small"]
    rows = re.findall(
        rf"^{server} +(\w+) +{HOST} +(\w+) .* UTC +(\d) +intact", command("status", "--rpc", server), re.M
    )
    assert [(link, count) for link, _, count in rows] == [("current", "2"), ("previous", "1")]
    (library := tmp_path / "board" / "previous" / "libdetops.so").write_bytes(b"damaged")
    assert "is damaged: libdetops.so" in command("rollback", "--rpc", server, status=1)
    library.write_bytes(first[1][library.name])
    assert f"stays on {HOST} {rows[0][1]}" in command("rollback", "--rpc", server, "--from", rows[1][1], status=1)
    assert f"went back to {HOST} {rows[1][1]}" in command("rollback", "--rpc", server, "--from", rows[0][1])
    assert "no previous bundle" in command("rollback", "--rpc", server, status=1)
    assert installed(tmp_path) == first


def test_a_deploy_from_another_folder_takes_no_kernel_from_a_board(command, server, tmp_path):
    command("deploy", "host", "--rpc", server, "--only", "box_iou.general")
    other = "deploy", "host", "--rpc", server, "--only", "nms.general", "--out", "second"
    assert "add `--only box_iou`" in command(*other, status=1)
    (tmp_path / "board" / "current" / "deployed.json").unlink()  # as an earlier release left it
    before = installed(tmp_path)
    assert "add `--only box_iou`" in command(*other, status=1) and installed(tmp_path) == before
    assert "lacks 1 of the previous one's kernels" in command(*other, "--replace")
    assert [one.kernel for one in read_manifest(tmp_path / "board" / "current").variants] == ["nms"]


@pytest.mark.slow
def test_a_sample_of_the_heads_gives_the_board_its_header(command, server, tmp_path):
    np.savez("heads.npz", np.zeros((1, 84, 8400), np.float16))
    command("deploy", "host", "--rpc", server, "--only", "yolov8", "--heads", "heads.npz")
    assert b"head0: float16 [1, 84, 8400]" in installed(tmp_path)[1]["detops_yolov8.h"]
    kernels = {one.kernel for one in read_manifest(tmp_path / "board" / "current").variants}
    assert kernels == {"decoded_pipeline_float16", "prepare"}


@pytest.mark.slow
def test_a_bundle_with_no_record_is_checked_whole_and_kept(two_variants, command, server, tmp_path):
    command("deploy", "host", "--rpc", server)
    (tmp_path / "board" / "current" / "deployed.json").unlink()
    before = installed(tmp_path)
    assert "not checked" in command("status", "--rpc", server)
    assert re.search(r"uploaded 0 of .*\nchecking 2 of 2", command("deploy", "host", "--rpc", server))
    command("rollback", "--rpc", server)
    assert installed(tmp_path) == before


def test_a_gpus_bundle_is_checked_and_lies_beside_the_cpus(command, tmp_path, monkeypatch):
    gpu = gpus.open_gpu("emulated", monkeypatch)
    with served(tmp_path / "board") as server:
        command("deploy", "host", "--rpc", server, "--only", "nms.general")
        before = installed(tmp_path)
        output = command("deploy", "cuda", "--rpc", server, "--only", "nms.general")
        assert re.search(r"nms\.general +default +same +- ", output) and "emulated us" in output
        assert re.findall(r"current +(\S+)", command("status", "--rpc", server)) == [HOST, "cuda"]
        assert "board/cuda" in command("rollback", "--rpc", server, "--gpu", status=1)
    assert installed(tmp_path) == before
    monkeypatch.setenv("DETOPS_DEPLOYED", str(tmp_path / "board"))
    assert find_bundle("nms", query_device()).folder == (tmp_path / "board" / "cuda" / "current").resolve()
    boxes, scores = np.float32([[0, 0, 2, 2], [0, 0, 2, 2]]), np.float32([1, 2])
    assert gpu.fetch(detops.nms(gpu.send(boxes), gpu.send(scores))).tolist() == [1]


@pytest.mark.slow
def test_every_gpu_kernel_of_the_tests_passes(command, tmp_path, monkeypatch):
    gpus.open_gpu("emulated", monkeypatch)
    only = [f"--only={variant.name}" for variant in gpus.COVERING]
    with served(tmp_path / "board") as server:
        assert command("deploy", "cuda", "--rpc", server, *only).count(" same ") == len(only)


@pytest.mark.slow
@pytest.mark.parametrize(("dies", "message"), [(True, "closed the connection"), (False, "silent for 3 s")])
def test_a_board_that_fails_during_the_upload(two_variants, command, server, tmp_path, dies, message):
    def pass_on_until_a_library(client):
        with socket.create_connection(server) as board:
            while data := (source := select.select([client, board], [], [])[0][0]).recv(1 << 16):
                if source is client and len(data) > 4096 and b"nms__small" in data:
                    return client.shutdown(socket.SHUT_RDWR) if dies else None
                (board if source is client else client).sendall(data)

    command("deploy", "host", "--rpc", server)
    next((tmp_path / "board" / "current").glob("nms.small.*")).write_bytes(b"another")
    before = installed(tmp_path)
    with listening(pass_on_until_a_library) as address:
        output = command("deploy", "host", "--rpc", address, "--timeout", 3, status=1)
    assert "failed while receiving nms.small" in output and message in output
    assert installed(tmp_path) == before
    assert "installed in" in command("deploy", "host", "--rpc", server)


def test_every_board_is_tried(two_variants, command, server, tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        down = Address(*closed.getsockname())
        output = command("deploy", "host", "--rpc", down, "--rpc", server, status=1)
        assert re.search(rf"{down} +FAILED: cannot reach.*\n{server} +installed", output)
        assert "1 of 2 boards failed" in output and installed(tmp_path)
        for other in "tune", "bench":
            assert "give one --rpc" in command(other, "--rpc", down, "--rpc", server, status=2)
        assert "give one --key" in command("deploy", "host", "--rpc", down, "--key", "a", "--key", "b", status=2)


@pytest.mark.slow
def test_a_silent_board_holds_up_no_other(two_variants, command, server, tmp_path):
    def hang_up_once_the_other_is_served(client):
        while not (tmp_path / "board" / "current").exists():
            time.sleep(0.02)
        client.shutdown(socket.SHUT_RDWR)

    with listening(hang_up_once_the_other_is_served) as silent:
        output = command("deploy", "host", "--rpc", silent, "--rpc", server, status=1)
    assert re.search(rf"{silent} +FAILED: (?!.*no answer).*\n{server} +installed", output)


@pytest.mark.slow
def test_a_deploy_leaves_this_machines_logs(two_variants, command, server, tmp_path):
    (tmp_path / "board.toml").write_text(f'extends = "{HOST}"')
    (tmp_path / "boards").mkdir()
    shutil.copytree(ROOT / "tests" / "release" / "format_1" / "logs" / "x86-64-v2", tmp_path / "mine" / HOST)
    command("build", "--logs", "mine", "-j", 1)
    for logs in [], ["--logs", "boards"]:
        assert f"built {HOST} " not in command("deploy", "board.toml", "--rpc", server, *logs)
    assert read_manifest(tmp_path / "build" / HOST).variants[1].knobs["window"] == 4


@pytest.mark.parametrize("is_full", [False, True], ids=["accepted", "not even accepted"])
def test_a_stopped_server_leaves_no_thread_or_process(is_full, command):
    """A thread that came back from TVM while Python exits would abort the process."""
    with socket.create_server(("127.0.0.1", 0), backlog=0) as stopped, ExitStack() as others:
        address, threads = Address(*stopped.getsockname()), threading.enumerate()
        children = multiprocessing.active_children()
        if is_full:
            others.enter_context(socket.create_connection(address))
        assert "no answer in 0.3 s" in command("deploy", "host", "--rpc", address, "--timeout", 0.3, status=1)
        assert {*threading.enumerate()} <= {*threads} and {*multiprocessing.active_children()} <= {*children}


def test_boards_that_cannot_be_used(command, server):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        assert "cannot reach" in command("deploy", "host", "--rpc", Address(*closed.getsockname()), status=1)
    with listening(lambda _: None) as silent:
        assert "no answer in 0.5 s" in command("deploy", "host", "--rpc", silent, "--timeout", 0.5, status=1)
    with listening(lambda client: client.sendall(b"SSH-2.0\r\n")) as other:
        assert "does not answer as a TVM RPC server" in command("deploy", "host", "--rpc", other, status=1)
    assert "check --key" in command("deploy", "host", "--rpc", server, "--key", "other", status=1)
    assert f"cannot run {FOREIGN}: it needs" in command("deploy", FOREIGN, "--rpc", server, status=1)


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["aarch64"], 2, "name the board"),
        (["aarch64", "--rpc", "127.0.0.1"], 2, "is not HOST:PORT"),
        (["aarch64", "--rpc", "127.0.0.1:1", "--emulate"], 2, "only one of"),
        (["aarch64", "--tracker", "127.0.0.1:1"], 2, "needs the --key"),
        (["armv7", "--emulate"], 1, "call it from C"),
        (["jetson-orin", "--emulate"], 2, "has none"),
        (["x86-64-v2", "--emulate"], 1, "runs aarch64 targets"),
        (["aarch64", "--emulate"], 1, "apt install qemu-user"),
    ],
)
def test_what_is_missing_is_named(command, monkeypatch, arguments, status, message):
    monkeypatch.setenv("PATH", os.devnull)
    assert message in command("deploy", *arguments, status=status)


def test_a_board_that_lacks_a_feature():
    from tvm_detops.remote.board import Board
    from tvm_detops.remote.programs import emulated_board
    from tvm_detops.runtime.targets import load_target

    need_emulator()
    with emulated_board(load_target("cortex-a53")) as address, Board(Route(address)) as board:
        board.require(load_target("cortex-a53"))
        with pytest.raises(DetopsError, match=r"cannot run cortex-a76: this CPU lacks .*asimddp"):
            board.require(load_target("cortex-a76"))


@pytest.mark.slow
def test_every_board_behind_a_tracker(two_variants, command, tmp_path):
    from tvm.rpc.base import TrackerCode

    from tvm_detops.remote.tracker import _ask

    code = (
        "from tvm.rpc.tracker import Tracker; t = Tracker('127.0.0.1', 19190, 19990, True); print(t.port, flush=True)"
    )
    with ExitStack() as stack:
        tracker = stack.enter_context(process("-c", f"{code}; import time; time.sleep(600)"))
        address = Address("127.0.0.1", int(tracker.stdout.readline()))
        serve = "-m", "tvm_detops", "serve", "--port", 0, "--tracker", address, "--key", "pi"
        servers = [stack.enter_context(process(*serve, DETOPS_DEPLOYED=tmp_path / name)) for name in "ab"]
        for _ in range(600):  # until both have reported to it
            if len(_ask(Route(address), TrackerCode.SUMMARY)["server_info"]) == 2:
                break
            time.sleep(0.1)
        assert "it has 'pi'" in command("deploy", "host", "--tracker", address, "--key", "jetson", status=1)
        assert command("deploy", "host", "--tracker", address, "--key", "pi").count("installed in") == 2
        assert command("status", "--tracker", address, "--key", "pi").count("intact") == 2
        assert "intact" in command("status", "--rpc", servers[1].stdout.readline().split()[-1], "--key", "pi")
        os.killpg(servers[0].pid, signal.SIGSTOP)
        output = command("deploy", "host", "--tracker", address, "--key", "pi", "--timeout", 3, status=1)
        assert output.count("already had") == 1 and "1 of 2 boards failed" in output
    assert all((tmp_path / name / "current" / "manifest.json").is_file() for name in "ab")
