"""Published answers, and faults that users report against other tools."""

import numpy as np
import pytest
from scipy import stats
from sklearn.datasets import load_breast_cancer, load_digits, load_wine
from sklearn.decomposition import PCA

from pca_ops import UserError
from pca_ops.core.limits import spe_limit
from tests.support import oracle
from tests.support.in_memory import fit, project, scores
from tests.support.oracle import Oracle


def test_li_hang_exercise_16_1():
    model = fit(np.array([[2, 3, 3, 4, 5, 7], [2, 4, 5, 5, 6, 8]]).T, n_components=2)
    np.testing.assert_allclose(model.eigenvalue[0], [1.9503289, 0.0496711], atol=1e-7)


def test_li_hang_example_16_1():
    correlations = [[1, 0.44, 0.29, 0.33], [0.44, 1, 0.35, 0.32], [0.29, 0.35, 1, 0.6], [0.33, 0.32, 0.6, 1]]
    white = PCA(whiten=True, svd_solver="full").fit_transform(np.random.default_rng(0).normal(size=(50, 4)))
    model = fit(white @ np.linalg.cholesky(correlations).T, n_components=2)
    np.testing.assert_allclose(model.eigenvalue[0], [2.17, 0.87], atol=0.01)
    np.testing.assert_allclose(model.coefficient[0, :, 0], [0.460, 0.476, 0.523, 0.537], atol=0.01)
    np.testing.assert_allclose(model.loading[0, :, 0], [0.678, 0.701, 0.770, 0.791], atol=0.01)


@pytest.mark.parametrize("batch", [1, 3, 20])
def test_a_large_offset_costs_no_precision(batch):
    model = fit(np.repeat(np.eye(2), 10, axis=0) + 1e8, batch, standardize=False)
    assert model.eigenvalue[0] == pytest.approx([0.5263158], abs=1e-7)


def test_four_points():
    rows = [(1, 1), (1, 2), (4, 4), (5, 4)]
    found = scores(fit(rows, standardize=False, n_components=1), rows)
    np.testing.assert_allclose(found[:, 0], [-2.4412, -1.8600, 1.7437, 2.5574], atol=1e-4)


@pytest.mark.parametrize("settings", [{}, {"rotation": "varimax"}, {"n_components": "mle"}, {"n_components": "kaiser"}])
def test_a_constant_column_changes_nothing(settings):
    rows = oracle.correlated()
    wider = np.insert(rows, 2, 0.1, axis=1)
    model = fit(wider, batch=7, **settings)
    np.testing.assert_allclose(scores(model, wider), scores(fit(rows, **settings), rows), atol=1e-9)
    assert (model.mean[0, 2], model.scale[0, 2]) == (0.1, 1)
    assert not model.coefficient[0, 2].any() and not model.loading[0, 2].any()


@pytest.mark.parametrize("standardize", [True, False])
def test_more_components_than_the_rank_is_an_error_that_gives_it(standardize):
    rows = oracle.correlated(n_features=3)
    rows = np.column_stack([rows, rows[:, 0] + rows[:, 1]])
    with pytest.raises(UserError, match="rank of 3"):
        fit(rows, n_components=4, standardize=standardize)
    everything = fit(rows, explained_variance=1, standardize=standardize)
    assert everything.n_components[0] == 3 and 0 < everything.spe_limit[0] < 1e-9 * everything.variance.sum()


def test_scales_eight_orders_apart_keep_their_small_eigenvalues():
    rows = oracle.correlated(500, 6)
    rows = (rows - rows.mean(axis=0)) * [1, 1e-4, 1e4, 1e-2, 1e2, 1e-3]
    by_falling_scale = rows[:, np.argsort(-rows.std(axis=0))]
    expected = np.linalg.svdvals(np.linalg.qr(by_falling_scale)[1]) ** 2 / 499
    np.testing.assert_allclose(fit(rows, n_components=6, standardize=False).eigenvalue[0], expected, rtol=1e-7)


def test_the_t2_limit_is_the_f_quantile():
    assert fit(oracle.correlated(40), n_components=3, alpha=0.1).t2_limit[0] == pytest.approx(
        3 * 39 / 37 * stats.f.ppf(0.95, 3, 37)
    )


@pytest.mark.parametrize("dropped", [[1] * 5, [5, 1, 0.2], [10] + [0.3] * 100, np.geomspace(1, 1e-4, 30)])
def test_the_spe_limit_flags_alpha_of_gaussian_rows(dropped):
    spe = np.random.default_rng(1).chisquare(1, (100_000, len(dropped))) @ dropped
    assert np.mean(spe > spe_limit(np.array([dropped], float), 0.01)) == pytest.approx(0.01, abs=0.0012)


@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("load", [load_wine, load_breast_cancer, load_digits])
def test_real_data_agrees_with_the_full_svd(load, standardize):
    rows = load().data
    model, expected = fit(rows, 50, n_components=6, standardize=standardize), Oracle(rows, 6, standardize)
    np.testing.assert_allclose(model.eigenvalue[0], expected.eigenvalues, atol=1e-9 * expected.eigenvalues[0])
    oracle.assert_same_up_to_sign(scores(model, rows), expected.scores(rows))
    np.testing.assert_allclose(project(model, rows).spe[0], expected.spe(rows), rtol=1e-6)


@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize(("shape", "batch"), [((60, 2000), 25), ((500, 300), 120), ((200, 10_000), 200)])
def test_wide_data_agrees_with_the_full_svd(shape, batch, standardize):
    random = np.random.default_rng(0)
    rows = random.normal(size=(shape[0], 8)) * np.arange(8, 0, -1) @ random.normal(size=(8, shape[1]))
    rows += random.normal(size=shape) + 100
    model, expected = fit(rows, batch, n_components=5, standardize=standardize), Oracle(rows, None, standardize)
    oracle.assert_same_up_to_sign(scores(model, rows), expected.scores(rows)[:, :5])
    assert model.rank[0] == min(shape[0] - 1, shape[1])
    assert model.spe_limit == pytest.approx(spe_limit(expected.eigenvalues[None, 5:], 0.005))
