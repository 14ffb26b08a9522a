"""detops targets"""

import click

from tvm_detops.cli.shared import print_table, resolve_goals
from tvm_detops.spec.targets import Target, host_target


@click.command()
def targets() -> None:
    """List what can be built, and what this machine runs."""
    known = resolve_goals(["all"])
    host = host_target().name if any(isinstance(target, Target) and not target.obstacle for target in known) else None
    rows = []
    for target in known:
        runs = f"no: {target.obstacle}" if target.obstacle else "yes, as `host`" if target.name == host else "yes"
        rows.append([target.name, target.description, runs])
    print_table(["target", "for", "runs here"], rows)
