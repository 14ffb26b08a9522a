import os

import pytest


@pytest.fixture
def seeds(request):
    """Each thread order gets its own. TEST_SEEDS asks for more."""
    count, name = int(os.environ.get("TEST_SEEDS", 12)), request.node.callspec.params["on_gpu"]
    return range(first := count * name.endswith(("backwards", "cupy")), first + count)
