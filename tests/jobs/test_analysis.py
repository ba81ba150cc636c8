"""What analysts read off a model, held to factor_analyzer and prince on public data."""

import numpy as np
import pandas as pd
import prince
import pytest
from factor_analyzer import Rotator, calculate_bartlett_sphericity, calculate_kmo
from sklearn.datasets import load_wine

import pca_ops
from tests.support import oracle
from tests.support.oracle import Oracle

WINE = load_wine(as_frame=True)
FEATURES = WINE.data.rename(columns={"od280/od315_of_diluted_wines": "dilution"})


def wines(**more):
    return FEATURES.assign(**more).reset_index(names="id")


def matrix(db, column, table="pca_loadings"):
    return (
        db.frame(f"SELECT * FROM {table}")
        .pivot(index="feature_index", columns="component", values=column)
        .to_numpy(float)
    )


def test_the_spectrum_adequacy_and_shares(db):
    db.put("source", wines(constant=0.1))
    db.run("fit", n_components=3)

    spectrum, whole = db.frame("SELECT * FROM pca_spectrum ORDER BY component"), Oracle(FEATURES.to_numpy())
    np.testing.assert_allclose(spectrum["eigenvalue"], [*whole.eigenvalues, 0], atol=1e-12)
    np.testing.assert_allclose(spectrum["cumulative_ratio"][:13], whole.pca.explained_variance_ratio_.cumsum())
    assert spectrum["is_kept"].astype(bool).tolist() == [True] * 3 + [False] * 11
    expected = (calculate_kmo(FEATURES)[1], *calculate_bartlett_sphericity(FEATURES))
    assert db.query("SELECT kmo, bartlett_chi2, bartlett_p FROM pca_fit_stats") == [
        pytest.approx(expected, rel=1e-6, abs=0)
    ]
    theirs = prince.PCA(n_components=3, engine="scipy").fit(FEATURES)
    np.testing.assert_allclose(matrix(db, "cos2", "pca_current_loadings")[:13], theirs.column_cosine_similarities_)
    np.testing.assert_allclose(matrix(db, "contribution")[:13], theirs.column_contributions_)
    np.testing.assert_array_equal(matrix(db, "pattern"), matrix(db, "loading"))


def test_adequacy_is_null_where_the_correlations_are_singular(duck):
    duck.put(
        "source",
        wines(total=FEATURES.sum(axis=1), g=WINE.target).assign(
            total=lambda f: f["total"] * (f["g"] > 0) + f["ash"] ** 3 * (f["g"] == 0)
        ),
    )
    duck.run("fit", group_by="g")
    assert duck.query("SELECT kmo IS NULL, bartlett_p IS NULL FROM pca_fit_stats ORDER BY group_key") == [
        (False, False),
        (True, True),
        (True, True),
    ]


