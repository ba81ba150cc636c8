"""Any mix of the variants equals a plain NumPy calculation, through jobs, in memory and as SQL."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from pca_ops.jobs import source as reading
from tests.support import databases, oracle
from tests.support.gaps import with_expected_values

K = 2


def source(seed):
    frame, random = oracle.table(240, 4, seed), np.random.default_rng(seed)
    frame.loc[random.choice(240, 12), "x1"] = np.nan
    return frame.assign(
        seen=pd.date_range("2024-01-01", periods=240, freq="18min"),
        g=random.choice(["a", "b", "c"], 240, p=[0.5, 0.3, 0.2]),
        w=random.integers(0, 4, 240),
        kind=np.where(frame.index < 100, random.choice(["p", "q"], 240), random.choice(["o", "p", "r"], 240)),
    )


def expected_figures(rows, options):
    """T², SPE and the unrotated scores of one group, by the definitions and one SVD."""
    weights = rows["w"].to_numpy(float) if options["weight_column"] else np.ones(len(rows))
    x = oracle.features(rows)
    if options["on_missing"] == "mean":
        x = np.where(np.isnan(x), np.nansum(x * weights[:, None], axis=0) / (weights @ ~np.isnan(x)), x)
    used = (weights > 0) & ~np.isnan(x).any(axis=1)
    n, w = used.sum(), weights[used] / weights[used].mean()
    z = x - w @ x[used] / n
    if options["standardize"]:
        z /= np.sqrt(w @ z[used] ** 2 / (n - 1))
    if options["categorical_columns"]:
        levels = pd.get_dummies(rows["kind"]).to_numpy(float)
        share = w @ levels[used] / n
        z = np.hstack([z, (levels - share) / np.sqrt(share * n / (n - 1))])
    _, singular, axes = np.linalg.svd(z[used] * np.sqrt(w)[:, None], full_matrices=False)
    y, variances = z @ axes[:K].T, singular[:K] ** 2 / (n - 1)
    judged = z.copy()
    if options["on_missing"] == "mean":
        judged[:, :4][np.isnan(oracle.features(rows))] = np.nan
        judged = with_expected_values(judged, z[used] * np.sqrt(w)[:, None], K)
    return (
        ((judged @ axes[:K].T) ** 2 / variances).sum(axis=1),
        ((judged - judged @ axes[:K].T @ axes[:K]) ** 2).sum(axis=1),
        y / np.sqrt(variances) ** options["whiten"],
    )


OPTIONS = st.fixed_dictionaries(
    {
        "group_by": st.sampled_from([None, "g"]),
        "weight_column": st.sampled_from([None, "w"]),
        "categorical_columns": st.sampled_from([None, "kind"]),
        "on_missing": st.sampled_from(["skip", "mean"]),
        "standardize": st.sampled_from([True, True, False]),
        "whiten": st.booleans(),
        "rotation": st.sampled_from([None, "varimax"]),
        "limits": st.sampled_from(["parametric", "empirical"]),
        "rolling_windows": st.sampled_from([None, 3]),
    }
)


@settings(max_examples=40)
@given(OPTIONS, st.integers(0, 1000), st.integers(7, 240))
def test_combinations(tmp_path_factory, options, seed, chunk_rows):
    categories, rolling = options["categorical_columns"], options["rolling_windows"]
    assume(not (categories and (options["group_by"] or rolling or not options["standardize"])))
    db = databases.in_file("sqlite", tmp_path_factory.mktemp("combination"))
    db.put("source", frame := source(seed))
    job = options | {"n_components": K, "feature_columns": "x0,x1,x2,x3", "alpha": 0.2, "max_missing_fraction": 1}

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(reading, "in_chunks", lambda _, selection, __: replace(selection, chunk_rows=chunk_rows))
        for day in (2, 1, 3) if rolling else ():
            db.run("fit", **job, time_column="seen", window_start=f"2024-01-0{day}", window_end=f"2024-01-0{day + 1}")
        db.run("transform") if rolling else db.run("fit_transform", **job)

    written, model = db.frame("SELECT * FROM scores ORDER BY id"), db.run("load_model")
    for _, rows in frame.groupby(options["group_by"] or (lambda _: 0)):
        t2, spe, scores = expected_figures(rows, options)
        found, scored = written.loc[rows.index], ~np.isnan(t2)
        np.testing.assert_allclose(found[["hotelling_t2", "spe"]].T, [t2, spe], rtol=1e-8, atol=1e-9)
        if not options["rotation"]:
            oracle.assert_same_up_to_sign(oracle.scores(found)[scored], scores[scored])

    in_memory = model.transform(frame, statistics=True)
    as_sql = db.frame(f"SELECT * FROM ({db.run('export_sql', source_table='source')}) ORDER BY id")
    figures = ["pc_1", "pc_2", "hotelling_t2", "spe", "is_outlier"]
    db.run("transform")  # by the limits for fresh rows, as the others flag
    written = db.frame("SELECT * FROM scores ORDER BY id")
    unjudged = written[figures].astype(float)
    unjudged.loc[written["pca_note"] == "imputed", figures[2:]] = np.nan
    for other, expected in ((in_memory, written[figures].astype(float)), (as_sql, unjudged)):
        np.testing.assert_allclose(other[figures].astype(float), expected, rtol=1e-9, atol=1e-9)
        assert other["pca_note"].fillna("").tolist() == written["pca_note"].fillna("").tolist()
    db.run("reconstruct", destination_table="rebuilt")
    rebuilt = model.inverse_transform(in_memory.assign(g=frame["g"]))
    np.testing.assert_allclose(oracle.features(rebuilt), oracle.features(db.frame("SELECT * FROM rebuilt ORDER BY id")))
