"""What keeps a bad load, a changed model or another team's job from becoming current."""

import re

import pytest

import pca_ops
from tests.support import oracle
from tests.support.oracle import Oracle


def test_a_half_loaded_source_replaces_nothing(db):
    db.put("source", oracle.table(437))
    db.run("fit_transform", n_components=2)
    db.execute("DELETE FROM source WHERE id >= 12")
    for job, arguments in [("fit", {}), ("fit_transform", {"force": True}), ("transform", {})]:
        with db.refuses("12 rows.* 437.*min_row_ratio=0 "):
            db.run(job, **arguments)
    with db.refuses("min_row_ratio=0 "):
        db.run("transform", write_disposition="replace")
    result = db.run("fit_transform", min_row_ratio=0)
    assert (result.promoted, db.value("SELECT count(*) FROM scores")) == (True, 12)


@pytest.mark.parametrize("job", ["fit", "transform", "reconstruct"])
def test_exactly_the_share_is_enough(lite, job):
    lite.put("source", oracle.table(200))
    lite.run("fit"), lite.run(job)
    lite.put("source", oracle.table(39))
    with lite.refuses("min_row_ratio"):
        lite.run(job)
    lite.put("source", oracle.table(40))
    assert lite.run(job).rows_read == 40


def test_a_small_write_is_fine_from_another_source_or_as_a_merge_or_with_allow_empty(lite):
    lite.put("source", oracle.table())
    query = {"sql": "SELECT * FROM source WHERE id < :n", "write_disposition": "replace"}
    lite.run("fit_transform", **query, parameters={"n": 200})
    assert lite.run("fit_transform", **query, parameters={"n": 20}).promoted
    lite.run("transform", write_disposition="replace")
    lite.execute("DELETE FROM source WHERE id >= 12")
    assert lite.run("transform", write_disposition="merge").rows_written == 12
    assert lite.run("transform", allow_empty=True).rows_written == 12


def test_a_window_is_compared_with_its_own_rows(year):
    year.db.run("fit_transform", time_column="at", n_components=2)
    assert year.run("transform", 3).rows_written == 60
    year.db.execute("DELETE FROM source WHERE id BETWEEN 125 AND 179")
    with year.db.refuses("5 rows in place of 60"):
        year.run("transform", 3)


def test_a_quiet_window_is_stored_and_scored_by_the_current_version(any_year, caplog):
    year = any_year
    year.run("fit_transform", 1)
    year.db.execute("DELETE FROM source WHERE id BETWEEN 70 AND 119")
    result = year.run("fit_transform", 2)  # shorter than January, and of one schedule with it
    assert (result.model_version, result.promoted, result.scored_version, result.rows_fitted) == (2, False, 1, 10)
    assert "min_row_ratio" in result.held_back and result.held_back in caplog.text
    Oracle(year.matrix(1), 2).check(year.scores(2), year.matrix(2)[:10])
    assert year.standings() == ["accepted", "candidate"]
    assert year.db.run("promote", model_version=2).previous_version == 1


def test_a_quiet_backfill_is_scored_by_the_version_of_its_time(year):
    year.run("fit", 1), year.run("fit", 10)
    year.db.execute("DELETE FROM source WHERE id BETWEEN 70 AND 119")
    assert year.run("fit_transform", 2).scored_version == year.run("transform", 3).model_version == 1


def test_a_shorter_window_and_a_rolling_fits_quiet_one_are_promoted(year):
    year.run("fit", 8, lookback="7 months")
    assert year.run("fit", 9).promoted
    year.db.execute("DELETE FROM source WHERE id BETWEEN 125 AND 179")
    results = [year.run("fit", month, model_name="rolling", rolling_windows=2) for month in (1, 2, 3)]
    assert [(result.promoted, result.rows_fitted) for result in results] == [(True, 60), (True, 120), (True, 65)]


def test_a_refit_that_turns_is_held_back_and_says_what_moved(lite):
    first, other = oracle.table(), oracle.table(seed=3)
    lite.put("source", first)
    assert lite.run("fit", n_components=2, min_similarity=0.9).what_moved is None
    again = lite.run("fit", min_similarity=0.9)
    assert again.promoted and again.what_moved[1:] == ["No mean, spread or component moved much."]
    lite.put("source", other)
    result = lite.run("fit_transform", min_similarity=0.9)
    assert (result.promoted, result.scored_version) == (False, 2) and result.min_component_similarity < 0.9
    Oracle(oracle.features(first), 2).check(lite.frame("SELECT * FROM scores ORDER BY id"), oracle.features(other))
    shifts = ((other.mean() - first.mean()) / first.std()).abs()
    assert re.match(
        rf"The mean of '{shifts.idxmax()}' \w+ by {shifts.max():.1f} standard deviations", result.what_moved[1]
    )
    assert any("turned" in sentence for sentence in result.what_moved)


