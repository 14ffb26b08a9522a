"""detops bench, on a board."""

from collections.abc import Sequence
from pathlib import Path

import click

from tvm_detops.bench.rows import Row
from tvm_detops.cli.boards import BoardOptions
from tvm_detops.cli.shared import open_bundle, own_logs
from tvm_detops.compiler.tuning.runner import LocalCall, are_same
from tvm_detops.remote.board import Board
from tvm_detops.runtime.bundles import find_or_build_bundle
from tvm_detops.spec.errors import DetopsError
from tvm_detops.spec.registry import KERNELS
from tvm_detops.spec.targets import Target
from tvm_detops.spec.variants import best_variant
from tvm_detops.workloads.arguments import record


def bench_on_board(
    rows: Sequence[Row], seconds: float, options: BoardOptions, target: Target, out: Path, logs: Path
) -> None:
    """Times each row's kernels there. Python and the peers do not take part."""
    builder, width = open_bundle(target, out, own_logs(logs)), max(len(row.name) for row in rows)
    with options.reach(target) as (route,), Board(route, target.architecture) as board:
        board.require(target)
        caveat = " They are emulated, and say nothing of a real board's speed." if board.cpu.is_emulated else ""
        click.echo(f"{board.cpu.name}, {target.name}, one thread. Microseconds in kernels alone, at best.{caveat}")
        for row in rows:
            total, call = 0.0, row.prepare().ours.call
            call()
            for step, workload in record(call):
                variant = best_variant(KERNELS[step.kernel].variants, step.sizes)
                for _, error in builder.build([variant]):
                    if error:
                        raise error
                host = find_or_build_bundle(step.kernel)
                here = best_variant(host.variants(step.kernel), step.sizes)
                library = builder.folder / builder.built()[variant.name].library
                there = board.bind(str(library), variant.symbol, workload)
                right = LocalCall(str(host.folder / here.library), here.symbol, workload).answers()
                if not are_same(right, there.answers()):
                    raise DetopsError(
                        f"on the row {row.name}, the board's {variant.name} gives other answers than ours"
                    )
                total += there.best_seconds(seconds)
            click.echo(f"{row.name:<{width}}  {total * 1e6:>13,.1f}")
