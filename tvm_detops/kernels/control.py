"""Branches and loops, over TVM's IR builder.

Python's `if` and `for` act while a kernel is generated. `when`, `loop`, `vectors` and `repeat_while` act when it runs.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, TypeAlias

from tvm.script.ir_builder import tirx as T

from tvm_detops.kernels.ir import Expr, Lanes, divide, let

# Emits a loop over [0, count): the whole of it on a CPU, and this thread's part on a GPU.
Loop: TypeAlias = Callable[[Expr], AbstractContextManager[Expr]]


@contextmanager
def when(condition: Expr) -> Iterator[None]:
    if condition is True:
        yield
        return
    with T.If(condition), T.Then():
        yield


def either(condition: Expr) -> Iterator[bool]:
    """An if and its else: `for holds in either(c)` emits the body once for each. None never holds."""
    if condition is None or isinstance(condition, bool):
        yield bool(condition)
        return
    with T.If(condition):
        with T.Then():
            yield True
        with T.Else():
            yield False


def loop(count: Expr) -> Any:
    """From 0, always: TVM miscompiles nested loops that start elsewhere."""
    return T.serial(let(count))


def repeat_while(condition: Expr) -> Any:
    return T.While(condition)


def break_if(condition: Expr) -> None:
    with when(condition):
        T.evaluate(T.break_loop())


@contextmanager
def vectors(count: Expr, lanes: int) -> Iterator[Lanes]:
    """Covers [0, count) with whole vectors. The last may overrun, so this is for scratch that has slack."""
    with loop(T.truncdiv(count + (lanes - 1), lanes)) as block:
        yield Lanes(block * lanes, lanes)


def in_groups(count: Expr, size: int = 8) -> Iterator[list[Expr]]:
    """Covers [0, count) with lists of indices, so that a body can do all its loads before any of its stores.

    Where speculative store bypass is off, as in many virtual machines, a load waits for the address of every earlier
    store. A plain loop that stores to an address which it has just loaded then takes one element at a time.
    """
    for at in vectors_and_tail(count, size):
        yield [at.start + offset for offset in range(at.count)]


def vectors_and_tail(count: Expr, lanes: int) -> Iterator[Lanes]:
    """Covers [0, count) exactly, by emitting the body twice: for whole vectors, then for the scalar tail."""
    whole, rest = divide(count, lanes)
    with loop(whole) as block:
        yield Lanes(block * lanes, lanes)
    with loop(rest) as extra:
        yield Lanes(whole * lanes + extra, 1)
