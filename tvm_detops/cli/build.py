"""detops build"""

import os
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import click
from click.core import ParameterSource

from tvm_detops.cli.shared import logs_option, out_option, pipeline_option, pipeline_variants, resolve_goals
from tvm_detops.compiler.build import Builder
from tvm_detops.spec import places
from tvm_detops.spec.errors import DetopsError
from tvm_detops.spec.registry import all_variants
from tvm_detops.spec.targets import Target
from tvm_detops.spec.variants import Variant


@click.command()
@click.argument("goals", nargs=-1, metavar="[TARGET]...")
@out_option
@pipeline_option
@logs_option
@click.option("-j", "--jobs", type=click.IntRange(1), help="Compile this many variants at once.  [default: all cores]")
@click.option("-n", "--dry-run", is_flag=True, help="Say what would be built, and build nothing.")
@click.option("-B", "--always-make", is_flag=True, help="Build what is up to date, too.")
@click.option("-k", "--keep-going", is_flag=True, help="Build the rest after a failure.")
def build(
    goals: tuple[str, ...],
    out: Path,
    pipelines: tuple[Path, ...],
    logs: Path,
    jobs: int | None,
    dry_run: bool,
    always_make: bool,
    keep_going: bool,
) -> None:
    """Compile the kernels that are not up to date.

    A TARGET is a name from `detops targets`, a target file, `all`, or `host`, which is the default.
    """
    if click.get_current_context().get_parameter_source("logs") is ParameterSource.COMMANDLINE and not logs.is_dir():
        raise ValueError(f"--logs is {logs}, which is no folder")
    wanted, failures = [*all_variants(), *pipeline_variants(pipelines)], 0

    def fail(error: DetopsError) -> None:
        nonlocal failures
        if not keep_going:
            raise error
        failures += 1
        click.echo(f"Error: {error}", err=True)

    for target in resolve_goals(goals or ["host"]):
        try:
            builder = Builder(target, out / target.name, places.log_folders(logs))
        except DetopsError as error:
            fail(error)
            continue
        variants = _with_earlier_pipelines(wanted, builder)
        stale = builder.stale(variants, always_make)
        if not stale:
            click.echo(f"{builder.folder} is up to date")
        elif dry_run:
            for job in stale:
                click.echo(f"would build {target.name} {job.variant.name} ({job.setting.origin})")
        else:
            failed_before = failures
            with closing(builder.build(variants, always_make, jobs or len(os.sched_getaffinity(0)))) as results:
                for job, failure in results:
                    if failure:
                        fail(failure)
                    else:
                        click.echo(f"built {target.name} {job.variant.name} ({job.setting.origin})")
            if failures == failed_before and not target.obstacle:
                click.echo(f"{builder.folder} is ready; programs use it when DETOPS_BUNDLE={out}")
    if failures:
        raise DetopsError(f"{failures} {'step' if failures == 1 else 'steps'} failed")


def build_target(
    target: Target, out: Path, pipelines: Sequence[Path], logs: Path | None, jobs: int | None = None
) -> Path:
    """Brings the target's whole bundle up to date, and returns its folder."""
    builder = Builder(target, out / target.name, places.log_folders(logs))
    variants = _with_earlier_pipelines([*all_variants(), *pipeline_variants(pipelines)], builder)
    with closing(builder.build(variants, workers=jobs or len(os.sched_getaffinity(0)))) as results:
        for job, failure in results:
            if failure:
                raise failure
            click.echo(f"built {target.name} {job.variant.name} ({job.setting.origin})")
    return builder.folder


def _with_earlier_pipelines(wanted: list[Variant], builder: Builder) -> list[Variant]:
    """What `--pipeline` once added to a bundle is kept up to date with the rest."""
    return list((builder.built() | {variant.name: variant for variant in wanted}).values())
