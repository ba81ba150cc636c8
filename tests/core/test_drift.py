"""The drift check stays quiet on sound rows, and fires on real faults."""

import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer, load_digits, load_wine

from pca_ops.core import drift
from tests.support.in_memory import fit, project

MIXING = np.random.default_rng(0).normal(size=(12, 12)) * np.geomspace(1, 0.1, 12)[:, None]

LAWS = {
    "gaussian": lambda r, n: r.normal(size=(n, 12)) @ MIXING,
    "heavy rows": lambda r, n: r.normal(size=(n, 12)) @ MIXING / np.sqrt(r.chisquare(3, (n, 1))),
    "heavy features": lambda r, n: r.standard_t(3, (n, 12)) @ MIXING,
    "skewed": lambda r, n: np.exp(r.normal(size=(n, 12)) @ MIXING / 1.5),
    "sparse": lambda r, n: r.normal(size=(n, 12)) * (r.random((n, 12)) < np.geomspace(0.005, 0.9, 12)),
    "bursts": lambda r, n: r.normal(size=(n, 12)) * np.where(r.random((n, 12)) < np.linspace(0.02, 0.6, 12), 1, 1e-4),
    "flags": lambda r, n: (r.random((n, 12)) < np.geomspace(0.002, 0.5, 12)) * 1.0,
}


def assess(model, rows):
    return drift.assess(model, drift.DriftSums.of(model, [project(model, rows)], None), 2.0)


@pytest.mark.parametrize("law", LAWS)
def test_fresh_rows_raise_under_one_percent_of_false_alarms(law):
    random = np.random.default_rng(1)
    model = fit(LAWS[law](random, 50_000), 8192, explained_variance=0.8)
    for size, windows in [(20, 400), (200, 100), (1_000_000, 1)]:
        assert np.mean([assess(model, LAWS[law](random, size)).drifted[0] for _ in range(windows)]) < 0.01, size


@pytest.mark.parametrize("load", [load_wine, load_breast_cancer, load_digits])
def test_real_data_is_quiet_on_the_fitted_rows_and_on_a_held_out_third(load):
    rows = np.random.default_rng(0).permutation(load().data)
    same = assess(fit(rows), rows)
    assert not same.drifted[0] and (same.t2_ratio, same.spe_ratio) == pytest.approx((1, 1))
    assert not assess(fit(rows[len(rows) // 3 :]), rows[: len(rows) // 3]).drifted[0]


FAULTS = {
    "shifted by 2 sd": lambda x: x + 2 * x.std(ddof=1),
    "stuck at its mean": lambda x: np.full_like(x, x.mean()),
    "stuck at one reading": lambda x: np.full_like(x, x[7]),
    "inches to centimetres": lambda x: x * 2.54,
    "grams to kilograms": lambda x: x / 1000,
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("load", [load_wine, load_breast_cancer])
def test_a_fault_in_any_feature_of_real_data_fires_and_is_named_first(load, fault):
    rows = load().data
    model = fit(rows)
    for j in range(rows.shape[1]):
        faulty = rows.copy()
        faulty[:, j] = FAULTS[fault](rows[:, j])
        found = assess(model, faulty)
        assert (found.drifted[0], *found.features[:1]) == (True, j)


@pytest.mark.parametrize(("load", "feature"), [(load_wine, 6), (load_breast_cancer, 0), (load_breast_cancer, 21)])
def test_a_broken_correlation_fires_though_means_and_variances_are_unchanged(load, feature):
    rows = load().data
    model = fit(rows)
    rows[:, feature] = np.random.default_rng(0).permutation(rows[:, feature])
    found = assess(model, rows)
    assert found.drifted[0] and feature in found.features[:2]


def test_a_stuck_sensor_fires_in_twenty_rows_and_a_halved_spread_in_many():
    random = np.random.default_rng(2)
    model = fit(random.normal(size=(5000, 4)))
    assert assess(model, random.normal(size=(20, 4)) * [1, 0, 1, 1]).features.tolist() == [1]
    assert assess(model, random.normal(size=(2000, 4)) * [1, 1, 0.45, 1]).features.tolist() == [2]
    assert not assess(model, random.normal(size=(2000, 4)) * [1, 1, 0.55, 1]).drifted[0]
