"""detops deploy"""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

import click

from tvm_detops.cli.boards import BoardOptions, board_options
from tvm_detops.cli.build import build_target
from tvm_detops.cli.shared import logs_option, out_option, pipeline_option
from tvm_detops.compiler.build import bundle_files
from tvm_detops.compiler.tuning.workloads import Workload
from tvm_detops.spec.manifest import read_manifest
from tvm_detops.spec.targets import host_target, load_cpu_target
from tvm_detops.spec.variants import Variant

if TYPE_CHECKING:
    from tvm_detops.remote.board import Board

CHECK_INPUTS = 3  # a seed


@click.command()
@click.argument("target_name", metavar="TARGET")
@board_options(may_emulate=True)
@out_option
@pipeline_option
@logs_option
def deploy(target_name: str, board: BoardOptions, out: Path, pipelines: tuple[Path, ...], logs: Path) -> None:
    """Build a bundle, check its answers on a board, and install it there.

    The board keeps its previous bundle unless every kernel passes. With --tracker, every board of the key gets it.
    """
    if not board.are_given:
        raise click.UsageError("name the board with --rpc or --tracker, or give --emulate")
    target = load_cpu_target(target_name, f"install the wheel of `detops package {target_name}` on the board")
    with board.reach(target) as route, ExitStack() as connections:
        from tvm_detops.remote.board import Board
        from tvm_detops.remote.tracker import count_boards

        # All are held at once, or the tracker could hand out the same board twice.
        boards = [
            connections.enter_context(Board(route, target.architecture))
            for _ in range(count_boards(route) if route.is_tracker else 1)
        ]
        for one in boards:
            one.require(target)
        bundle, host_bundle = build_target(target, out, pipelines, logs), build_target(host_target(), out, (), logs)
        for one in boards:
            _deploy_to(one, bundle, host_bundle)


def _deploy_to(board: "Board", bundle: Path, host_bundle: Path) -> None:
    from tvm_detops.remote.deploy import Deployment

    click.echo(f"{board.address}: {board.cpu.name}")
    deployment = Deployment(board, bundle, files := bundle_files(bundle))
    click.echo(f"uploaded {len(deployment.uploaded)} of {len(files)} files")
    width, unit = (
        max(len(one.name) for one in read_manifest(bundle).variants),
        "emulated us" if board.cpu.is_emulated else "us",
    )
    click.echo(f"{'variant':<{width}}  schedule  answers  {unit:>11}")
    for variant, agrees, seconds in deployment.check(host_bundle, _workloads):
        schedule, verdict = "tuned" if variant.tuned else "default", "same" if agrees else "DIFFER"
        click.echo(f"{variant.name:<{width}}  {schedule:<8}  {verdict:<7}  {seconds * 1e6:>11,.1f}")
    deployment.commit()
    if board.cpu.is_emulated:
        click.echo("The times are emulated, and say nothing of a real board's speed.")
    click.echo(f"installed in {board.cpu.deployed_folder}/current")


def _workloads(variant: Variant) -> Sequence[Workload]:
    """An ordinary one, and one with ties, NaN and infinities."""
    from tvm_detops.bench.capture import workloads

    made = workloads(variant, CHECK_INPUTS)
    return [made[0], next(one for one in made if not one.is_timed)]
