"""Fits on rows that are partly faulty, or partly missing."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import subspace_angles
from sklearn.covariance import MinCovDet
from sklearn.datasets import load_breast_cancer

from tests.support import oracle
from tests.support.fitted import Fit
from tests.support.gaps import with_expected_values
from tests.support.oracle import Oracle

FAULTS = {
    "one sensor": lambda x, sd, _: x + 6 * sd * (np.arange(len(sd)) == 2),
    "a cluster": lambda x, sd, _: x.mean(axis=0) + 4 * sd + (x - x.mean(axis=0)) / 5,
    "noise": lambda x, sd, random: x + 4 * sd * random.normal(size=x.shape),
}


def sensors(n_rows, seed=0, n_features=10):
    law, random = np.random.default_rng(0), np.random.default_rng([1, seed])
    mixing = law.normal(size=(3, n_features)) * [[3], [2], [1]]
    return random.normal(size=(n_rows, 3)) @ mixing + random.normal(size=(n_rows, n_features)) * 0.2 + 50


def spoil(rows, fault, share=1.0):
    random, spoilt = np.random.default_rng(5), rows.copy()
    faulty = random.permutation(len(rows))[: int(share * len(rows))]
    spoilt[faulty] = FAULTS[fault](rows[faulty], rows.std(axis=0), random)
    return spoilt


def degrees_between(ours, theirs):
    return np.degrees(subspace_angles(ours, theirs).max())


@pytest.mark.parametrize("n_rows", [500, 30_000])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_fifth_of_faulty_rows_changes_neither_components_nor_detection(fault, n_rows):
    rows, fresh = sensors(n_rows), sensors(5000, 1)
    fit, clean = Fit(spoil(rows, fault, 0.2), n_components=3, robust=True), Fit(rows, n_components=3)
    assert degrees_between(fit.components.coefficient[0], clean.components.coefficient[0]) < 3
    assert fit.flags(spoil(fresh, fault)).mean() > 0.99 and fit.flags(fresh).mean() < 0.025
    assert fit.studied.summary.tally.trimmed == pytest.approx(0.2 * n_rows, rel=0.05)
    assert Fit(spoil(rows, fault, 0.2), n_components=3).flags(spoil(fresh, fault)).mean() < 0.7


def test_it_is_as_close_to_the_clean_fit_as_the_minimum_covariance_determinant():
    rows = sensors(1000)
    spoilt, clean = spoil(rows, "one sensor", 0.15), Oracle(rows, 3, standardize=False).pca.components_.T
    theirs = np.linalg.eigh(MinCovDet(random_state=0).fit(spoilt).covariance_)[1][:, -3:]
    ours = Fit(spoilt, n_components=3, standardize=False, robust=True).components.coefficient[0]
    assert degrees_between(ours, clean) < 1.5 * degrees_between(theirs, clean)


def test_on_sound_real_data_it_keeps_the_rate_of_false_alarms():
    rows = np.random.default_rng(0).permutation(load_breast_cancer().data)
    assert Fit(rows[:400], robust=True).flags(rows[400:]).mean() < 0.04


def test_it_keeps_on_off_tags_rare_amounts_and_exact_relations():
    rows, random = sensors(2000), np.random.default_rng(0)
    extra = [
        random.random(2000) < 0.1,
        random.exponential(size=2000) * (random.random(2000) < 0.15),
        rows[:, :3].sum(1),
    ]
    fit = Fit(np.column_stack([rows, *extra]), robust=True)
    assert fit.studied.summary.tally.trimmed < 20 and (fit.components.variance > 0).all()


@pytest.mark.parametrize("n_groups", [4, 500])
def test_each_group_is_trimmed_by_its_own_bulk(n_groups):
    rows = sensors(n_groups * 200, n_features=5)
    groups = np.arange(len(rows)) % n_groups
    frame = pd.DataFrame(spoil(rows, "one sensor", 0.1) + 100 * groups[:, None]).add_prefix("x")
    fit = Fit(frame.assign(g=groups).reset_index(names="id"), group_by=["g"], n_components=3, robust=True)
    assert fit.studied.summary.tally.trimmed == pytest.approx(0.1 * len(rows), rel=0.15)


def punctured(rows, share, seed=0):
    return np.where(np.random.default_rng(seed).random(rows.shape) < share, np.nan, rows)


@pytest.mark.parametrize("n_rows", [400, 20_000])
def test_estimated_gaps_recover_the_components_of_the_complete_rows(n_rows):
    rows = sensors(n_rows)
    fit, complete = Fit(gapped := punctured(rows, 0.15), n_components=3, on_missing="estimate"), Oracle(rows, 3)
    (scores,) = fit.figures(gapped, "scores")
    assert all(
        abs(np.corrcoef(ours, theirs)[0, 1]) > 0.97
        for ours, theirs in zip(scores, complete.scores(rows).T, strict=True)
    )
    np.testing.assert_allclose(fit.components.eigenvalue[0], complete.eigenvalues, rtol=0.03)
    # Without the variance that estimates lack, SPE would shrink, and complete rows would be flagged.
    assert fit.components.residual_variance.sum() == pytest.approx(complete.spe(rows).mean(), rel=0.1)
    assert fit.flags(sensors(5000, 1)).mean() < 0.03


def test_gaps_and_faults_together():
    rows = sensors(3000)
    fit = Fit(punctured(spoil(rows, "noise", 0.15), 0.1), n_components=3, on_missing="estimate", robust=True)
    assert degrees_between(fit.components.coefficient[0], Oracle(rows, 3).pca.components_.T) < 3


@given(st.integers(1, 6), st.integers(0, 100))
def test_an_estimate_is_the_conditional_mean(k, seed):
    rows = oracle.correlated(100, 6, seed)
    expected, gapped = Oracle(rows, k), punctured(rows[:30], 0.4, seed)
    (filled,) = Fit(rows, n_components=k, on_missing="estimate").figures(gapped, "z")
    np.testing.assert_allclose(filled.T, with_expected_values(expected.z(gapped), expected.z(rows), k), atol=1e-7)


@pytest.mark.parametrize("on_missing", ["mean", "estimate"])
def test_a_row_is_judged_on_what_was_measured(on_missing):
    random = np.random.default_rng(0)
    rows = random.normal(size=(2000, 1)) + random.normal(size=(2000, 6)) / 20
    fit, fresh = Fit(rows[:1000], on_missing=on_missing), rows[1000:]
    fresh[np.arange(1000), np.arange(1000) % 6] = np.nan
    assert fit.flags(fresh).mean() < 0.02
    fresh[:, 0] += 1
    assert fit.flags(fresh)[~np.isnan(fresh[:, 0])].all()


def test_gaps_among_features_that_all_but_repeat_each_other():
    rows = sensors(600)
    rows = np.column_stack([rows, rows[:, :4] + np.random.default_rng(0).normal(size=(600, 4)) * [0, 1e-9, 1e-7, 1e-6]])
    gapped = rows.copy()
    gapped[::10, [0, 1, 2, 10, 11, 12]] = np.nan
    fit = Fit(gapped, on_missing="estimate", explained_variance=1)
    (filled,) = fit.figures(gapped, "features")
    assert np.abs(filled.T - rows).max() < 2 and fit.flags(gapped).mean() < 0.03
