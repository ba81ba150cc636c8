"""A team's fitted pipeline comes in, and ours goes out, with the same scores."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_digits, load_wine
from sklearn.decomposition import PCA, KernelPCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

import pca_ops
from pca_ops import Model, UserError
from tests.support import oracle
from tests.support.oracle import Oracle

WINE = load_wine(as_frame=True).data  # UCI's wine data, as scikit-learn ships it
FRAME = oracle.table()
COLUMNS = FRAME.drop(columns="id")


@pytest.mark.parametrize(
    "estimator",
    [
        PCA(3),
        PCA(),
        PCA(4, whiten=True, svd_solver="randomized", random_state=0),
        make_pipeline(StandardScaler(), PCA(0.9)),
        make_pipeline(StandardScaler(with_mean=False), "passthrough", PCA(2, whiten=True)),
        make_pipeline(StandardScaler(with_std=False), PCA(2)),
        make_pipeline(StandardScaler(with_mean=False, with_std=False), PCA(2)),
    ],
)
def test_a_fitted_estimator_scores_the_same_in_the_warehouse_and_back(lite, estimator):
    expected = estimator.fit(WINE).transform(WINE)
    lite.put("source", WINE.iloc[:, ::-1].reset_index(names="id"))
    assert pca_ops.save_model(Model.from_sklearn(estimator), url=lite.url, model_name="m").promoted
    lite.run("transform")
    np.testing.assert_allclose(oracle.scores(lite.frame("SELECT * FROM scores ORDER BY id")), expected, atol=1e-9)
    model, pca = lite.run("load_model"), estimator if isinstance(estimator, PCA) else estimator[-1]
    assert model.explained_variance_ratio == pytest.approx(pca.explained_variance_ratio_.sum())
    np.testing.assert_allclose(model.to_sklearn().transform(WINE), expected, atol=1e-9)
    np.testing.assert_allclose(model.inverse_transform(expected), estimator.inverse_transform(expected), atol=1e-9)
    assert not lite.run("check_drift").drifted
    assert "<svg" in lite.run("render_report") and lite.run("export_model")


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("n_rows", [20, 1797])
def test_components_beyond_the_rank_leave_the_statistics_sound(dtype, n_rows):
    pixels = load_digits().data[:n_rows].astype(dtype)  # some are constant
    pipeline = make_pipeline(StandardScaler(), PCA(svd_solver="full")).fit(pixels)
    found = Model.from_sklearn(pipeline, [f"p{i}" for i in range(64)]).transform(pixels, statistics=True)
    np.testing.assert_allclose(found[:, :-3], pipeline.transform(pixels), atol=1e-3)
    assert found[:, -3].sum() / (n_rows - 1) == pytest.approx(min(n_rows - 1, 61), rel=1e-3)


def test_a_bare_pca_does_not_take_its_unknown_spreads_for_drift(lite):
    fitted, fresh = (oracle.correlated(n, 8, rows_seed=n) * np.geomspace(1, 1e-4, 8) for n in (100, 5000))
    names = [f"x{j}" for j in range(8)]
    lite.run("save_model", model=Model.from_sklearn(PCA(2).fit(fitted), names))
    lite.put("source", pd.DataFrame(fresh, columns=names))
    assert not lite.run("check_drift").drifted
    lite.execute(f"UPDATE source SET x0 = x0 + {7 * fitted[:, 0].std()}")
    assert lite.run("check_drift", on_drift="report").top_features[0] == "x0"


def test_an_estimator_of_embeddings_reads_an_array_column(duck):
    duck.put("source", FRAME)
    pca = PCA(2).fit(matrix := COLUMNS.to_numpy())
    duck.run("save_model", model=Model.from_sklearn(pca, {"v": 5}))
    duck.run("transform", sql="SELECT id, [x0, x1, x2, x3, x4] AS v FROM source")
    np.testing.assert_allclose(oracle.scores(duck.frame("FROM scores ORDER BY id")), pca.transform(matrix))
    np.testing.assert_allclose(duck.run("load_model").to_sklearn().transform(matrix), pca.transform(matrix))


def test_sound_rows_are_flagged_no_more_than_alpha_and_a_broken_one_is():
    fitted, fresh = (oracle.correlated(5000, 12, rows_seed=seed) for seed in (1, 2))
    model = Model.from_sklearn(make_pipeline(StandardScaler(), PCA(4)).fit(fitted), list("abcdefghijkl"))
    fresh[0, 3] += 8 * fitted[:, 3].std()
    t2, flags = model.transform(fresh, statistics=True)[:, [-3, -1]].T
    np.testing.assert_allclose(t2, Oracle(fitted, 4).t2(fresh))
    assert flags[0] and 0.002 < flags.mean() <= 0.012


@pytest.mark.parametrize("rotation", [None, "varimax", "promax"])
@pytest.mark.parametrize("options", [{}, {"standardize": False}, {"whiten": True}])
def test_our_model_serves_without_pca_ops(lite, options, rotation):
    lite.put("source", FRAME)
    lite.run("fit_transform", n_components=3, rotation=rotation, **options)
    pickled = pickle.dumps(lite.run("load_model").to_sklearn())
    assert b"pca_ops" not in pickled
    served, scores = pickle.loads(pickled), oracle.scores(lite.frame("SELECT * FROM scores ORDER BY id"))
    np.testing.assert_allclose(served.transform(COLUMNS), scores, atol=1e-9)
    matrix = COLUMNS.to_numpy()
    rebuilt = Oracle(matrix, 3, standardize=options.get("standardize", True)).rebuilt(matrix)
    np.testing.assert_allclose(served.inverse_transform(scores), rebuilt)
    assert len(served.get_feature_names_out()) == 3
    with pytest.raises(ValueError, match="same order"):
        served.transform(COLUMNS.iloc[:, ::-1])


@pytest.mark.parametrize(
    "options",
    [{"group_by": "site"}, {"categorical_columns": "site"}, {"transforms": {"x0": "asinh"}}, {"missing_values": "-9"}],
    ids=lambda options: next(iter(options)),
)
def test_what_scikit_learn_cannot_do_is_refused_by_name(lite, options):
    lite.put("source", FRAME.assign(site=["a", "b"] * 100))
    lite.run("fit", **options)
    with pytest.raises(UserError, match=next(iter(options))):
        lite.run("load_model").to_sklearn()


@pytest.mark.parametrize(
    ("estimator", "features", "message"),
    [
        (PCA(2), list("abcde"), "isn't fitted"),
        (KernelPCA(2).fit(COLUMNS), None, "not 'KernelPCA'"),
        (make_pipeline(MinMaxScaler(), PCA(2)).fit(COLUMNS), None, "not 'MinMaxScaler', 'PCA'"),
        (PCA(2).fit(COLUMNS.to_numpy()), None, "fitted on 5 features, and features has 0"),
        (PCA(2).fit(COLUMNS), list("aabcd"), "has 4 different names"),
        (PCA(2).fit(COLUMNS), COLUMNS.columns[::-1], "in other places"),
        (PCA(2).fit(COLUMNS), set(COLUMNS), "order matters"),
    ],
)
def test_what_cannot_come_in(estimator, features, message):
    with pytest.raises(UserError, match=message):
        Model.from_sklearn(estimator, features)


def test_save_model_takes_only_a_model(lite):
    with lite.refuses("not a PCA.*from_sklearn"):
        pca_ops.save_model(PCA(2).fit(COLUMNS), url=lite.url, model_name="m")
