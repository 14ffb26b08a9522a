"""Options and printing that several commands have in common."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import click

from tvm_detops.pipelines import load_pipeline
from tvm_detops.spec.registry import all_variants
from tvm_detops.spec.targets import AnyTarget, GpuTarget, load_target, target_names
from tvm_detops.spec.variants import Variant

FILE = click.Path(dir_okay=False, path_type=Path)
FOLDER = click.Path(file_okay=False, path_type=Path)

out_option = click.option(
    "--out", type=FOLDER, default="build", show_default=True, help="The folder with a bundle for each target."
)
pipeline_option = click.option(
    "--pipeline", "pipelines", type=FILE, multiple=True, help="Add a variant for this model's shapes. May be repeated."
)
logs_option = click.option(
    "--logs",
    type=FOLDER,
    default="tuning_logs",
    envvar="DETOPS_TUNING_LOGS",
    show_default=True,
    help="Your own tuning logs. They win over those that come with the package.",
)


def resolve_goals(goals: Sequence[str]) -> list[AnyTarget]:
    names = [name for goal in goals for name in (target_names() if goal == "all" else [goal])]
    return list({target.name: target for target in map(load_target, names)}.values())


def wanted_variants(target: AnyTarget, pipelines: Iterable[Path]) -> list[Variant]:
    added = _pipeline_variants(pipelines)
    return all_variants(for_gpu=True) if isinstance(target, GpuTarget) else [*all_variants(), *added]


def _pipeline_variants(paths: Iterable[Path]) -> list[Variant]:
    variants = []
    for path in paths:
        pipeline = load_pipeline(path)
        try:
            variants.append(pipeline._variant())
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from None
    return variants


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]], right_aligned: Iterable[int] = ()) -> None:
    widths, right = [max(map(len, column)) for column in zip(header, *rows, strict=True)], set(right_aligned)
    for row in (header, *rows):
        cells = [(str.rjust if index in right else str.ljust)(cell, widths[index]) for index, cell in enumerate(row)]
        click.echo("  ".join(cells).rstrip())
