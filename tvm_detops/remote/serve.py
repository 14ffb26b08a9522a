"""TVM's own RPC server, kept running."""

import gc
import os
import socket
import threading
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from tvm.rpc.server import PopenRPCServerState, _listen_loop

from tvm_detops.remote.addresses import Address
from tvm_detops.spec.errors import DetopsError


def serve(address: Address, key: str, tracker: Address | None, on_listening: Callable[[Address], None]) -> NoReturn:
    """Port 0 stands for any free one. TVM's server stops when a client's code crashes, and is then started again."""
    try:
        family, *_, place = socket.getaddrinfo(*address, type=socket.SOCK_STREAM)[0]
        with socket.create_server(place, family=family) as probe:
            address = Address(address.host, probe.getsockname()[1])
    except OSError as error:
        raise DetopsError(f"cannot listen on {address}: {error.strerror}") from None
    home, server = (
        Path.cwd(),
        PopenRPCServerState(*address, address.port + 1, tracker_addr=tracker, key=key, silent=True),
    )
    server.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    on_listening(address)
    thread = server.thread
    while True:
        thread.join()
        os.chdir(home)
        gc.collect()  # which closes the crashed client's socket, so that it hears of that
        thread = threading.Thread(target=_listen_loop, args=(server.sock, address.port, key, tracker, None, None))
        thread.start()
