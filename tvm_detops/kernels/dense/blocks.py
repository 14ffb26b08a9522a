"""What dense stages are written with."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeAlias

from tvm.script.ir_builder import tirx as T

from tvm_detops.kernels.ir import Array, Expr, either
from tvm_detops.kernels.real import Real, where

# Stores 0 where a condition holds and a computed value elsewhere. The schedule chooses how.
ZeroWhere: TypeAlias = Callable[[Expr, Array, Expr, Callable[[], Real]], None]


@contextmanager
def stage(name: str, *extents: Expr) -> Iterator[list[Expr]]:
    """A block with one independent axis for each extent."""
    with T.grid(*extents) as loops, T.sblock(name):
        loops = loops if len(extents) > 1 else [loops]
        yield [T.axis.spatial(extent, index) for extent, index in zip(extents, loops, strict=True)]


def zero_by_branch(condition: Expr, array: Array, index: Expr, value: Callable[[], Real]) -> None:
    """Skips the work. The condition must be the same in all lanes of a vector."""
    for holds in either(condition):
        array[index] = 0.0 if holds else value().expr


def zero_by_blend(condition: Expr, array: Array, index: Expr, value: Callable[[], Real]) -> None:
    array[index] = where(condition, 0.0, value()).expr
