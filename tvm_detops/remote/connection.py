"""TVM's RPC client, with the time-outs that it lacks."""

import os
import socket
import struct
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from tvm import rpc

from tvm_detops.remote.addresses import Address
from tvm_detops.spec.errors import DetopsError

ADVICE = "is its server running, and the tunnel open?"
SYN_SENT = 2  # a state of TCP, as Linux numbers them


class Connection:
    """TVM hides its socket, so this finds it among the process's files, and sets the time-outs on that.

    A thread of ours could not stand in for them: TVM also calls the board while it frees objects, and holds the GIL.
    """

    def __init__(self, address: Address, key: str, timeout: float) -> None:
        self.address, self.is_lost, self._timeout = address, False, timeout
        self._fault = ""
        self.session, self._socket = _open(address, key, timeout)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for option in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):
            self._socket.setsockopt(socket.SOL_SOCKET, option, struct.pack("ll", *divmod(int(timeout * 1e6), 10**6)))

    def close(self) -> None:
        self.is_lost = True
        _end(self._socket)

    @contextmanager
    def calling(self, purpose: str) -> Iterator[None]:
        start = time.monotonic()
        try:
            yield
        except Exception as error:  # TVM raises whatever kind the far side names
            reason = str(error).strip().rpartition("\n")[2]
            if not self.is_lost and self._has_ended():
                self._fault = "it closed the connection"
                self.close()
            self._close_if_silent_since(start)
            reason = self._fault or reason
            raise DetopsError(f"the board at {self.address} failed while {purpose}: {reason}") from None

    def release(self, objects: list[Any]) -> None:
        """Frees them one by one. TVM ignores a time-out while it frees, and would sit through one for each."""
        while objects:
            start = time.monotonic()
            objects.pop()
            self._close_if_silent_since(start)

    def _close_if_silent_since(self, start: float) -> None:
        if not self.is_lost and time.monotonic() - start >= self._timeout:
            self._fault = f"it was silent for {self._timeout:g} s"
            self.close()

    def _has_ended(self) -> bool:
        try:
            return not self._socket.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT)
        except OSError as error:
            return not isinstance(error, BlockingIOError)


def _open(address: Address, key: str, timeout: float) -> tuple[Any, socket.socket]:
    earlier, opened = _sockets(), Future[Any]()

    def connect() -> None:
        try:
            opened.set_result(rpc.connect(*address, key))
        except Exception as error:
            opened.set_exception(error)

    (thread := threading.Thread(target=connect, daemon=True)).start()
    try:
        return opened.result(timeout), next(_connected_to(address.port, earlier))
    except TimeoutError:
        raise DetopsError(
            f"{address} gave no answer in {timeout:g} s; {ADVICE} It serves one client at a time"
        ) from None
    except Exception as error:
        if "matches key" in str(error):
            raise DetopsError(f"the server at {address} does not take the key {key!r}; check --key") from None
        if "is not TVM RPC server" in str(error):
            raise DetopsError(f"{address} does not answer as a TVM RPC server does") from None
        raise DetopsError(f"cannot reach {address}; {ADVICE}") from None
    finally:
        while thread.is_alive():  # if it came back from TVM while Python exits, the process would abort
            for stuck in () if opened.done() else _connected_to(address.port, earlier):
                _end(stuck)
            thread.join(0.1)


def _sockets() -> set[tuple[int, str]]:
    found = set()
    for link in Path("/proc/self/fd").iterdir():
        with suppress(OSError):
            if (name := str(link.readlink())).startswith("socket:"):
                found.add((int(link.name), name))
    return found


def _connected_to(port: int, earlier: set[tuple[int, str]]) -> Iterator[socket.socket]:
    """Second handles on the sockets that have been opened since, with those that are still connecting."""
    for descriptor, _ in _sockets() - earlier:
        with suppress(OSError), socket.socket(fileno=os.dup(descriptor)) as handle:
            if _is_connecting(handle) or handle.getpeername()[1:2] == (port,):
                yield socket.socket(fileno=os.dup(descriptor))


def _is_connecting(handle: socket.socket) -> bool:
    return handle.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 1)[0] == SYN_SENT


def _end(connection: socket.socket) -> None:
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
    connection.close()
