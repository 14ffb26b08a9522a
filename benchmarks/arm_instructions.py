"""Counts the instructions that ARM kernels execute on the benchmark's rows, under QEMU, with and without NEON.

python benchmarks/arm_instructions.py aarch64 armv7
python benchmarks/arm_instructions.py armv7 --row "nms 6,000" --knobs
"""

import re
import sys
import tempfile
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import click
from msgspec.structs import replace

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "lib"))

from support.replay import replay, skip_reason

from tvm_detops.bench.rows import ROWS
from tvm_detops.compiler.link import find_linker, link
from tvm_detops.compiler.lowering import compile_variant
from tvm_detops.runtime.targets import load_target
from tvm_detops.schedules.spaces import Knobs, default_knobs, search_space
from tvm_detops.spec.registry import KERNELS
from tvm_detops.spec.targets import Target
from tvm_detops.spec.variants import Variant, best_variant
from tvm_detops.workloads.arguments import record

USUAL_ROWS = ("multiclass_nms 0.25", "yolov8 deploy", "yolov8 int8", "yolo_box 0", "nms 1,000", "nms 6,000")
# Without NEON, a wide vector is only unrolling, and may spill or do needless work.
WIDTHS = ("lanes", "pair_lanes", "class_lanes", "scan_lanes", "top_registers", "window")


def kernel_call(row: str) -> tuple[Variant, list[Any]]:
    """The variant that a row reaches, and its arguments."""
    step, workload = record(next(one for one in ROWS if one.name == row).prepare().ours.call)[-1]
    return best_variant(KERNELS[step.kernel].variants, step.sizes), workload.arguments


def executed(trace: Iterable[str]) -> int:
    """Between the last two marks. QEMU lists a block when it translates it, and names it each time that it runs."""
    lengths: dict[int, int] = {}
    spans: list[Counter[str]] = [Counter()]
    start = None
    for line in trace:
        if line.startswith("Trace"):
            if line.endswith("trace_mark\n"):
                spans.append(Counter())
            else:
                spans[-1][line.split("/", 2)[1]] += 1
        elif line.startswith("IN:"):
            start = None
        elif address := re.match(r"0x(\w+):", line):
            if start is None:
                lengths[start := int(address[1], 16)] = 0
            lengths[start] += 1
    return sum(lengths[int(address, 16)] * runs for address, runs in spans[-2].items())


def count(target: Target, variant: Variant, knobs: Knobs, arguments: list[Any]) -> int:
    with tempfile.TemporaryDirectory() as folder:
        library, trace = Path(folder, "kernel.so"), Path(folder, "trace")
        link(compile_variant(variant, target, knobs), find_linker(target), library)
        replay(target.name, variant, library, arguments, ["-d", "in_asm,exec,nochain", "-D", trace])
        with trace.open() as lines:
            return executed(lines)


def compare_with_scalar(target: Target, variant: Variant, arguments: list[Any]) -> str:
    space = search_space(variant, target)
    defaults = default_knobs(space)
    narrowest = defaults | {name: space[name].options[0] for name in WIDTHS if name in space}
    without_neon = replace(target, llvm=replace(target.llvm, mattr=("-neon",)))
    neon = count(target, variant, defaults, arguments)
    scalar = min(count(without_neon, variant, knobs, arguments) for knobs in (defaults, narrowest))
    return f"NEON {neon:>10,}  scalar {scalar:>10,}  ratio {neon / scalar:.2f}"


def compare_knobs(target: Target, variant: Variant, arguments: list[Any]) -> str:
    space = search_space(variant, target)
    defaults = default_knobs(space)
    usual = count(target, variant, defaults, arguments)
    lines = [f"{usual:,} with {defaults}"]
    for name, knob in space.items():
        others = [value for value in knob.options if value != knob.default]
        ratios = [count(target, variant, defaults | {name: value}, arguments) / usual for value in others]
        lines.append(f"  {name}: " + ", ".join(f"{v} gives {r:.2f}" for v, r in zip(others, ratios, strict=True)))
    return "\n".join(lines)


@click.command(help=__doc__)
@click.argument("targets", nargs=-1, required=True)
@click.option("--row", "rows", multiple=True, default=USUAL_ROWS, type=click.Choice([row.name for row in ROWS]))
@click.option("--knobs", is_flag=True, help="Vary each knob in turn, instead of comparing with a scalar build.")
def main(targets: tuple[str, ...], rows: tuple[str, ...], knobs: bool) -> None:
    for name in targets:
        if reason := skip_reason(name):
            raise click.ClickException(reason)
        for row in rows:
            report = (compare_knobs if knobs else compare_with_scalar)(load_target(name), *kernel_call(row))
            click.echo(f"{name:8} {row:20} {report}")


if __name__ == "__main__":
    main()
