"""TVM's own RPC server, kept running."""

import gc
import logging
import multiprocessing
import os
import signal
import socket
import struct
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from tvm.rpc import server

from tvm_detops.remote.addresses import Address, Route
from tvm_detops.remote.tracker import board_keys
from tvm_detops.runtime import places
from tvm_detops.spec.errors import DetopsError

GREETING_SECONDS, IDLE_SECONDS, LONGEST_KEY = 10, 30, 1024


class _Listener(socket.socket):
    """The server takes one client at a time, so one that never speaks, or vanishes, must not block it."""

    def accept(self) -> tuple[socket.socket, Any]:
        client, address = super().accept()
        deadline, greeting = time.monotonic() + GREETING_SECONDS, b""
        client.settimeout(GREETING_SECONDS)
        while len(greeting) < 8 or len(greeting) < 8 + min(struct.unpack_from("<i", greeting, 4)[0], LONGEST_KEY):
            time.sleep(0.01 * bool(greeting))
            if time.monotonic() > deadline or not (greeting := client.recv(8 + LONGEST_KEY, socket.MSG_PEEK)):
                raise ConnectionError  # on which TVM waits for the next client
        client.settimeout(None)
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        client.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, IDLE_SECONDS)
        return client, address


def serve(address: Address, key: str, tracker: Address | None, say: Callable[[str], None]) -> NoReturn:
    """Port 0 stands for any free one. TVM's loop ends when a client's code crashes, and is then started again."""
    if tracker:
        board_keys(Route(tracker, timeout=GREETING_SECONDS))
    try:
        family, *_, place = socket.getaddrinfo(*address, type=socket.SOCK_STREAM)[0]
        listener = _Listener(fileno=socket.create_server(place, family=family).detach())
    except OSError as error:
        raise DetopsError(f"cannot listen on {address}: {error.strerror}") from None
    os.environ["DETOPS_DEPLOYED"] = str(places.deployed_bundle().parent.absolute())  # TVM changes the working folder
    server.logger.setLevel(logging.ERROR)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, _end)
    home, port = Path.cwd(), listener.getsockname()[1]
    say(f"listening on {Address(address.host, port)}")
    while True:
        try:
            server._listen_loop(listener, port, key, tracker, None, None)
        except Exception as error:
            say(f"starting again after: {error}")
        os.chdir(home)
        gc.collect()  # which closes the client's socket, so that it hears of the crash
        time.sleep(1)


def _end(number: int, _frame: Any) -> NoReturn:
    for session in multiprocessing.active_children():
        session.kill()
    os._exit(128 + number)
