from cases import mnn
from frameworks.agreement import assert_agreement


def test_prior_box_is_mnns():
    assert_agreement(lambda rng: mnn.prior_box(rng).changed(keep_duplicate_ratios=False))
