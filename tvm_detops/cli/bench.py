"""detops bench"""

from importlib import import_module, util
from pathlib import Path

import click

from tvm_detops.bench.measure import Result, Timing, run_race
from tvm_detops.bench.rows import GPU_ROWS, ROWS, Row
from tvm_detops.cli.boards import BoardOptions, board_options
from tvm_detops.cli.shared import logs_option, out_option
from tvm_detops.runtime.bundles import find_or_build_bundle
from tvm_detops.spec import host
from tvm_detops.spec.cards import card
from tvm_detops.spec.errors import DetopsError, suggestion
from tvm_detops.spec.targets import load_cpu_target

LINE = "{} {:>21}  {:<12} {:>21} {:>7} {:>15} {:>7}  {}"


@click.command()
@click.argument("names", nargs=-1, metavar="[ROW]...")
@click.option(
    "--seconds", type=click.FloatRange(0, 3600), default=3.0, show_default=True, help="Spent timing each row."
)
@click.option("--all-peers", is_flag=True, help="Print every peer's time, and not only the fastest.")
@click.option("--gpu", is_flag=True, help="Time the GPU's rows, with CUDA events. That needs torch.")
@board_options(may_emulate=True)
@click.option("--target", "target_name", default="aarch64", show_default=True, help="What to build for a board.")
@out_option
@logs_option
def bench(
    names: tuple[str, ...],
    seconds: float,
    all_peers: bool,
    gpu: bool,
    board: BoardOptions,
    target_name: str,
    out: Path,
    logs: Path,
) -> None:
    """Time the public calls beside other libraries, after comparing answers.

    A ROW is a row's name, or its first words: `nms`, `"nms 1,000"`. The peers come with the `bench` extra;
    torchvision takes part if it is installed. On a board, only the kernels are timed.
    """
    if gpu and board.are_given:
        raise click.UsageError("--gpu times this machine's GPU; run it on the board itself")
    known = GPU_ROWS if gpu else ROWS
    rows = [row for row in known if not names or any(_matches(row, name) for name in names)]
    for name in names:
        if not any(_matches(row, name) for row in known):
            raise ValueError(f"no row is called {name!r}; {suggestion(name, [row.name for row in known])}")
    if board.are_given:
        from tvm_detops.cli.bench_board import bench_on_board

        bench_on_board(rows, seconds, board, load_cpu_target(target_name), out, logs)
        return
    click.echo(f"{_describe_gpu() if gpu else _describe_cpu()}. Microseconds, as minimum / median.")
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


def _describe_cpu() -> str:
    return f"{host.cpu_name()}, {find_or_build_bundle('nms').manifest.target}, one thread"


def _describe_gpu() -> str:
    name = card().name + ", whose times say nothing of a real GPU" * card().is_emulated
    if not (util.find_spec("torch") and import_module("torch").cuda.is_available()):
        raise DetopsError("--gpu needs a torch that was built for CUDA")
    return name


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