def test_what_moved_names_the_group_the_spread_and_new_features(lite):
    frame = oracle.table(400).assign(site=["a", "b"] * 200)
    lite.put("source", frame)
    lite.run("fit", group_by="site", feature_columns="x0,x1,x2,x3", n_components=2)
    x1 = frame.loc[frame["site"] == "b", "x1"]
    frame.loc[x1.index, "x1"] = x1.mean() + 3 * (x1 - x1.mean())
    lite.put("source", frame)
    moved = lite.run("fit", group_by="site", feature_columns="x0,x1,x2,x4").what_moved
    assert moved[1:4] == [
        "Features added: 'x4'.",
        "Features gone: 'x3'.",
        f"The standard deviation of 'x1' in group 'b' went from {x1.std():.3g} to {3 * x1.std():.3g}.",
    ]


def test_what_moved_compares_only_like_units(lite):
    frame = oracle.table()
    lite.put("source", frame)
    lite.run("fit", transforms={"x0": "asinh"})
    lite.put("source", frame.assign(x0=2 * frame["x0"]))
    moved = lite.run("fit", transforms={"x0": "asinh", "x1": "asinh"}).what_moved
    assert moved[1] == "Not compared, as their transforms differ: 'x1'."
    assert [sentence.split(" by ")[0] for sentence in moved if "mean" in sentence] == ["The mean of 'asinh(x0)' fell"]


def test_a_pin_holds_until_the_next_promote(any_year):
    year, db = any_year, any_year.db
    year.run("fit", 2), year.run("fit", 6)
    assert db.run("promote", model_version=2, pin=True).pinned
    result = year.run("fit_transform", 8)
    assert (result.model_version, result.promoted, result.scored_version) == (3, False, 2)
    year.check(8, 6, 2)
    assert year.run("transform", 3).looked_ahead
    year.check(3, 6, 2)
    assert year.run("transform", 3, model_version=1).model_version == 1
    assert pca_ops.list_models(url=db.url)[0]["pinned"]
    db.run("promote", model_version=2)
    assert year.run("fit", 10).promoted and year.run("transform", 9).model_version == 2
    assert year.promotions() == [(None, 1), (1, 2), (2, 4)]


def test_the_version_that_scores_may_have_other_features_groups_and_components(lite):
    frame = oracle.table().assign(site=["a", "b"] * 100)
    lite.put("source", frame)
    lite.run("fit", feature_columns="x4,x0,x1", n_components=2)
    lite.run("promote", model_version=1, pin=True)
    result = lite.run("fit_transform", feature_columns="x0,x1,x2,x3", group_by="site", n_components=3)
    matrix = frame[["x4", "x0", "x1"]].to_numpy()
    Oracle(matrix, 2).check(lite.frame("SELECT * FROM scores ORDER BY id"), matrix)
    assert lite.run("load_model", model_version=result.model_version).features == ["x0", "x1", "x2", "x3"]
    lite.execute("ALTER TABLE source DROP COLUMN x4")
    with lite.refuses("version 1 needs a column.*x4"):
        lite.run("fit_transform", feature_columns="x0,x1,x2")


def test_a_promotion_during_the_second_read_stores_nothing(lite):
    lite.put("source", oracle.table())
    lite.run("fit"), lite.run("promote", model_version=1, pin=True)
    lite.execute("PRAGMA journal_mode = WAL")

    def unpin(stage, *_):
        if stage == "Scoring":
            lite.run("promote", model_version=1)

    with pytest.raises(pca_ops.TransientError, match="Another job changed"):
        lite.run("fit_transform", run=pca_ops.Run(on_progress=unpin))
    assert lite.value("SELECT count(*) FROM pca_model_versions") == 1 and "scores" not in lite.tables()


def test_another_source_cannot_take_over_a_model(lite):
    frame = oracle.table(n_features=4)
    lite.put("source", frame)
    lite.put("other", frame.rename(columns={"x1": "a", "x2": "b", "x3": "c"}))
    lite.put("half", frame.rename(columns={"x0": "X0", "x2": "b", "x3": "c"}))
    lite.run("fit", n_components=2)
    for job in ("fit", "fit_transform"):
        with lite.refuses("lacks 3 of its 4 features.*model_name, or set force"):
            lite.run(job, source_table="other")
    assert lite.run("fit", source_table="half", promote=False).model_version == 2
    assert lite.run("fit", feature_columns="x0", n_components=1, promote=False).model_version == 3  # its own source
    assert lite.run("fit", source_table="other", force=True).promoted


def test_an_old_candidate_is_refused_over_a_newer_model_but_a_rollback_is_not(year):
    year.run("fit", 2), year.run("fit", 4, promote=False), year.run("fit", 10)
    with year.db.refuses("Version 2 .* later one.* set force"):
        year.db.run("promote", model_version=2)
    year.db.run("promote", model_version=2, force=True)
    year.db.run("promote", model_version=3), year.db.run("promote", model_version=1)
    assert year.promotions() == [(None, 1), (1, 3), (3, 2), (2, 3), (3, 1)]


def test_a_rollback_names_the_tables_to_rescore(db):
    db.put("source", oracle.table())
    db.run("fit_transform", destination_table="old")
    db.run("fit_transform"), db.run("reconstruct", destination_table="rebuilt")
    db.run("transform", destination_table="dropped"), db.execute("DROP TABLE dropped")
    result = db.run("promote", model_version=1)
    assert [name.split(".")[-1] for name in result.tables_to_rescore] == ["rebuilt", "scores"]
    assert all(name in result.summary() for name in result.tables_to_rescore)
