import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from fgvc_nb.studies.statistics import Estimate, mean_accuracy, paired_gain, verdict


def test_one_seed_gives_scipys_intervals():
    a, b = (np.random.default_rng(0).random((2, 1, 3000)) < [[[0.9]], [[0.85]]]).astype(np.uint8)
    gain, alone = paired_gain(a, b), mean_accuracy(a)
    theirs = stats.ttest_rel(100.0 * a[0], 100.0 * b[0]).confidence_interval()
    assert (gain.low, gain.high) == pytest.approx(tuple(theirs), abs=0.01)
    wilson = stats.binomtest(int(a.sum()), 3000).proportion_ci(method="wilson")
    assert (alone.low, alone.high) == pytest.approx(100 * np.array(wilson))


@pytest.mark.parametrize(("seeds", "spread"), [(1, 0), (3, 0.01), (5, 0.03)])
def test_the_interval_covers_the_true_gain(seeds, spread):
    rng, covered = np.random.default_rng(0), []
    for _ in range(400):
        difficulty = rng.random(600)
        a, b = (
            difficulty + rng.normal(0, 0.03, (seeds, 600)) < p + rng.normal(0, spread, (seeds, 1)) for p in (0.8, 0.79)
        )
        gain = paired_gain(a, b)
        covered.append(gain.low <= 1 <= gain.high)
    assert 0.87 < np.mean(covered) < 0.99


@given(st.integers(1, 3), st.integers(1, 50), st.integers(0, 99))
def test_swapping_the_arms_mirrors_the_gain(seeds, pictures, seed):
    a, b = np.random.default_rng(seed).integers(2, size=(2, seeds, pictures), dtype=np.uint8)
    one, other = paired_gain(a, b), paired_gain(b, a)
    assert (one.low, one.value) == pytest.approx((-other.high, -other.value)) and paired_gain(a, a).high > 0


@pytest.mark.parametrize(
    ("claimed", "low", "high", "expected"),
    [
        (1, 0.1, 1.2, "holds"),
        (1, 2, 3, "holds"),
        (1, 0.1, 0.9, "does not hold"),
        (1, -0.1, 1.2, "inconclusive"),
        (-0.4, -1, -0.1, "holds"),
        (-0.4, -0.3, 0.5, "does not hold"),
        (0, -0.5, 0.5, "holds"),
        (0, -1.5, 0.5, "inconclusive"),
        (0.03, 0.2, 0.6, "does not hold"),
    ],
)
def test_verdicts(claimed, low, high, expected):
    assert verdict(claimed, Estimate((low + high) / 2, low, high)) == expected
