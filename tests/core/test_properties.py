"""The definition of PCA, and its variants, on generated data."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from sklearn.decomposition import PCA
from statsmodels.multivariate.factor_rotation import rotate_factors

from tests.support import oracle
from tests.support.in_memory import fit, moments, project, scores
from tests.support.oracle import Oracle

seeds = st.integers(0, 10**6)
matrices = st.builds(oracle.correlated, st.integers(20, 120), st.integers(3, 9), seeds)
batches = st.integers(1, 60)


@given(matrices, st.booleans())
def test_the_definition(rows, standardize):
    model = fit(rows, n_components=rows.shape[1], standardize=standardize)
    coefficient, eigenvalue = model.coefficient[0], model.eigenvalue[0]
    np.testing.assert_allclose(coefficient.T @ coefficient, np.eye(len(eigenvalue)), atol=1e-12)
    np.testing.assert_allclose(np.cov(scores(model, rows).T), np.diag(eigenvalue), atol=1e-10 * eigenvalue[0])
    assert (np.diff(eigenvalue) <= 0).all()
    np.testing.assert_allclose(model.communality, 1)
    assert (coefficient[np.abs(coefficient).argmax(axis=0), range(len(eigenvalue))] > 0).all()


@given(matrices, batches, seeds, st.booleans())
def test_any_batching_and_row_order_give_the_oracles_result(rows, batch, seed, standardize):
    model = fit(np.random.default_rng(seed).permutation(rows), batch, n_components=2, standardize=standardize)
    expected, found = Oracle(rows, 2, standardize), project(model, rows)
    oracle.assert_same_up_to_sign(found.scores[0].T, expected.scores(rows))
    np.testing.assert_allclose(
        [found.t2[0], found.spe[0]], [expected.t2(rows), expected.spe(rows)], rtol=1e-7, atol=1e-9
    )
    np.testing.assert_allclose(found.reconstruction[0].T, expected.rebuilt(rows), atol=1e-8)


@given(st.sampled_from([4, 300]), batches, seeds)
def test_filling_in_one_pass_equals_filling_first(n_features, batch, seed):
    random = np.random.default_rng(seed)
    rows, weights = random.normal(size=(40, n_features)) + 1000, random.uniform(0.1, 3, 40)
    rows[10:][random.random(rows[10:].shape) < 0.2] = np.nan
    rows[:15, 0] = np.nan  # so that some batches have no value of a feature at all
    means = np.nansum(rows * weights[:, None], axis=0) / (weights @ ~np.isnan(rows))
    filled = np.where(np.isnan(rows), means, rows)
    one_pass, first = (fit(each, batch + 4, weights, n_components=3) for each in (rows, filled))
    np.testing.assert_allclose(scores(one_pass, rows), scores(first, filled), atol=1e-8)


@given(matrices, batches, seeds)
def test_whole_number_weights_equal_repeated_rows(rows, batch, seed):
    weights = np.random.default_rng(seed).integers(1, 5, len(rows))
    model, expected = fit(rows, batch, weights * 1.0, n_components=2), Oracle(rows.repeat(weights, axis=0), 2)
    np.testing.assert_allclose(model.eigenvalue[0], expected.eigenvalues)
    oracle.assert_same_up_to_sign(model.coefficient[0], expected.pca.components_.T)


@given(matrices, seeds)
def test_a_feature_added_late_was_zero_before(rows, seed):
    rows[np.random.default_rng(seed).random(rows.shape) < 0.05] = np.nan
    rows[:10, 1] = 0
    early = moments(np.delete(rows[:10], 1, axis=1)).with_features(np.array([0, -1, *range(1, rows.shape[1] - 1)]))
    np.testing.assert_allclose(early.merge(moments(rows[10:])).cross, moments(rows).cross, atol=1e-6)


@given(st.integers(1, 8), st.integers(30, 300), seeds, st.booleans())
def test_minkas_count_is_scikit_learns(n_factors, n_rows, seed, standardize):
    random = np.random.default_rng(seed)
    rows = random.normal(size=(n_rows, n_factors)) @ random.normal(size=(n_factors, 12)) + random.normal(
        size=(n_rows, 12)
    )
    expected = Oracle(rows, "mle", standardize).pca.n_components_
    assert fit(rows, n_components="mle", standardize=standardize).n_components[0] == expected


@given(matrices, st.booleans())
def test_kaisers_count(rows, standardize):
    eigenvalues = Oracle(rows, None, standardize).eigenvalues
    found = fit(rows, n_components="kaiser", standardize=standardize).n_components[0]
    assert found == (eigenvalues > eigenvalues.mean()).sum()


@given(matrices)
def test_whitening_is_scikit_learns(rows):
    expected = PCA(2, whiten=True, svd_solver="full").fit_transform(rows)
    oracle.assert_same_up_to_sign(scores(fit(rows, n_components=2, whiten=True, standardize=False), rows), expected)


@given(st.integers(2, 4), seeds, st.booleans())
def test_varimax_is_statsmodels_and_leaves_the_statistics_alone(k, seed, whiten):
    random = np.random.default_rng(seed)
    pattern = np.repeat(np.eye(k), 3, axis=1) + random.normal(size=(k, 3 * k)) / 4
    rows = random.normal(size=(150, k)) @ pattern + random.normal(size=(150, 3 * k)) / 3
    plain, rotated = fit(rows, n_components=k), fit(rows, n_components=k, rotation="varimax", whiten=whiten)

    lengths = np.linalg.norm(plain.loading[0], axis=1, keepdims=True)
    expected = rotate_factors(plain.loading[0] / lengths, "varimax", tol=1e-7, max_tries=3000)[0] * lengths
    oracle.assert_same_up_to_sign(rotated.loading[0], expected[:, np.argsort(-(expected**2).sum(axis=0))], 1e-5)
    found = scores(rotated, rows)
    variances = np.ones(k) if whiten else rotated.explained_variance[0]
    np.testing.assert_allclose(np.cov(found.T), np.diag(variances), atol=1e-9)
    np.testing.assert_allclose(np.corrcoef(rows.T, found.T)[:-k, -k:], rotated.loading[0], atol=1e-9)
    for figure in ("t2", "spe", "reconstruction"):
        np.testing.assert_array_equal(getattr(project(rotated, rows), figure), getattr(project(plain, rows), figure))


def test_varimax_settles_where_the_plain_iteration_swings():
    rows = np.random.default_rng(0).normal(size=(100, 2)) @ [[1, 0.5], [0, 1]]
    loading = fit(rows, n_components=2, rotation="varimax").loading[0]
    assert np.allclose(np.sort(np.abs(loading[0])), np.sort(np.abs(loading[1])))
    assert np.abs(loading).max() > 0.95


@given(st.builds(oracle.correlated, st.just(60), st.integers(4, 9), seeds))
def test_contributors_are_the_features_whose_correction_lowers_spe_most_or_that_add_most_to_t2(rows):
    expected = Oracle(rows, 2)

    def corrected_spe(j):  # SPE is a parabola in feature j, and three points give its lowest value
        step = np.eye(rows.shape[1])[j] * expected.scale
        below, at, above = (expected.spe(rows + t * step) for t in (-1, 0, 1))
        return at - (above - below) ** 2 / (8 * (above - 2 * at + below))

    best = np.argsort([corrected_spe(j) for j in range(rows.shape[1])], axis=0)[:2]
    model, axes = fit(rows, n_components=2), expected.pca.components_
    terms = expected.z(rows) * (expected.scores(rows) / expected.eigenvalues @ axes)
    largest = np.where(-np.sort(-terms)[:, :2] > 0, np.argsort(-terms)[:, :2], -1).T
    by_spe = expected.spe(rows) / model.spe_limit > expected.t2(rows) / model.t2_limit
    np.testing.assert_array_equal(project(model, rows).contributors(2)[0], np.where(by_spe, best, largest))
