"""How kernels run: `cpu` and `cuda` hold each stage's strategies and their knobs, and `isa` the primitives."""

from typing import NamedTuple, TypeAlias


class Knob(NamedTuple):
    """A choice that changes no answer. An untuned build takes the default."""

    default: int
    options: tuple[int, ...]


Space: TypeAlias = dict[str, Knob]
