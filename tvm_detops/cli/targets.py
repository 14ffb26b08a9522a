"""detops targets"""

import click

from tvm_detops.cli.console import print_table
from tvm_detops.runtime.targets import host_target, incompatibility, load_target, target_names
from tvm_detops.spec.targets import Target


@click.command()
def targets() -> None:
    """List what can be built, and what this machine runs."""
    known = [load_target(name) for name in target_names()]
    runs_any = any(isinstance(target, Target) and not incompatibility(target) for target in known)
    host, rows = host_target().name if runs_any else None, []
    for target in known:
        if reason := incompatibility(target):
            runs = f"no: {reason}"
        else:
            runs = "yes, as `host`" if target.name == host else "yes"
        rows.append([target.name, target.description, runs])
    print_table(["target", "for", "runs here"], rows)