@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize(("n_factors", "n_rows", "p"), [(1, 300, 10), (4, 300, 24), (3, 60, 300)])
def test_parallel_analysis_finds_the_planted_count(duck, n_factors, n_rows, p, standardize):
    random = np.random.default_rng(0)
    rows = np.repeat(random.normal(size=(n_rows, n_factors)), p // n_factors, axis=1) + random.normal(size=(n_rows, p))
    duck.put("source", pd.DataFrame(rows).add_prefix("x"))
    assert duck.run("fit", n_components="parallel", standardize=standardize).n_components == n_factors


def test_parallel_analysis_agrees_with_simulated_rows(duck):
    duck.put("source", wines())
    random = np.random.default_rng(1)
    chance = np.quantile(
        [np.linalg.eigvalsh(np.corrcoef(random.normal(size=(13, 178))))[::-1] for _ in range(300)], 0.95, axis=0
    )
    beats = Oracle(FEATURES.to_numpy()).eigenvalues > chance
    assert duck.run("fit", n_components="Parallel").n_components == beats.argmin() == 3


def test_promax_is_factor_analyzers(db):
    db.put("source", wines())
    db.run("fit_transform", n_components=3, rotation="promax", whiten=True)

    unrotated = Oracle(FEATURES.to_numpy(), 3)
    rotator = Rotator(method="promax", tol=1e-14, max_iter=5000)
    theirs = rotator.fit_transform(unrotated.pca.components_.T * np.sqrt(unrotated.eigenvalues))
    order = np.argsort(-np.diag(rotator.phi_ @ theirs.T @ theirs))
    oracle.assert_same_up_to_sign(matrix(db, "pattern"), theirs[:, order], 1e-5)
    scores = oracle.scores(db.frame("SELECT * FROM scores ORDER BY id"))
    np.testing.assert_allclose(np.abs(np.cov(scores.T)), np.abs(rotator.phi_[np.ix_(order, order)]), atol=1e-5)
    np.testing.assert_allclose(matrix(db, "loading"), np.corrcoef(FEATURES.T, scores.T)[:13, 13:], atol=1e-12)
    model = db.run("load_model")
    assert model.explained_variance_ratio == pytest.approx(unrotated.pca.explained_variance_ratio_.sum())
    assert db.value("SELECT sum(communality) FROM pca_features") == pytest.approx(unrotated.eigenvalues.sum())
    np.testing.assert_allclose(model.inverse_transform(scores), unrotated.rebuilt(FEATURES.to_numpy()))


def test_names_and_directions_reach_every_output_and_outlast_a_refit(db):
    db.put("source", frame := wines())
    db.run("fit_transform", n_components=3, component_names='body,Colour "depth"', orient="-flavanoids,-ALCOHOL")
    db.run("fit_transform", n_components=3)
    db.run("export_sql", source_table="source", view="live")

    names = ["body", 'Colour "depth"', "pc_3"]
    for rows in (
        db.frame("SELECT * FROM scores ORDER BY id"),
        db.frame("SELECT * FROM live ORDER BY id"),
        db.run("load_model").transform(frame),
    ):
        assert [name for name in rows if name != "id"][:3] == names
        assert rows["body"].corr(frame["flavanoids"]) < -0.9 and rows[names[1]].corr(frame["alcohol"]) < -0.7
    assert db.query("SELECT name FROM pca_current_components ORDER BY component") == [(name,) for name in names]
    db.run("fit_transform", orient=["flavanoids"], component_names=["strength"], write_disposition="merge")
    rows = db.frame("SELECT * FROM scores ORDER BY id")
    assert rows["strength"].corr(frame["flavanoids"]) > 0.9 and rows["body"].isna().all()


def test_named_factors_keep_their_meaning_when_their_variances_swap(duck):
    def survey(strengths):
        random = np.random.default_rng(0)
        rows = np.repeat(random.normal(size=(800, 2)) * strengths, 4, axis=1) + random.normal(size=(800, 8))
        return pd.DataFrame(rows).add_prefix("x").reset_index(names="id")

    duck.put("source", survey([1.5, 1]))
    duck.run("fit", n_components=2, rotation="varimax", component_names="warmth,order")
    duck.put("source", frame := survey([1, 1.5]))
    assert duck.run("fit_transform", rotation="varimax").min_component_similarity > 0.95
    assert duck.frame("SELECT * FROM scores ORDER BY id")["warmth"].corr(frame["x0"]) > 0.7


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"component_names": "a,A"}, "distinct names"),
        ({"component_names": "a,pc_1"}, "distinct names"),
        ({"component_names": "spe"}, "another column"),
        ({"component_names": "a,b,c"}, "has 3 entries .* keeps 2"),
        ({"component_names": "id"}, "'id' has the name of another column"),
        ({"orient": "-alcohl"}, "Did you mean 'alcohol'"),
    ],
)
def test_names_that_cannot_work(duck, arguments, message):
    duck.put("source", wines())
    with duck.refuses(message):
        duck.run("fit_transform", n_components=2, **arguments)


def test_supplementary_columns_are_described_and_take_no_part(db, tmp_path):
    price = FEATURES["proline"].pow(0.5).mask(FEATURES.index % 9 == 0)
    db.put("source", wines(price=price, grower=WINE.target, colour=np.where(FEATURES["hue"] > 1, "pale", "deep")))
    arguments = {"supplementary_columns": "price,grower,colour", "categorical_columns": "grower"}
    db.run("fit_transform", n_components=2, **arguments)

    written = db.frame("SELECT * FROM scores ORDER BY id")
    Oracle(FEATURES.to_numpy(), 2).check(written, FEATURES.to_numpy())
    found = db.frame("SELECT * FROM pca_supplementary WHERE component = 2").set_index("feature")
    assert list(found.sort_index().index) == ["colour=deep", "colour=pale", "grower=0", "grower=1", "grower=2", "price"]
    assert found["correlation"].dropna().to_dict() == {"price": pytest.approx(written["pc_2"].corr(price))}
    np.testing.assert_allclose(
        found["mean_score"].filter(like="grower").sort_index(), written["pc_2"].groupby(WINE.target).mean()
    )
    db.run("export_model", output=tmp_path / "m.json")
    pca_ops.import_model(url=db.url, model_name="copy", input=tmp_path / "m.json")
    copies = db.frame("SELECT * FROM pca_supplementary WHERE component = 2 AND model_name = 'copy'").set_index(
        "feature"
    )
    pd.testing.assert_frame_equal(*(rows[["correlation", "mean_score"]].sort_index() for rows in (found, copies)))


def test_a_high_t2_names_its_cause(duck):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(500, 4))).add_prefix("x").reset_index(names="id")
    duck.put("source", frame)
    duck.run("fit", n_components=4)
    duck.execute(*(f"UPDATE source SET x{j} = -7 WHERE id = {j}" for j in range(4)))
    duck.run("transform", top_contributors=1)
    assert duck.query("SELECT top_feature_1 FROM scores WHERE id < 4 AND is_outlier ORDER BY id") == [
        (f"x{j}",) for j in range(4)
    ]
