"""The `detops` command. Each subcommand has a file, which only parses and prints."""

import errno
from typing import Any

import click

from tvm_detops.cli.bench import bench
from tvm_detops.cli.build import build
from tvm_detops.cli.clean import clean
from tvm_detops.cli.deploy import deploy
from tvm_detops.cli.detect import detect
from tvm_detops.cli.info import info
from tvm_detops.cli.init import init
from tvm_detops.cli.package import package
from tvm_detops.cli.serve import serve
from tvm_detops.cli.targets import targets
from tvm_detops.cli.tune import tune
from tvm_detops.runtime import places
from tvm_detops.spec.errors import DetopsError
from tvm_detops.spec.version import __version__


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        """An expected failure is one message, with no traceback."""
        try:
            return super().invoke(ctx)
        except (DetopsError, ValueError, TypeError) as error:
            raise click.ClickException(str(error)) from None
        except MemoryError as error:
            raise click.ClickException(f"out of memory. {error}".strip()) from None
        except ModuleNotFoundError as error:
            if error.name != "tvm":
                raise
            advice = "on a board without it, run the server that `detops serve --export` writes on another machine"
            raise click.ClickException(f"this command needs apache-tvm; {advice}") from None
        except OSError as error:
            if error.errno == errno.EPIPE:
                raise  # click ends quietly when a pipe's reader has gone
            raise click.ClickException(
                f"{error.filename}: {error.strerror}" if error.filename else str(error)
            ) from None


@click.group(
    cls=_Commands,
    commands=[bench, build, clean, deploy, detect, info, init, package, serve, targets, tune],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, prog_name="detops")
def main() -> None:
    """Build, tune and run detection operators."""
    places.name_a_home()
