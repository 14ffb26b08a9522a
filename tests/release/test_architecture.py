"""Imports run one way, and the half that users call never needs the compiler."""

import ast

import pytest
from support.backends import ROOT

MAY_IMPORT = {
    "spec": set(),
    "runtime": {"spec", "tvm_ffi"},
    "ops": {"spec", "runtime"},
    "pipelines": {"spec", "runtime", "ops"},
    "kernels": {"spec", "tvm"},
    "schedules": {"spec", "kernels", "tvm", "tvm_ffi"},
    "compiler": {"spec", "runtime", "kernels", "schedules", "tvm", "tvm_ffi"},
    "remote": {"spec", "runtime", "compiler", "schedules", "tvm", "tvm_ffi"},
}
BUILDING_ON_FIRST_USE = ("bundles.py", "tvm_detops.compiler.first_use")


def _imports(folder):
    for file in folder.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                yield from ((file.name, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield file.name, node.module


@pytest.mark.parametrize("layer", MAY_IMPORT)
def test_imports_run_one_way(layer):
    found = set(_imports((ROOT / "tvm_detops" / layer).resolve())) - {BUILDING_ON_FIRST_USE}
    layers = {name.removeprefix("tvm_detops.").partition(".")[0] for _, name in found if name.startswith("tvm")}
    assert layer in layers
    assert layers - {layer} <= MAY_IMPORT[layer]


def test_references_share_no_code_with_the_package():
    assert not [
        name for _, name in _imports(ROOT / "tests" / "lib" / "references") if name.startswith(("tvm", "support"))
    ]
