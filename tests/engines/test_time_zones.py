"""Dates and zoneless timestamps in a zone, on days when its clocks change."""

from datetime import UTC, date, datetime, timedelta
from functools import partial
from itertools import pairwise
from zoneinfo import ZoneInfo

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pca_ops import engines
from pca_ops.engines.clocks import offset_at
from tests.conftest import DATABASES
from tests.support import oracle

CHICAGO = ZoneInfo("America/Chicago")
HOUR, DAY = timedelta(hours=1), timedelta(days=1)
CHANGES = [
    ("America/Chicago", date(2024, 3, 10)),
    ("America/Chicago", date(2024, 11, 3)),
    ("America/Havana", date(2024, 3, 10)),  # no midnight
    ("America/Havana", date(2024, 11, 3)),  # two midnights
    ("America/Santiago", date(2024, 4, 7)),  # back from midnight
    ("Australia/Lord_Howe", date(2024, 4, 7)),  # by half an hour
    ("Asia/Tokyo", date(2024, 1, 1)),
]


@given(st.sampled_from(CHANGES), st.integers(-100, 160))
def test_a_reading_is_before_a_bound_where_pandas_puts_its_instant_before_it(change, quarters):
    zone, day = change
    readings = pd.date_range(day - 2 * DAY, day + 3 * DAY, freq="5min")
    instants = readings.tz_localize(zone, ambiguous=[False] * len(readings), nonexistent="NaT").to_series().bfill()
    for later in range(0, 48, 3):
        bound = pd.Timestamp(day, tz=UTC).to_pydatetime() + timedelta(minutes=15 * quarters + 5 * later)
        on_the_clock = (bound + offset_at(bound, ZoneInfo(zone))).replace(tzinfo=None)
        assert list(readings < on_the_clock) == list(instants < bound)


@pytest.fixture(
    params=[*DATABASES, "sqlite to duckdb", "duckdb to sqlite"]
    + [pytest.param(name, marks=pytest.mark.slow) for name in ("adbc", "generic")]
)
def route(request, new_db, monkeypatch):
    """A source, a destination, and the arguments that join them."""
    if request.param == "generic":
        monkeypatch.setitem(engines.ENGINES, "postgresql", engines.ANY_OTHER)
    kinds = {"adbc": "postgresql to duckdb", "generic": "postgresql"}.get(request.param, request.param)
    databases = [new_db(kind) for kind in kinds.split(" to ")]
    source, destination = databases[0], databases[-1]
    urls = {"destination_url": destination.url}
    if request.param == "adbc":
        from adbc_driver_postgresql import dbapi

        urls["url"] = partial(dbapi.connect, source.url)
    return source, destination, urls


def scorer(route, sql_type, times):
    """Scores every row, and returns a function that gives the times of the rows which one window replaced."""
    source, destination, urls = route
    sql_type = "datetime" if (source.kind, sql_type) == ("mariadb", "timestamp") else sql_type
    rows = ", ".join(f"({i}, {i % 3}, {i % 7}, '{time}')" for i, time in enumerate(times))
    source.execute(
        f"CREATE TABLE source (id integer, x integer, y integer, seen {sql_type})", f"INSERT INTO source VALUES {rows}"
    )
    source.run("fit_transform", **urls, time_column="seen", n_components=1)

    def replaced(start, end, **more):
        result = source.run("transform", **urls, time_column="seen", window_start=start, window_end=end, **more)
        written = destination.query("SELECT id, pca_run_id FROM scores ORDER BY id")
        assert [key for key, _ in written] == list(range(len(times)))  # or the read and the delete disagree
        return [times[key] for key, run_id in written if run_id == result.run_id]

    return replaced


def test_a_days_window_holds_that_date_in_every_zone(route):
    days = sorted({day + n * DAY for _, day in CHANGES for n in (-1, 0, 1)})
    replaced = scorer(route, "date", days)
    for name, day in CHANGES[:4] + CHANGES[-1:]:
        # Through UTC, as a scheduler does: a midnight that never came becomes 01:00.
        start, end = (datetime(d.year, d.month, d.day, tzinfo=ZoneInfo(name)).astimezone(UTC) for d in (day, day + DAY))
        assert replaced(start.astimezone(ZoneInfo(name)), end.astimezone(ZoneInfo(name))) == [day]
        assert replaced(start, end, time_zone=name) == [day]
    assert replaced("2024-03-10T00:00-06:00", "2024-03-11T00:00-05:00") == [date(2024, 3, 10)]
    assert replaced("2024-01-01", "2024-01-02", time_zone="Asia/Tokyo") == [date(2024, 1, 1)]
    looked_back = replaced("2024-11-04", "2024-11-05", time_zone="America/Chicago", lookback="2 days")
    assert looked_back == [date(2024, 11, n) for n in (2, 3, 4)]


def test_hourly_windows_take_each_zoneless_time_once_as_the_clocks_change(route):
    spring, autumn = ([f"2024-{day} 0{hour}:30:00" for hour in range(4)] for day in ("03-10", "11-03"))
    replaced = scorer(route, "timestamp", spring + autumn)

    def hourly(first):
        bounds = [first + n * HOUR for n in range(5)]
        return [replaced(*window, time_zone="America/Chicago") for window in pairwise(bounds)]

    assert hourly(datetime(2024, 3, 10, 6, tzinfo=UTC)) == [spring[:1], spring[1:2], spring[2:], []]
    assert hourly(datetime(2024, 11, 3, 5, tzinfo=UTC)) == [autumn[:1], [], autumn[1:2], autumn[2:3]]
    assert replaced("2024-11-03 01:00", "2024-11-03 03:00", time_zone="America/Chicago") == autumn[1:3]
    # With no time_zone they are in UTC, whatever zone the bounds are in.
    assert replaced(datetime(2024, 11, 2, 20, tzinfo=CHICAGO), datetime(2024, 11, 2, 21, tzinfo=CHICAGO)) == autumn[1:2]


def test_time_zone_leaves_times_with_a_zone_alone(route):
    times = [f"2024-06-01 0{hour}:30:00{'' if route[0].kind == 'mariadb' else '+00:00'}" for hour in range(8)]
    replaced = scorer(route, "timestamp null" if route[0].kind == "mariadb" else "timestamptz", times)
    assert replaced("2024-06-01 00:00", "2024-06-01 02:00", time_zone="America/Chicago") == times[5:7]


def test_sqlite_text_may_mix_times_with_and_without_a_zone(lite, duck):
    times = ["2024-06-01 00:30", "2024-06-01T05:30Z", "2024-06-01 05:30", "2024-06-01T00:30Z"]
    window = {"window_start": "2024-06-01 00:00", "window_end": "2024-06-01 01:00", "time_zone": "America/Chicago"}
    assert scorer((lite, lite, {}), "text", times)(*list(window.values())[:2], time_zone="America/Chicago") == times[:2]
    lite.put("source", oracle.table(8, 2).assign(seen=times * 2))
    with duck.refuses("'2024-06-01T05:30Z' among times without a zone"):
        lite.run("fit_transform", destination_url=duck.url, time_column="seen", **window)
