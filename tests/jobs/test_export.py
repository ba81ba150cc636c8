"""A model as SQL gives what transform gives."""

import numpy as np
import pandas as pd
import pytest

from pca_ops import UserError, export
from tests.support import oracle

ODD = 'it\'s "50%" :a\\'


def assert_matches_transform(db, judges_gaps=False, **columns):
    db.run("transform", **columns, max_missing_fraction=1)
    db.run("export_sql", **columns, source_table="source", view="live")
    live, stored = (db.frame(f"SELECT * FROM {table} ORDER BY id") for table in ("live", "scores"))
    assert list(live) == list(stored)[:-1]
    if judges_gaps:  # which SQL can't
        gaps = db.frame("SELECT x1, x2 FROM source ORDER BY id").astype(float).pipe(np.isfinite).eq(False).any(axis=1)
        stored[["hotelling_t2", "spe", "is_outlier"]] = (
            stored[["hotelling_t2", "spe", "is_outlier"]].astype(float).mask(gaps)
        )
    for name in live:
        if name.startswith(("pc_", "hotelling", "spe", "is_outlier")):
            np.testing.assert_allclose(live[name].astype(float), stored[name].astype(float), rtol=1e-9, atol=1e-9)
        else:
            assert live[name].equals(stored[name]), name


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"on_missing": "mean", "rotation": "varimax", "whiten": True},
        {"group_by": "label", "explained_variance": 0.9},
        {"group_by": "shop,flag", "explained_variance": 1, "standardize": False},
        {"categorical_columns": "label,flag,shop", "on_missing": "mean"},
        {"transforms": {"x0": "yeo-johnson", "x1": "winsorize", "*": "asinh"}, "missing_values": [-9999, 999.9]},
    ],
    ids=str,
)
def test_the_view_matches_transform(db, options):
    frame = oracle.table(240).rename(columns={"x4": ODD})
    frame = frame.assign(label=["a", "A", "a ", ODD, None] * 48, flag=[True, False] * 120, shop=[1, 2, 3] * 80)
    frame.loc[::17, "x1"] = np.nan
    if "missing_values" in options:
        frame.loc[[5, 6], "x0"] = -9999, 999.9
    db.put("source", frame)
    db.run("fit", **options, keep_columns="shop")
    db.execute(
        "UPDATE source SET label = 'new', shop = 9 WHERE id IN (0, 1)", "UPDATE source SET x0 = x0 * 5 WHERE id = 2"
    )
    if db.kind != "mariadb":
        db.execute(f"UPDATE source SET x2 = {'9e999' if db.kind == 'sqlite' else repr('NaN')} WHERE id = 3")
    assert_matches_transform(db, options.get("on_missing") == "mean", keep_columns="x3")


def test_text_in_a_number_column_is_never_zero(lite):
    lite.put("source", oracle.table().astype(str).astype({"id": int}))
    lite.execute("UPDATE source SET x0 = '' WHERE id = 0")
    lite.run("fit", feature_columns="x0,x1,x2")
    assert_matches_transform(lite)
    lite.execute("UPDATE source SET x0 = '12abc' WHERE id = 1")
    assert lite.query("SELECT pc_1, pca_note FROM live WHERE id = 1") == [(None, "missing")]


def test_the_view_is_frozen_until_it_is_exported_again(db):
    db.put("source", oracle.table())
    db.run("fit", n_components=1)
    db.run("export_sql", source_table="source", view="live")
    db.run("fit", n_components=3)
    db.execute("INSERT INTO source VALUES (999, 1, 2, 3, 4, 5)")
    assert db.query("SELECT pca_model_version FROM live WHERE id = 999") == [(1,)]
    assert_matches_transform(db)


@pytest.mark.parametrize("view", ["source", "scores", "mine", "pca_current_loadings"])
def test_a_table_or_view_that_is_not_an_export_is_refused(duck, view):
    duck.put("source", oracle.table())
    duck.execute("CREATE VIEW mine AS SELECT id FROM source")
    duck.run("fit_transform")
    before = duck.snapshot()
    with pytest.raises(UserError, match="not a view that export-sql made"):
        duck.run("export_sql", source_table="source", view=view)
    assert duck.snapshot() == before


@pytest.mark.slow
@pytest.mark.parametrize(("n_groups", "p", "k"), [(1, export.MAX_FEATURES, 20), (export.MAX_GROUPS, 25, 2)])
def test_a_model_at_the_stated_limits(db, n_groups, p, k):
    assert n_groups * p * k == export.MAX_COEFFICIENTS
    if db.kind == "postgresql":  # as the docs advise: compiling so large a query takes half a minute
        db.execute(f"ALTER DATABASE {db.parts.database} SET jit = off")
    n_rows = max(70, 6 * n_groups)
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(n_rows, p))).add_prefix("x")
    db.put("source", pd.concat([frame, pd.DataFrame({"id": frame.index, "g": frame.index % n_groups})], axis=1))
    grouping = {"group_by" if n_groups > 1 else "exclude_columns": "g"}
    db.run("fit", n_components=k, **grouping)
    assert_matches_transform(db)
    assert db.value("SELECT count(*) FROM live WHERE NOT is_outlier") > 0  # a filter must not multiply the work
    db.run("fit", n_components=k + 1, **grouping)
    with pytest.raises(UserError, match="As SQL, the limits are"):
        db.run("export_sql", source_table="source")
