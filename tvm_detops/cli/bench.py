"""detops bench"""

from pathlib import Path

import click

from tvm_detops.bench.measure import Result, Timing, run_race
from tvm_detops.bench.rows import ROWS, Row
from tvm_detops.cli.boards import BoardOptions, board_options
from tvm_detops.cli.shared import logs_option, out_option
from tvm_detops.runtime.bundles import find_or_build_bundle
from tvm_detops.spec import host
from tvm_detops.spec.errors import DetopsError, suggestion
from tvm_detops.spec.targets import load_cpu_target

LINE = "{} {:>21}  {:<12} {:>21} {:>7} {:>15} {:>7}  {}"


@click.command()
@click.argument("names", nargs=-1, metavar="[ROW]...")
@click.option(
    "--seconds", type=click.FloatRange(0, 3600), default=3.0, show_default=True, help="Spent timing each row."
)
@click.option("--all-peers", is_flag=True, help="Print every peer's time, and not only the fastest.")
@board_options(may_emulate=True)
@click.option("--target", "target_name", default="aarch64", show_default=True, help="What to build for a board.")
@out_option
@logs_option
def bench(
    names: tuple[str, ...],
    seconds: float,
    all_peers: bool,
    board: BoardOptions,
    target_name: str,
    out: Path,
    logs: Path,
) -> None:
    """Time the public calls beside other libraries, after comparing answers.

    A ROW is a row's name, or its first words: `nms`, `"nms 1,000"`. The peers come with the `bench` extra;
    torchvision takes part if it is installed. On a board, only the kernels are timed.
    """
    rows = [row for row in ROWS if not names or any(_matches(row, name) for name in names)]
    for name in names:
        if not any(_matches(row, name) for row in ROWS):
            raise ValueError(f"no row is called {name!r}; {suggestion(name, [row.name for row in ROWS])}")
    if board.are_given:
        from tvm_detops.cli.bench_board import bench_on_board

        bench_on_board(rows, seconds, board, load_cpu_target(target_name), out, logs)
        return
    target = find_or_build_bundle("nms").manifest.target
    click.echo(f"{host.cpu_name()}, {target}, one thread. Microseconds, as minimum / median.")
    width = max(len(row.name) for row in rows)
    _print_line(width, "row", "ours", "fastest peer", "", "floor", "ratio", "target", "")
    notes: dict[str, list[str]] = {}
    disagreements = 0
    for row in rows:
        result = run_race(row.prepare(), seconds)
        _print_row(width, row, result, all_peers)
        disagreements += len(result.disagreements)
        remarks = [f"{peer}: {why}" for peer, why in (result.absent | result.disagreements).items()]
        for remark in filter(None, [*remarks, result.note]):
            notes.setdefault(remark, []).append(row.name)
    for remark, where in notes.items():
        click.echo(f"{remark} ({'; '.join(where)})")
    if disagreements:
        raise DetopsError("a peer's answer differs from ours, so it was not timed; see above")


def _matches(row: Row, name: str) -> bool:
    return f"{row.name} ".replace(",", "").startswith(f"{name} ".replace(",", ""))


def _both(timing: Timing | None) -> str:
    return f"{timing.minimum_us:,.1f} / {timing.median_us:,.1f}" if timing else "-"


def _print_line(width: int, name: str, *cells: str) -> None:
    click.echo(LINE.format(name.ljust(width), *cells).rstrip())


def _print_row(width: int, row: Row, result: Result, all_peers: bool) -> None:
    fastest, ratio = result.fastest_peer, result.ratio
    floor = f"{result.floor.minimum_us:.1f}" if result.floor else "-"
    target, verdict = "-", ""
    if row.target is not None:
        target = f"{row.target}x"
        verdict = "no peer" if not ratio else "met" if ratio.minimum_us >= row.target else "MISSED"
    peer = fastest or "-", _both(result.peers.get(fastest or ""))
    _print_line(width, row.name, _both(result.ours), *peer, floor, _both(ratio), target, verdict)
    for name, timing in result.peers.items():
        if all_peers and name != fastest:
            _print_line(width, "", "", name, _both(timing), "", "", "", "")
