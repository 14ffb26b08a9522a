"""Installs the package in each way, on each of the given Pythons, and runs the main job outside the checkout.

`make try-installs` runs it. It needs the network, and takes the git URL from this clone's last commit.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[2]
FACE = ROOT / "examples" / "face"


def run(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def try_install(python, venv, requirement, work):
    if not venv.exists():
        run(python, "-m", "venv", venv)
    pip, detops = [venv / "bin" / "pip", "--quiet", "--disable-pip-version-check"], venv / "bin" / "detops"
    run(*pip, "install", requirement)
    with tempfile.TemporaryDirectory(dir=work) as home:
        apart = {"cwd": home, "env": {"HOME": home, "PATH": os.environ["PATH"]}}
        [face] = json.loads(run(detops, "detect", FACE / "pipeline.toml", FACE / "heads.npz", "--json", **apart))
        assert face["class_name"] == "face" and run(detops, "--version", **apart).startswith("detops, version")
    assert list(venv.glob("lib/*/site-packages/tvm_detops/py.typed"))
    run(*pip, "uninstall", "--yes", "tvm_detops")
    return face


def main(pythons):
    with tempfile.TemporaryDirectory() as name:
        work, faces = Path(name), []
        run(sys.executable, "-m", "build", "--outdir", work / "dist", ROOT)
        run(sys.executable, "-m", "tvm_detops", "package", "host", "--out", work / "device", cwd=ROOT)
        ways = {
            "device wheel": next(work.glob("device/*.whl")),  # first, while the environment has no TVM
            "wheel": next(work.glob("dist/*.whl")),
            "sdist": next(work.glob("dist/*.tar.gz")),
            "git URL": f"git+{ROOT.resolve().as_uri()}",
        }
        for index, python in enumerate(pythons):
            for way, requirement in ways.items():
                faces.append(try_install(python, work / f"venv{index}", requirement, work))
                assert faces[-1] == faces[0]
                print(f"{run(python, '--version').strip()}, {way}: the same face", flush=True)


main(sys.argv[1:])
