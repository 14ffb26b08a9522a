"""A small valid call, for tests that change one thing about it."""

import pytest
from cases.case import public


class Call:
    """`tensors` are passed by position, in their order, and everything else by keyword."""

    def __init__(self, function, tensors, **attributes):
        self.function, self.tensors, self.attributes = function, tensors, attributes

    def __call__(self, **changes):
        tensors = [public(changes.pop(name, tensor)) for name, tensor in self.tensors.items()]
        return self.function(*tensors, **self.attributes | changes)

    def assert_rejects(self, change, *names):
        """The error must name one of `names`, which are by default those of the changed arguments."""
        with pytest.raises((ValueError, TypeError), match=rf"\b({'|'.join(names or change)})\b"):
            self(**change)


def each_change(*changes):
    """Runs a test once per dict of changed arguments."""
    return pytest.mark.parametrize("change", changes, ids=["-".join(change) for change in changes])


def shapes(outputs):
    return tuple(output.data.shape if hasattr(output, "zero_point") else output.shape for output in outputs)
