"""A candidate is two int32s: a key that sorts as its score does, best first, and a number that names it.

Equal keys go by number, so a source numbers its anchors and classes in the order in which they win a tie.
"""

import math

from tvm_detops.kernels.ir import Expr, choose, let
from tvm_detops.kernels.real import Real


def score_key(score: Real) -> Expr:
    """Lower for a better score. Both zeros get one key, and no score gets either end of int32."""
    bits = let(score.bits)
    return let(choose(bits < 0, bits & 0x7FFFFFFF, 0 - bits))


def nan_first_key(score: Real) -> Expr:
    """As `score_key`, but every NaN has the same key, which is the best."""
    return let(choose(score >= -math.inf, score_key(score), -0x7FC00000))


def key_score(key: Expr) -> Real:
    key = let(key)
    return Real.from_bits(choose(key > 0, key | -(2**31), 0 - key))
