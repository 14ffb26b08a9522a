import os
from functools import partial

import pytest
from support.replay import run_emulated, skip_reason


@pytest.fixture
def emulate(execute_by):
    """After `emulate(target)`, public calls run on that target under QEMU."""

    def use(target):
        if reason := skip_reason(target):
            pytest.skip(reason)
        execute_by(partial(run_emulated, target))

    return use


@pytest.fixture
def seeds(request):
    """Each thread order gets its own. TEST_SEEDS asks for more."""
    count, name = int(os.environ.get("TEST_SEEDS", 12)), request.node.callspec.params["on_gpu"]
    return range(first := count * name.endswith(("backwards", "cupy")), first + count)
