"""Compiles the CPU's executor, when a wheel is built or the package is installed."""

import runpy
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

FOLDER = "tvm_detops/runtime/executor"
RECIPE = runpy.run_path(str(Path(__file__).parent / FOLDER / "recipe.py"))


class ExecutorHook(BuildHookInterface):
    def dependencies(self) -> list[str]:
        return [] if RECIPE["system_compiler"]() else ["ziglang>=0.14"]

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            RECIPE["compile_into"](RECIPE["FOLDER"])
            return
        self._work = tempfile.TemporaryDirectory()
        library = RECIPE["compile_into"](Path(self._work.name))
        build_data["force_include"][str(library)] = f"{FOLDER}/{library.name}"
        build_data["pure_python"] = False
        if sysconfig.get_config_var("Py_GIL_DISABLED"):  # which has no stable ABI
            build_data["infer_tag"] = True
        else:
            build_data["tag"] = f"{RECIPE['OLDEST_PYTHON']}-abi3-{sysconfig.get_platform().replace('-', '_')}"
