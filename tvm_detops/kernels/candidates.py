"""A candidate is two int32s: a key that sorts as its score does, best first, and a number that names it.

The number is anchor * classes + class. Equal keys go by number, so the lower anchor wins a tie, then the lower class.
"""

from tvm_detops.kernels.ir import Expr, choose, let
from tvm_detops.kernels.real import Real


def score_key(score: Real) -> Expr:
    """Lower for a better score. Both zeros get one key, and no score gets either end of int32."""
    bits = let(score.bits)
    return let(choose(bits < 0, bits & 0x7FFFFFFF, 0 - bits))


def key_score(key: Expr) -> Real:
    key = let(key)
    return Real.from_bits(choose(key > 0, key | -(2**31), 0 - key))
