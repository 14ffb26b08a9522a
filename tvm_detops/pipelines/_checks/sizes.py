"""The input's size as a geometry has it, against the size that the boxes are in."""

from collections.abc import Iterator

from tvm_detops.pipelines._checks.evidence import Contradiction, Size, spelt

SMALLEST_INPUT = 32  # a smaller input_size only sets the units of the results
GEOMETRY = "the geometry is for an input of"


def wrong_size(cause: str, stated: Size, true: Size) -> Contradiction:
    hint = "; sizes are width first" if tuple(stated) == tuple(true[::-1]) else ""
    return Contradiction(cause + hint, [{"input_size": [*map(int, true)]}])


def against_fractions(input_size: Size, size: Size) -> Iterator[Contradiction]:
    if tuple(size) != tuple(input_size):
        yield Contradiction(
            f"{GEOMETRY} {spelt(size)}, but the boxes are fractions of input_size, which is {spelt(input_size)}",
            otherwise="give both the size of the network's input, width first",
        )
