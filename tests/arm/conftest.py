from functools import partial

import pytest

from arm.replay import obstacle, run_emulated
from tvm_detops.runtime.kernel import Kernel


@pytest.fixture
def emulate(monkeypatch):
    """After `emulate(target)`, public calls run on that target under QEMU."""

    def use(target):
        if reason := obstacle(target):
            pytest.skip(reason)
        run = partial(run_emulated, target)
        monkeypatch.setattr(Kernel, "run", lambda *call: run(*call))

    return use
