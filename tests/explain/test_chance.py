"""The test of chance, against SciPy's tests and against simulation."""

import numpy as np
import pytest
from scipy.stats import chi2_contingency

from daskclust.explain.chance import FALSE_ALARMS, SampleShares, mean_changes, share_changes


def test_a_share_has_changed_if_the_g_statistic_passes_the_bound():
    verdicts = set()
    for count in range(1, 200, 3):
        table = [[300, 700], [count, 200 - count]]
        g = chi2_contingency(table, correction=False, lambda_="log-likelihood").statistic
        change = share_changes(SampleShares(0.3, 1000), SampleShares(count / 200, 200))
        assert (change != 0) == (g / 2 > np.log(2 / FALSE_ALARMS))
        verdicts.add(float(np.sign(change)))
    assert verdicts == {-1, 0, 1}


def test_a_change_of_share_is_cohens_h():
    before = SampleShares(np.array([0.5, 0.17]), 10_000)
    now = SampleShares(np.array([0.6, 0.1]), 10_000)
    assert share_changes(before, now) == pytest.approx([0.201, -0.206], abs=0.001)


@pytest.mark.parametrize("n_compared", [1, 40])
def test_samples_from_one_source_seldom_differ(n_compared):
    random = np.random.default_rng(0)
    true_shares = np.geomspace(0.3, 0.002, n_compared)
    n_trials = 2000
    share_alarms = 0
    mean_alarms = 0
    for _ in range(n_trials):
        before = SampleShares(random.binomial(500, true_shares) / 500, 500)
        now = SampleShares(random.binomial(50, true_shares) / 50, 50)
        share_alarms += share_changes(before, now).any()
        steps = random.normal(0, 500**-0.5, n_compared) - random.normal(0, 50**-0.5, n_compared)
        mean_alarms += mean_changes(steps, 500, 50).any()
    assert max(share_alarms, mean_alarms) <= FALSE_ALARMS * n_trials


def test_a_step_of_five_standard_errors_is_a_change_and_one_of_three_is_not():
    error = np.sqrt(1 / 500 + 1 / 50)
    steps = np.array([5, -5, 3, np.nan]) * error
    assert mean_changes(steps, 500, 50).tolist() == [5 * error, -5 * error, 0, 0]
