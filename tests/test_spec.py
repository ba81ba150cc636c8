"""Arguments as people type them, and as templates render them."""

from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from dateutil.relativedelta import relativedelta

from pca_ops.spec.errors import ArgumentError
from pca_ops.spec.jobs import FitSpec

WINDOW = {"time_column": "t", "window_start": "2024-01-02", "window_end": "2024-01-03"}


def parse(**arguments):
    return FitSpec.parse(**{"model_name": "m", "source_table": "t"} | arguments)


@pytest.mark.parametrize(
    "typed", [["a", "2024"], "a,2024", " a , 2024,", '["a", "2024"]', "['a', 2024]", ("a", 2024), "a\n2024"]
)
def test_lists(typed):
    assert parse(feature_columns=typed).feature_columns == ("a", "2024")


@pytest.mark.parametrize(
    ("name", "typed", "expected"),
    [
        ("n_components", " 3", 3),
        ("n_components", "Kaiser", "kaiser"),
        ("n_components", "None", None),
        ("standardize", "False", False),
        ("promote", "", True),
        ("rotation", "none", None),
        ("time_column", 2024, "2024"),
        ("feature_columns", 2024, ("2024",)),
        ("on_missing", "MEAN ", "mean"),
    ],
)
def test_rendered_values(name, typed, expected):
    assert getattr(parse(**{name: typed}), name) == expected


@pytest.mark.parametrize(
    "typed",
    [
        "2024-01-02",
        "2024/1/2",
        "20240102",
        "2024-01-02t00:00:00z",
        "2024-01-02 05:30+05:30",
        "2024-01-02 00:00 UTC",
        date(2024, 1, 2),
    ],
)
def test_instants(typed):
    assert parse(**WINDOW | {"window_start": typed}).window.start == datetime(2024, 1, 2, tzinfo=UTC)


@pytest.mark.parametrize(
    "typed", ["36h", "1.5 days", "1d 12h", "P1DT12H", "1 day, 12:00:00", "2160 minutes", timedelta(hours=36)]
)
def test_durations(typed):
    assert parse(**WINDOW, lookback=typed).window.start == datetime(2023, 12, 31, 12, tzinfo=UTC)


@pytest.mark.parametrize(
    ("start", "typed", "expected"),
    [
        *(("2024-05-02", typed, "2024-02-02") for typed in ["3 months", "3mo", "P3M", "0.25 years"]),
        ("2024-05-02", relativedelta(years=1, months=2, days=1), "2023-03-01"),
        ("2024-05-02", "P1Y2M1DT30M", "2023-02-28 23:30"),
        ("2024-05-02", "3m", "2024-05-01 23:57"),
        ("2024-03-31", "1 month", "2024-02-29"),
        ("2024-02-29", "1 year", "2023-02-28"),
        ("2024-03-01 00:00+01:00", "1 month", "2024-01-31 23:00"),
        (datetime(2024, 4, 1, tzinfo=ZoneInfo("Europe/Berlin")), "1 month", "2024-02-29 23:00"),
    ],
)
def test_months_and_years_follow_the_calendar_of_the_windows_start(start, typed, expected):
    window = parse(time_column="t", window_start=start, window_end="2025-01-01", lookback=typed).window
    assert window.start == datetime.fromisoformat(expected).replace(tzinfo=UTC)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"n_components": 0.9}, "n_components must be a whole number of at least 1 or 'kaiser' or .*, not 0.9"),
        ({"n_components": True}, "n_components must be a whole number"),
        ({"explained_variance": 95}, "such as 0.95, not 95"),
        ({"n_components": 2, "explained_variance": 0.9}, "not both"),
        ({"n_component": 2}, "Did you mean 'n_components'"),
        ({"model_name": " "}, "model_name is required"),
        ({"sql": "SELECT 1"}, "exactly one of source_table and sql"),
        ({"time_column": "t", "window_start": "2024-01-01"}, "both window_start and window_end"),
        (WINDOW | {"window_start": "01/02/2024"}, "with the year first"),
        (WINDOW | {"window_end": "2024-01-02"}, "must be after window_start"),
        (WINDOW | {"lookback": "90"}, "lookback must be a duration"),
        (WINDOW | {"lookback": "1.5 months"}, "with whole months"),
        (WINDOW | {"lookback": "-3 months"}, "lookback must be a duration"),
        (WINDOW | {"lookback": "3000 years"}, "before the year 1"),
        (WINDOW | {"lookback": "900000 weeks"}, "before the year 1"),
        ({"min_row_ratio": 20}, "min_row_ratio must be a share from 0 to 1, not 20"),
        ({"categorical_columns": "c", "group_by": "g"}, "categorical_columns can't be combined with group_by"),
        (
            WINDOW | {"categorical_columns": "c", "rolling_windows": 3},
            "categorical_columns can't be combined with rolling",
        ),
        ({"categorical_columns": "c", "standardize": False}, "need standardize"),
    ],
)
def test_mistakes(arguments, message):
    with pytest.raises(ArgumentError, match=message):
        parse(**arguments)


def test_secrets_stay_out_of_a_specs_text():
    spec = parse(url="postgresql://u:hunter2@h/d", source_table=None, sql="SELECT :key", parameters={"key": "hunter2"})
    assert "hunter2" not in repr(spec)
