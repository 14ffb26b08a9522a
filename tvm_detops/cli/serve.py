"""detops serve"""

import ipaddress
import shutil
from pathlib import Path

import click

from tvm_detops.cli.boards import parse_address, parse_key
from tvm_detops.cli.console import FOLDER
from tvm_detops.remote.addresses import Address


@click.command()
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", type=click.IntRange(0, 65535), default=9090, show_default=True, help="0 for any free one.")
@click.option("--key", default="", callback=parse_key, help="A label that clients must give. It is no password.")
@click.option("--tracker", metavar="HOST:PORT", callback=parse_address, help="Offer this board to TVM's tracker.")
@click.option("--export", type=FOLDER, help="Do not serve: write here a server for aarch64 boards without Python.")
def serve(host: str, port: int, key: str, tracker: Address | None, export: Path | None) -> None:
    """Run TVM's RPC server on this board, for `deploy`, `tune` and `bench`.

    Whoever connects can run any code here, so reach it through an SSH tunnel: ssh -L 9090:127.0.0.1:9090 BOARD
    """
    if export:
        if key or tracker or (host, port) != ("127.0.0.1", 9090):
            raise click.UsageError("--export takes no other option; the exported server has --host, --port and --key")
        from tvm_detops.remote.programs import SERVER, server_folder

        shutil.copytree(server_folder(), export, dirs_exist_ok=True)
        click.echo(f"copy {export} to the board, and run {SERVER} in it")
        return
    if tracker and not key:
        raise click.UsageError("--tracker needs a --key to offer this board under")
    if not _is_loopback(host):
        click.echo(
            f"Warning: anyone who can reach {host or 'this machine'} can run any code here. Prefer an SSH tunnel.",
            err=True,
        )
    elif tracker and not _is_loopback(tracker.host):
        click.echo(
            f"Warning: the tracker's clients cannot reach {host}; give this board's own address as --host", err=True
        )
    from tvm_detops.remote.serve import serve as run_server

    run_server(Address(host, port), key, tracker, click.echo)


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
