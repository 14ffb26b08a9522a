import pytest
from support.boards import served

from tvm_detops.spec.registry import KERNELS


@pytest.fixture
def two_variants(monkeypatch):
    monkeypatch.setattr("tvm_detops.cli.shared.all_variants", lambda: list(KERNELS["nms"].variants))


@pytest.fixture
def server(tmp_path):
    """`detops serve`, which installs into tmp_path / "board"."""
    with served(tmp_path / "board") as address:
        yield address
