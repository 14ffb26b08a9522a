"""The wheel, as built from the sdist, runs the main job with nothing from the checkout."""

import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from support.backends import ROOT


@pytest.mark.slow
def test_the_wheel_runs_the_demo(python, tmp_path):
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, ROOT], check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
        logs = {Path(name).name for name in wheel.namelist() if name.startswith("tvm_detops/tuning_logs/x86-64-v3/")}
        assert logs == {"machine.json", "choices.json"}
    demo = (
        f"import runpy, tvm_detops; print(tvm_detops.__file__); runpy.run_path({str(ROOT / 'examples' / 'demo.py')!r})"
    )
    output = python(demo, PYTHONPATH=tmp_path / "site", DETOPS_CACHE=tmp_path / "cache")
    assert output.startswith(str(tmp_path / "site"))
    assert "\nface " in output and "left eye" in output

    init = "from tvm_detops.cli import main; main(['init'])"
    listed = python(init, PYTHONPATH=tmp_path / "site").split()
    assert {preset.stem for preset in (ROOT / "tvm_detops" / "pipelines" / "presets").iterdir()} <= set(listed)
