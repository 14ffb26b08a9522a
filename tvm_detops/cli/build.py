"""detops build"""

import os
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path

import click
from click.core import ParameterSource

from tvm_detops.cli.models import Model, ModelHeaders, named_models
from tvm_detops.cli.shared import FILE, logs_option, out_option, pipeline_option, pipeline_variants, resolve_goals
from tvm_detops.compiler.build import Builder
from tvm_detops.compiler.c.files import LIBRARY, CFiles
from tvm_detops.spec import places
from tvm_detops.spec.errors import DetopsError
from tvm_detops.spec.registry import all_variants
from tvm_detops.spec.targets import Target
from tvm_detops.spec.variants import Variant


@click.command()
@click.argument("goals", nargs=-1, metavar="[TARGET]...")
@out_option
@pipeline_option
@click.option(
    "--heads",
    "heads_files",
    type=FILE,
    multiple=True,
    metavar="FILE.npz",
    help="A sample of the model's outputs, whose shapes and types go into its C header. One for each --pipeline.",
)
@logs_option
@click.option("-j", "--jobs", type=click.IntRange(1), help="Compile this many variants at once.  [default: all cores]")
@click.option("-n", "--dry-run", is_flag=True, help="Say what would be built, and build nothing.")
@click.option("-B", "--always-make", is_flag=True, help="Build what is up to date, too.")
@click.option("-k", "--keep-going", is_flag=True, help="Build the rest after a failure.")
def build(
    goals: tuple[str, ...],
    out: Path,
    pipelines: tuple[Path, ...],
    heads_files: tuple[Path, ...],
    logs: Path,
    jobs: int | None,
    dry_run: bool,
    always_make: bool,
    keep_going: bool,
) -> None:
    """Compile the kernels that are not up to date, and link them into a C library too.

    A TARGET is a name from `detops targets`, a target file, `all`, or `host`, which is the default.
    """
    if click.get_current_context().get_parameter_source("logs") is ParameterSource.COMMANDLINE and not logs.is_dir():
        raise ValueError(f"--logs is {logs}, which is no folder")
    wanted, failures = [*all_variants(), *pipeline_variants(pipelines)], 0
    models = named_models(pipelines, heads_files)

    def fail(error: DetopsError) -> None:
        nonlocal failures
        if not keep_going:
            raise error
        failures += 1
        click.echo(f"Error: {error}", err=True)

    for target in resolve_goals(goals or ["host"]):
        try:
            goal = _Goal(Builder(target, out / target.name, places.log_folders(logs)), wanted, models)
            if not (stale := goal.stale(always_make)):
                if not dry_run:
                    goal.headers.remember()
                click.echo(f"{goal.builder.folder} is up to date")
            elif dry_run:
                click.echo("\n".join(stale))
            elif goal.make(always_make, jobs, fail) and not target.obstacle:
                click.echo(f"{goal.builder.folder} is ready; programs use it when DETOPS_BUNDLE={out}")
        except DetopsError as error:
            fail(error)
    if failures:
        raise DetopsError(f"{failures} {'step' if failures == 1 else 'steps'} failed")


def build_target(
    target: Target, out: Path, pipelines: Sequence[Path], logs: Path | None, jobs: int | None = None
) -> Path:
    """Brings the target's whole bundle up to date, and returns its folder."""

    def fail(error: DetopsError) -> None:
        raise error

    wanted = [*all_variants(), *pipeline_variants(pipelines)]
    builder = Builder(target, out / target.name, places.log_folders(logs))
    _Goal(builder, wanted, named_models(pipelines)).make(False, jobs, fail)
    return builder.folder


class _Goal:
    """One target's bundle. What `--pipeline` once added to it is kept up to date with the rest."""

    def __init__(self, builder: Builder, wanted: Sequence[Variant], models: dict[str, Model]) -> None:
        self.builder, self.headers = builder, ModelHeaders(builder.folder, models)
        named = {variant.name: variant for variant in (*wanted, *self.headers.variants)}
        self._variants, self._c_files = list((builder.built() | named).values()), CFiles(builder, self.headers.sources)
        for note in self.headers.notes:
            click.echo(note)

    def stale(self, always: bool) -> list[str]:
        """A line for each step that `make` would take."""
        jobs, target = self.builder.stale(self._variants, always), self.builder.target.name
        files = {name: source is not None for name, source in self._c_files.stale(always).items()}
        if jobs:
            files[LIBRARY] = True
        return [
            *(f"would build {target} {job.variant.name} ({job.setting.origin})" for job in jobs),
            *(
                f"would {'write' if is_kept else 'remove'} {self.builder.folder / name}"
                for name, is_kept in files.items()
            ),
        ]

    def make(self, always: bool, jobs: int | None, fail: Callable[[DetopsError], None]) -> bool:
        """False if a variant failed, and so the C library could not be linked."""
        builder, is_whole = self.builder, True
        with closing(builder.build(self._variants, always, jobs or len(os.sched_getaffinity(0)))) as results:
            for job, failure in results:
                if failure:
                    is_whole = False
                    fail(failure)
                else:
                    click.echo(f"built {builder.target.name} {job.variant.name} ({job.setting.origin})")
        if is_whole:
            for name in self._c_files.build(always):
                heads = self.headers.heads.get(name)
                click.echo(f"wrote {builder.folder / name}" + (f" (heads: {heads})" if heads else ""))
            self.headers.remember()
        return is_whole
