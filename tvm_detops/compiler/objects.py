"""From a variant to its object file and library, through the store.

Two digests name a variant's code. Its *key* is the hash of its TIR, the passes, the target and the tools, so only a
real change alters it; but writing the TIR needs TVM. Its *recipe* has the package's sources in place of the TIR, and
is quick to take. The store also notes which key each recipe gave.
"""

import ast
import inspect
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from tvm_detops.compiler.link import find_linker, link
from tvm_detops.compiler.store import Files, Store, digest
from tvm_detops.runtime import places
from tvm_detops.schedules.spaces import Knobs
from tvm_detops.spec.errors import DetopsError
from tvm_detops.spec.targets import AnyTarget
from tvm_detops.spec.variants import Variant

_SOURCES = places.source_digest()  # as this process imported them


class Compiler:
    """For one target."""

    def __init__(self, target: AnyTarget) -> None:
        self.target, self.linker, self.store = target, find_linker(target), Store()
        self.versions = {package: _installed_version(package) for package in ("apache-tvm", "apache-tvm-ffi")}
        self._tools = self.versions, self.linker.identity()

    def recipe(self, variant: Variant, knobs: Knobs) -> str:
        return digest(_SOURCES, variant.name, variant.shapes, knobs, self.target, self._tools)

    def key(self, variant: Variant, knobs: Knobs) -> str:
        return self._noted_key(variant, knobs) or self._make_tir(variant, knobs)[0]

    def compile(self, variant: Variant, knobs: Knobs, work: Path, always: bool = False) -> tuple[str, Files]:
        """The key, and the library with the object file that it was linked from. `always` trusts nothing stored."""
        if not always and (key := self._noted_key(variant, knobs)) and (files := self.store.get(key)):
            return key, files
        key, tir = self._make_tir(variant, knobs)
        if always or not (files := self.store.get(key)):
            files = self.compile_tir(key, tir, work / f"{variant.name}.so")
        return key, files

    def tir_key(self, tir: Any) -> str:
        """Of the JSON, since TVM's structural hash is so weak that two changed integers can cancel."""
        import tvm

        machine = replace(self.target, name="", description="", extends=None)
        return digest(str(tvm.ir.save_json(tir)), machine, _passes(), self._tools)

    def compile_tir(self, key: str, tir: Any, library: Path) -> Files:
        from tvm_detops.compiler.passes import compile_tir

        link(compile_tir(tir, self.target), self.linker, library)
        files = {file.suffix: file.read_bytes() for file in (library, library.with_suffix(".o")) if file.exists()}
        self._keep(key, files)
        return files

    def _noted_key(self, variant: Variant, knobs: Knobs) -> str | None:
        note = self.store.get(self.recipe(variant, knobs))
        return note["key"].decode() if note else None

    def _make_tir(self, variant: Variant, knobs: Knobs) -> tuple[str, Any]:
        from tvm_detops.compiler.lowering import make_tir

        key = self.tir_key(tir := make_tir(variant, self.target, knobs))
        self._keep(self.recipe(variant, knobs), {"key": key.encode()})
        return key, tir

    def _keep(self, key: str, files: Files) -> None:
        if places.source_digest() == _SOURCES:  # after an edit, this process may be running a mix of old and new
            self.store.put(key, files)


@cache
def _passes() -> list[str]:
    """The code that turns TIR into a module."""
    from tvm_detops.compiler import llvm_targets, passes

    return [bare_code(inspect.getsource(module)) for module in (passes, llvm_targets)]


def bare_code(source: str) -> str:
    """Without what a rewording or a move changes: comments, docstrings, layout and imports of this package."""

    class Strip(ast.NodeTransformer):
        def visit_Expr(self, node: ast.Expr) -> ast.AST | None:
            return None if isinstance(node.value, ast.Constant) else node

        def visit_ImportFrom(self, node: ast.ImportFrom) -> ast.AST | None:
            return None if str(node.module).startswith("tvm_detops") else node

    return ast.unparse(Strip().visit(ast.parse(source)))


def _installed_version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        raise DetopsError(f"building kernels needs {package}, which is not installed") from None
