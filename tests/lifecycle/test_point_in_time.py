"""A windowed job uses the version of its time."""

import pytest

import pca_ops


def test_a_backfill_is_scored_by_the_version_of_its_time(any_year):
    year = any_year
    runs = [year.run("fit", month).run_id for month in (2, 6, 10)]
    for month, fitted_on, version in [(2, 2, 1), (5, 2, 1), (6, 6, 2), (9, 6, 2), (12, 10, 3)]:
        result = year.run("transform", month)
        assert (result.model_version, result.scored_version, result.looked_ahead) == (version, version, False)
        year.check(month, fitted_on, version)
    assert year.promotions() == [(None, 1), (1, 2), (2, 3)]
    assert [row[0] for row in year.db.query("SELECT run_id FROM pca_promotions ORDER BY promoted_at")] == runs


def test_drift_checks_and_reconstruction_follow_the_same_rule(year):
    year.run("fit", 2), year.run("fit", 10)
    assert year.run("reconstruct", 2).model_version == 1
    check = year.run("check_drift", 2)
    assert (check.model_version, check.drifted, check.looked_ahead) == (1, False, False)
    assert year.run("check_drift", 2, model_version="current", on_drift="report").drifted


def test_before_every_version_the_earliest_is_used_and_the_result_says_so(year, caplog):
    year.run("fit", 10), year.run("fit", 4)
    result = year.run("transform", 1)
    assert (result.model_version, result.looked_ahead) == (2, True)
    assert "ends after this one" in result.summary() and "has seen rows later" in caplog.text


def test_a_named_version_or_no_window_outranks_the_time(year):
    year.run("fit", 2), year.run("fit", 6), year.run("fit", 10)
    named = [year.run("transform", 2, model_version=version) for version in ("Current", 2)]
    assert [(result.model_version, result.looked_ahead) for result in named] == [(3, True), (2, True)]
    whole = year.db.run("transform")
    assert (whole.model_version, whole.looked_ahead) == (3, None)
    assert year.db.run("load_model", model_version="current").version == 3


def test_a_backfilled_fit_serves_its_own_time_and_a_candidate_serves_none(year):
    year.run("fit", 1), year.run("fit", 10)
    backfills = [year.run("fit_transform", 4), year.run("fit", 4, force=True), year.run("fit", 7, promote=False)]
    assert all(not result.promoted and "later window" in result.held_back for result in backfills)
    year.check(4, 4, 3)
    assert year.run("transform", 8).model_version == 4  # the higher of two with one window
    assert year.standings() == ["accepted"] * 4 + ["candidate"]
    assert year.promotions() == [(None, 1), (1, 2)]


def test_a_version_that_was_rolled_back_is_not_used_again_until_it_is_promoted(year):
    year.run("fit", 1), year.run("fit", 3), year.run("fit", 5)
    assert year.db.run("promote", model_version=1).rolled_back == [2, 3]
    year.run("fit", 10)
    assert year.run("transform", 6).model_version == 1
    assert year.db.run("promote", model_version=3).rolled_back == [4]
    assert [year.run("transform", month).model_version for month in (4, 6, 11)] == [1, 3, 3]


def test_a_candidate_approved_late_rolls_nothing_back(year):
    year.run("fit", 1), year.run("fit", 9, promote=False), year.run("fit", 5)
    assert year.db.run("promote", model_version=2).rolled_back == []
    assert year.run("transform", 6).model_version == 3


@pytest.mark.parametrize("how", [{"write_disposition": "merge"}, {"scores_as": "array"}])
@pytest.mark.parametrize("db", ["duckdb", pytest.param("postgresql", marks=pytest.mark.slow)], indirect=True)
def test_a_table_of_one_version_keeps_the_current_one(any_year, how):
    year = any_year
    year.run("fit", 2), year.run("fit", 10)
    year.run("transform", 11, **how)
    late = year.run("transform", 3, **how)
    assert (late.model_version, late.looked_ahead) == (2, True)
    assert year.db.query("SELECT DISTINCT pca_model_version FROM scores") == [(2,)]
    assert year.run("transform", 3, destination_table="fresh", **how).model_version == 1


def test_a_missing_model_is_worth_a_retry_and_a_wrong_version_is_not(year):
    for _ in ("no model", "no current version"):
        with pytest.raises(pca_ops.UserError) as raised:
            year.run("transform", 1)
        assert isinstance(raised.value, pca_ops.TransientError)
        year.run("fit", 1, promote=False)
    with pytest.raises(pca_ops.UserError, match="no version 9") as raised:
        year.run("transform", 1, model_version=9)
    assert not isinstance(raised.value, pca_ops.TransientError)
