"""Expected values from scikit-learn's full SVD, and seeded synthetic data."""

import numpy as np
import pandas as pd
from sklearn.decomposition import PCA


def correlated(n_rows=200, n_features=5, seed=0, rows_seed=None):
    """Rows with well-separated components and unlike scales. Another `rows_seed` gives fresh rows of the same law."""
    law, rows = np.random.default_rng(seed), np.random.default_rng([seed, rows_seed or 0, 1])
    mixing = np.linalg.qr(law.normal(size=(n_features, n_features)))[0] * np.geomspace(3, 0.3, n_features)
    scale, offset = law.uniform(0.5, 20, n_features), law.normal(size=n_features) * 50
    return rows.normal(size=(n_rows, n_features)) @ mixing.T * scale + offset


def table(n_rows=200, n_features=5, seed=0, rows_seed=None):
    """`correlated` as the columns x0, x1, … beside an id."""
    frame = pd.DataFrame(correlated(n_rows, n_features, seed, rows_seed)).add_prefix("x")
    frame.insert(0, "id", np.arange(n_rows))
    return frame


def features(frame):
    return frame.filter(regex=r"^x\d+$").to_numpy(float)


def scores(frame):
    return frame.filter(regex=r"^pc_\d+$").to_numpy(float)


class Oracle:
    def __init__(self, matrix, n_components=None, standardize=True, **options):
        self.mean = matrix.mean(axis=0)
        varies = np.ptp(matrix, axis=0) > 0
        self.scale = np.where(varies & standardize, matrix.std(axis=0, ddof=1), 1)
        self.pca = PCA(n_components, svd_solver="full", **options).fit(self.z(matrix))
        self.eigenvalues = self.pca.explained_variance_

    def z(self, matrix):
        return (matrix - self.mean) / self.scale

    def scores(self, matrix):
        return self.pca.transform(self.z(matrix))

    def t2(self, matrix):
        return ((self.z(matrix) @ self.pca.components_.T) ** 2 / self.eigenvalues).sum(axis=1)

    def rebuilt(self, matrix):
        return self.pca.inverse_transform(self.scores(matrix)) * self.scale + self.mean

    def spe(self, matrix):
        return (((matrix - self.rebuilt(matrix)) / self.scale) ** 2).sum(axis=1)

    def check(self, written, matrix):
        """That a scores table, in the matrix's row order, is this model's."""
        assert_same_up_to_sign(scores(written), self.scores(matrix))
        np.testing.assert_allclose(written["hotelling_t2"].to_numpy(float), self.t2(matrix), rtol=1e-8, atol=1e-9)
        np.testing.assert_allclose(written["spe"].to_numpy(float), self.spe(matrix), rtol=1e-8, atol=1e-9)


def assert_same_up_to_sign(actual, expected, tolerance=1e-9):
    """Column by column, within `tolerance` of the largest column's root mean square."""
    assert actual.shape == expected.shape
    signs = np.sign((actual * expected).sum(axis=0))
    unit = np.sqrt((expected**2).mean(axis=0)).max()
    np.testing.assert_allclose(actual * signs, expected, rtol=0, atol=tolerance * unit, equal_nan=False)
