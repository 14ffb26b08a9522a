"""Servers for the tests to deploy to, all on 127.0.0.1."""

import atexit
import multiprocessing
import os
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from functools import cache

import pytest

from support.backends import BUILT, VARIANTS, bundle, variants_on
from support.covering import skip_unless_built_with
from tvm_detops.compiler.link import find_linker
from tvm_detops.remote.addresses import Address, Route
from tvm_detops.remote.programs import emulated_board, qemu_command
from tvm_detops.runtime.manifests import read_manifest
from tvm_detops.runtime.targets import load_target
from tvm_detops.spec.errors import DetopsError
from tvm_detops.spec.registry import KERNELS
from tvm_detops.spec.variants import best_variant
from tvm_detops.workloads.arguments import as_workload


def need_emulator():
    try:
        qemu_command(target := load_target("aarch64"))
        find_linker(target)
    except DetopsError as error:
        pytest.skip(str(error))


@contextmanager
def process(*arguments, **variables):
    """A Python process with all that it starts."""
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    command = [sys.executable, *map(str, arguments)]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True, process_group=0) as started:
        try:
            yield started
        finally:
            with suppress(ProcessLookupError):
                os.killpg(started.pid, signal.SIGKILL)


@contextmanager
def served(deployed, *options):
    with process("-m", "tvm_detops", "serve", "--port", 0, *options, DETOPS_DEPLOYED=deployed) as server:
        yield Address.parse(server.stdout.readline().split()[-1])


@contextmanager
def listening(handle):
    """A server that gives its first connection to `handle`, and holds it open afterwards.

    It is a process, because TVM's client sometimes waits for an answer while it holds the GIL.
    """

    def accept():
        with listener.accept()[0] as client:
            handle(client)
            signal.pause()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        (server := multiprocessing.get_context("fork").Process(target=accept)).start()
        try:
            yield Address(*listener.getsockname())
        finally:
            server.kill()
            server.join()


@cache
def _emulated():
    from tvm_detops.remote.board import Board

    atexit.register((stack := ExitStack()).close)
    return Board(Route(stack.enter_context(emulated_board(load_target("aarch64"), BUILT / "board"))))


@cache
def _variants(kernel):
    skip_unless_built_with(variants_on("aarch64"), kernel)
    folder, wanted = bundle("aarch64", kernel), {variant.name for variant in VARIANTS if variant.kernel == kernel}
    return folder, [one for one in read_manifest(folder).variants if one.name in wanted]


class EmulatedBoard:
    """A back end that runs the aarch64 kernels over real RPC."""

    def run(self, step, arguments):
        folder, variants = _variants(step.kernel)
        variant = best_variant(variants, step.sizes)
        call = _emulated().bind(str(folder / variant.library), variant.symbol, as_workload(step, arguments))
        result, *outputs = call.answers()
        for here, there in zip(arguments[-len(KERNELS[step.kernel].plan.outputs) :], outputs, strict=False):
            here[...] = there
        return result
