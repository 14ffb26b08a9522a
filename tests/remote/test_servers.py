"""The two servers, and tuning and timing on a board."""

import json
import subprocess

import pytest
from support.backends import BUILT, CPU_TARGETS
from support.boards import need_emulator

from tvm_detops.compiler.logs import read_trials
from tvm_detops.remote.addresses import Route
from tvm_detops.spec import host
from tvm_detops.spec.errors import DetopsError
from tvm_detops.spec.targets import load_target

HOST = CPU_TARGETS[-1]
UNASSIGNED = "192.0.2.1"  # an address for documentation; the server is replaced, so nothing binds to it


@pytest.mark.parametrize("options", [[], ["--host", UNASSIGNED]])
def test_serve_stays_on_loopback_or_warns(command, monkeypatch, options):
    monkeypatch.setattr("tvm_detops.remote.serve.serve", lambda address, key, tracker, say: say(address))
    output = command("serve", *options)
    assert (f"listening on {UNASSIGNED if options else '127.0.0.1'}:9090" in output, "Warning" in output) == (
        True,
        bool(options),
    )


def test_serve_outlives_a_crash(server, tmp_path):
    from tvm_detops.remote.board import Board

    source = "#include <stdlib.h>\n__attribute__((constructor)) static void crash(void) { abort(); }"
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "crash.so"], input=source, text=True, check=True
    )
    with Board(Route(server)) as board, pytest.raises(DetopsError, match="closed the connection"):
        board.upload((tmp_path / "crash.so").read_bytes(), "crash.so")
        board.load("crash.so")
    with Board(Route(server)) as board:
        assert board.cpu.name == host.cpu_name()


def test_the_exported_server(command, tmp_path):
    from tvm_detops.remote.emulator import qemu_command

    need_emulator()
    command("serve", "--export", "server")
    server = [*qemu_command(load_target("aarch64")), tmp_path / "server" / "detops-server"]
    for options, message in [(["--port", "x"], "usage"), (["--host", "nowhere"], "IPv4 address")]:
        result = subprocess.run([*server, *options], capture_output=True, text=True, timeout=60)
        assert result.returncode and message in result.stderr


def test_a_board_tunes_its_own_kernels(command, server, tmp_path):
    command("tune", HOST, "--rpc", server, "--only", "nms.small", "--trials", 2)
    folder = tmp_path / "tuning_logs" / HOST
    assert [trial.seconds > 0 for trial in read_trials(folder)] == [True, True]
    assert json.loads((folder / "machine.json").read_text())["cpu"] == host.cpu_name()


def test_emulated_times_are_labelled_and_never_stored(command, tmp_path):
    from tvm_detops.remote.emulator import emulated_board

    need_emulator()
    assert "say nothing of a real board" in command("tune", "aarch64", "--emulate", status=2)
    with emulated_board(load_target("aarch64")) as address:
        assert "is emulated" in command("tune", "aarch64", "--rpc", address, status=1)
        header, row = command("bench", "nms 100", "--rpc", address, "--seconds", 0, "--out", BUILT).splitlines()
    assert "They are emulated" in header and row.startswith("nms 100") and float(row.split()[-1].replace(",", "")) > 0
    assert not (tmp_path / "tuning_logs").exists()
