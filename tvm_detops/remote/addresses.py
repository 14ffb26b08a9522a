"""Where a board is."""

import re
from typing import NamedTuple

DEFAULT_TIMEOUT = 60.0


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> "Address":
        match = re.fullmatch(r"(?:\[(.+)\]|([^\s:/@]+)):(\d{1,5})", text.strip(), re.ASCII)
        if not match or not 0 < int(match[3]) < 65536:
            raise ValueError(f"{text!r} is not HOST:PORT, such as 127.0.0.1:9090")
        return cls(match[1] or match[2], int(match[3]))

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class Route(NamedTuple):
    """To a server, or to any board with this key behind a tracker."""

    address: Address
    key: str = ""
    is_tracker: bool = False
    timeout: float = DEFAULT_TIMEOUT  # the longest that it may stay silent, in seconds
