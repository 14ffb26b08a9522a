"""`python -m tvm_detops` is the `detops` command."""

from tvm_detops.cli import main

main(prog_name="detops")
