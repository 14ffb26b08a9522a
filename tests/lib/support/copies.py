"""Copies of the package that a test may edit, and caches that start with the tests' objects."""

import shutil

from support.backends import CACHE, ROOT

# `detops` with these arguments, in a package that has only these kernels. It then says whether it imported TVM.
_COMMAND = """
import sys
from tvm_detops.cli import main, shared
from tvm_detops.spec.registry import KERNELS
shared.all_variants = lambda: [variant for kernel in {kernels} for variant in KERNELS[kernel].variants]
main({arguments}, standalone_mode=False)
print("imported tvm" if "tvm" in sys.modules else "")
"""


def command_code(kernels, *arguments):
    return _COMMAND.format(kernels=kernels, arguments=list(map(str, arguments)))


def copy_package(site):
    """Returns the copy's folder. A process with `site` on PYTHONPATH imports it."""
    return shutil.copytree(ROOT / "tvm_detops", site / "tvm_detops", ignore=shutil.ignore_patterns("_prebuilt"))


def edit(file, old, new):
    text = file.read_text()
    assert old in text, f"{file.name} no longer has {old!r}"
    file.write_text(text.replace(old, new))


def warm_cache(folder):
    """First use finds no bundle in it, but compiles nothing that another test has."""
    (CACHE / "objects").mkdir(parents=True, exist_ok=True)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "objects").symlink_to(CACHE / "objects")
    return folder
