"""From a run to its window: for every kind of schedule, in any zone, and across clock changes."""

import random
from datetime import UTC, date, datetime, time, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

import pandas as pd
import pytest

from tests.airflow import inside
from tests.airflow.runners import connection_to
from tests.support import oracle

pytestmark = pytest.mark.slow

CHICAGO = ZoneInfo("America/Chicago")
HOUR, DAY = timedelta(hours=1), timedelta(days=1)
TENTH = datetime(2024, 1, 10, tzinfo=UTC)


@pytest.fixture
def hourly(duck):
    duck.put("source", oracle.table(24 * 12).assign(ts=pd.date_range("2024-01-01", periods=24 * 12, freq="h")))
    return duck


@pytest.fixture
def dated(duck):
    """Twenty rows on each day of the first quarter of 2024."""
    days = [date(2024, 1, 1) + timedelta(i // 20) for i in range(20 * 91)]
    duck.put("source", oracle.table(len(days)).assign(day=days))
    duck.execute("ALTER TABLE source ALTER day TYPE date")
    return duck


def window(result):
    return datetime.fromisoformat(result["window_start"]), datetime.fromisoformat(result["window_end"])


def midnight(day, zone):
    return datetime.combine(day, time(), zone).astimezone(UTC)


def test_time_column_alone_reads_the_data_interval(dag_test, hourly):
    dag_test.run("daily", dag_test.conf(hourly, time_column="ts", lookback="6h"), TENTH).result()
    assert hourly.query("SELECT min(ts), max(ts) FROM scores") == [(datetime(2024, 1, 8, 18), datetime(2024, 1, 9, 23))]


def test_given_bounds_win_over_the_data_interval(dag_test, hourly):
    conf = dag_test.conf(hourly, time_column="ts", window_start="2024-01-02", window_end="2024-01-04")
    assert dag_test.run("daily", conf, TENTH).result()["rows_read"] == 48
    outcome = dag_test.run("daily", conf | {"window_end": None}, TENTH)
    assert outcome.state == "failed"
    assert "Give both window_start and window_end" in outcome.log


def test_a_fit_with_lookback_needs_only_the_runs_time(dag_test, hourly):
    conf = dag_test.conf(hourly, time_column="ts", lookback="3 days")
    result = dag_test.run("daily_fit", conf, TENTH).result()
    assert (result["window_start"][:10], result["window_end"][:10], result["rows_read"]) == (
        "2024-01-07",
        "2024-01-10",
        72,
    )
    assert dag_test.run("fit", conf | {"lookback": "5000 weeks"}).result()["rows_read"] == 24 * 12


def test_lookback_counts_months_on_the_dags_calendar(dag_test, dated):
    conf = dag_test.conf(dated, time_column="day", lookback="1 month")
    first_of_march = midnight(
        date(2024, 3, 2), ZoneInfo("Asia/Tokyo")
    )  # the tick after it; in UTC it is still February
    dag_test.run("in_tokyo", conf, first_of_march).result()
    assert dated.query("SELECT min(day), max(day) FROM scores") == [(date(2024, 2, 1), date(2024, 3, 1))]


@pytest.mark.parametrize("logical_date", [None, TENTH])
def test_a_dag_without_a_clock_names_the_fix(dag_test, hourly, logical_date):
    outcome = dag_test.run("fit_transform", dag_test.conf(hourly, time_column="ts", lookback="2 days"), logical_date)
    assert outcome.state == "failed"
    assert "has no data interval" in outcome.log
    assert "Give the DAG a schedule such as '@daily'" in outcome.log
    assert hourly.tables() == {"source"}


@pytest.mark.parametrize("zone", ["UTC", "America/Chicago", "Europe/Berlin", "Australia/Lord_Howe", "Asia/Kolkata"])
def test_a_daily_window_is_the_last_whole_day_of_the_zone(dag_test, zone):
    rng, place = random.Random(0), ZoneInfo(zone)
    ticks = [midnight(date(2024, 1, 1) + timedelta(i), place) for i in range(366)]
    changes = [end for start, end in pairwise(ticks) if end - start != DAY]
    moments = [tick + rng.choice([0, rng.random()]) * DAY for tick in rng.sample(ticks, 20)]
    moments += [tick + hours * HOUR for tick in changes for hours in (-24, -21, -1, 0, 1, 24)]
    days = [moment.astimezone(place).date() for moment in moments]
    expected = [(midnight(day - DAY, place), midnight(day, place)) for day in days]
    assert dag_test.call(inside.last_intervals, "@daily", zone, moments) == expected


@pytest.mark.parametrize(
    "schedule", ["@hourly", "30 1 * * *", "30 2 * * *", "0 9,17 * * MON-FRI", "0 */2 * * *", "@monthly", 6 * HOUR]
)
@pytest.mark.parametrize("first", [datetime(2024, 3, 9, 12, tzinfo=UTC), datetime(2024, 11, 2, 12, tzinfo=UTC)])
def test_the_windows_of_the_schedulers_runs_leave_no_gap_and_never_overlap(dag_test, schedule, first):
    ticks = dag_test.call(inside.ticks, schedule, CHICAGO.key, first, 24)
    found = dag_test.call(inside.last_intervals, schedule, CHICAGO.key, ticks[1:], is_tick=True)
    assert found == list(pairwise(ticks))


@pytest.mark.parametrize(
    ("schedule", "start", "end"),
    [
        (6 * HOUR, "10T06", "10T12"),  # counted from start_date
        ("0 9 * * MON", "01T09", "08T09"),
        ("two crons", "10T01", "10T13"),
        ("assets or daily", "09T00", "10T00"),
        ("data intervals", "09T00", "10T00"),
    ],
)
def test_a_manual_run_takes_the_last_complete_interval(dag_test, schedule, start, end):
    expected = tuple(datetime.fromisoformat(f"2024-01-{bound}:00Z") for bound in (start, end))
    assert dag_test.call(inside.last_intervals, schedule, "UTC", [TENTH + 14.5 * HOUR]) == [expected]


@pytest.mark.parametrize("schedule", [None, "@once", "assets"])
def test_other_schedules_have_no_interval(dag_test, schedule):
    assert dag_test.call(inside.last_intervals, schedule, "UTC", [TENTH]) == [None]


@pytest.mark.parametrize(
    ("dag_id", "zone", "bounds"),
    [
        ("in_the_timetables_zone", "America/Chicago", {}),
        ("in_tokyo", "Asia/Tokyo", {}),
        ("in_tokyo", "Asia/Tokyo", {"window_start": "2024-01-09", "window_end": "2024-01-10"}),
        ("in_tokyo", "Asia/Tokyo", {"window_start": "2024-01-08T15:00+00:00", "window_end": "2024-01-09T15:00+00:00"}),
        ("in_the_timetables_zone", "UTC", {"window_start": "2024-01-09T06:00Z", "window_end": "2024-01-10T06:00Z"}),
    ],
)
def test_a_date_is_its_midnight_in_the_schedules_zone(dag_test, dated, dag_id, zone, bounds):
    conf = dag_test.conf(dated, time_column="day", **bounds)
    dag_test.run(dag_id, conf, midnight(TENTH.date(), ZoneInfo(zone))).result()
    assert dated.query("SELECT day, count(*) FROM scores GROUP BY 1") == [(date(2024, 1, 9), 20)]


def test_a_timestamp_with_no_zone_stays_in_utc(dag_test, hourly):
    conf = dag_test.conf(hourly, time_column="ts")
    dag_test.run("in_the_timetables_zone", conf, midnight(TENTH.date(), CHICAGO)).result()
    assert hourly.query("SELECT min(ts), max(ts) FROM scores") == [(datetime(2024, 1, 9, 6), datetime(2024, 1, 10, 5))]


def test_a_daily_backfill_scores_each_date_once_across_a_clock_change(scheduler, dated):
    days = [date(2024, 3, day) for day in (9, 10, 11, 12)]
    ticks = [midnight(day, CHICAGO) for day in days]
    outcomes = scheduler.backfill("in_the_dags_zone", ticks[1], ticks[-1], scheduler.conf(dated, time_column="day"))
    assert sorted(window(outcome.result()) for outcome in outcomes) == list(pairwise(ticks))
    assert dated.query("SELECT day, count(*) FROM scores GROUP BY 1 ORDER BY 1") == [(day, 20) for day in days[:-1]]


def test_a_timedelta_schedule_reaches_back_to_a_late_runs_predecessor(scheduler, duck):
    now = datetime.now(UTC).replace(microsecond=0)
    duck.put("source", oracle.table(96).assign(ts=pd.date_range(end=now, periods=96, freq="h")))
    scheduler.add(connection_to(duck), "recent")
    scheduler.wait_until(lambda: scheduler.api("GET", "dags/by_timedelta"), "the DAG to be parsed")
    earlier = {"dag_run_id": "earlier", "logical_date": (now - 30 * HOUR).isoformat()}
    scheduler.api("POST", "dags/by_timedelta/dagRuns", earlier)
    run = scheduler.first_scheduled("by_timedelta")
    tick = datetime.fromisoformat(scheduler.api("GET", f"dags/by_timedelta/dagRuns/{run}")["logical_date"])
    assert window(scheduler.outcome("by_timedelta", run).result()) == (now - 30 * HOUR, tick)
    day = midnight((now - 30 * HOUR).date(), UTC)
    assert window(scheduler.outcome("by_timedelta", "earlier").result()) == (day - DAY, day)
