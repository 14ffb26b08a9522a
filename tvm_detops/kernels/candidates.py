"""A candidate is two int32s: a key that sorts as its score does, best first, and a number that names it.

Equal keys go by number, so a source numbers its anchors and classes in the order in which they win a tie.
"""

import math
from typing import NamedTuple

from tvm_detops.kernels.ir import Array, Expr, choose, let
from tvm_detops.kernels.real import WIDE_MAGNITUDE, Real

FIRST_RANK_KEY = -0x7F000000  # that of a large float32


def score_key(score: Real) -> Expr:
    """Lower for a better score. Both zeros get one key, and no score gets either end of the type, int32 or int64."""
    bits = let(score.bits)
    return let(choose(bits < 0, bits & (WIDE_MAGNITUDE if score.is_wide else 0x7FFFFFFF), 0 - bits))


def nan_first_key(score: Real) -> Expr:
    """As `score_key`, but every NaN has the same key, which is the best."""
    return let(choose(score >= -math.inf, score_key(score), -0x7FC00000))


def key_score(key: Expr) -> Real:
    key = let(key)
    return Real.from_bits(choose(key > 0, key | -(2**31), 0 - key))


class Ranks(NamedTuple):
    """A float64 score does not fit a key. So those that pass are ranked first, and a key then stands for a rank."""

    given: Array  # [pictures, scores of each]
    lowest: Expr  # that passes
    proxies: Array  # for the scans: the float32 whose key is each score's; 0 if it does not pass, and NaN for NaN
    by_rank: Array  # each picture has as many ranks as scores. After all those come the ranks of decayed scores.

    def passes(self, score: Real) -> Expr:
        return score >= Real(self.lowest)

    def key_for(self, score: Real, picture: Expr, rank: Expr, is_decayed: bool = False) -> Expr:
        """Equal scores must get the same rank."""
        pictures, each = self.given.shape
        place = let((picture + pictures if is_decayed else picture) * each + rank)
        self.by_rank[place] = (score + 0.0).expr  # which makes both zeros one
        return let(FIRST_RANK_KEY + place)


def exact_score(key: Expr, ranks: Ranks | None) -> Real:
    """A NaN that was kept has no rank, and must not be asked for."""
    return key_score(key) if ranks is None else Real(ranks.by_rank[key - FIRST_RANK_KEY])


def rough_key(key: Expr, ranks: Ranks | None) -> Expr:
    """That of the score in float32."""
    return let(key) if ranks is None else score_key(exact_score(key, ranks).narrowed)
