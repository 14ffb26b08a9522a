"""Asking TVM's tracker for boards, and offering one. TVM's own client would wait for ever."""

import select
import socket
import struct
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from tvm.rpc import base

from tvm_detops.remote.addresses import Address, Route
from tvm_detops.spec.errors import DetopsError

PING_SECONDS = 2
RESERVED_SECONDS = 4  # for a client that has been given the board, but has not come


def board_keys(route: Route) -> list[str]:
    return [server["key"].removeprefix("server:") for server in _ask(route, base.TrackerCode.SUMMARY)["server_info"]]


def count_boards(route: Route) -> int:
    keys = board_keys(route)
    if route.key not in keys:
        known = ", ".join(map(repr, sorted(set(keys)))) or "none"
        raise DetopsError(f"the tracker at {route.address} has no board with the key {route.key!r}; it has {known}")
    return keys.count(route.key)


def request_board(route: Route) -> tuple[Address, str]:
    """A free board's address, and the key that it now expects."""
    count_boards(route)
    host, port, key = _ask(route, base.TrackerCode.REQUEST, route.key, "", 1)
    return Address(host, port), key


def each_board(route: Route) -> Iterator[Route]:
    """A route to each board of the key in turn. One that the tracker offers a second time is passed over."""
    count, seen = count_boards(route), set[Address]()
    while len(seen) < count:
        deadline = time.monotonic() + route.timeout
        try:
            while (offered := request_board(route))[0] in seen:
                if time.monotonic() > deadline:
                    raise DetopsError(f"it had no other free board in {route.timeout:g} s")
        except DetopsError as error:
            raise DetopsError(f"{count - len(seen)} of the tracker's {count} boards were not tried: {error}") from None
        seen.add(offered[0])
        yield Route(*offered, timeout=route.timeout)


def offer_board(route: Route, listener: socket.socket) -> Iterator[None]:
    """Keeps this board on offer while it is free, and yields whenever a client waits on `listener`."""
    port = listener.getsockname()[1]

    def has_client(seconds: float) -> bool:
        return bool(select.select([listener], [], [], seconds)[0])

    while True:
        with suppress(DetopsError), _connected(route) as ask:
            ask(base.TrackerCode.UPDATE_INFO, {"key": f"server:{route.key}", "addr": (None, port)})
            while True:
                if not ask(base.TrackerCode.GET_PENDING_MATCHKEYS):
                    ask(base.TrackerCode.PUT, route.key, (port, base.random_key(route.key)), None)
                while not has_client(PING_SECONDS) and ask(base.TrackerCode.GET_PENDING_MATCHKEYS):
                    pass
                if has_client(RESERVED_SECONDS):
                    yield
        time.sleep(PING_SECONDS)  # the tracker may come back


def _ask(route: Route, *request: Any) -> Any:
    with _connected(route) as ask:
        return ask(*request)[1]


@contextmanager
def _connected(route: Route) -> Iterator[Callable[..., Any]]:
    """Gives a function that sends one request, and returns the answer."""

    def ask(*request: Any) -> Any:
        base.sendjson(tracker, request)
        return base.recvjson(tracker)

    greeting = struct.pack("<i", base.RPC_TRACKER_MAGIC)
    try:
        tracker = socket.create_connection(route.address, route.timeout)
    except (OSError, UnicodeError) as error:
        raise DetopsError(f"cannot reach the tracker at {route.address}: {error}") from None
    with tracker:
        try:
            tracker.sendall(greeting)
            if base.recvall(tracker, len(greeting)) != greeting:
                raise ValueError("another greeting")
            yield ask
        except TimeoutError:
            raise DetopsError(
                f"the tracker at {route.address} gave no answer or no free board in {route.timeout:g} s"
            ) from None
        except (OSError, ValueError, TypeError):
            raise DetopsError(f"{route.address} does not answer as TVM's tracker does") from None
