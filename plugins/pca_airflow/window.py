"""The window of time that a DAG run stands for, and the zone in which its dates begin."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from typing import TYPE_CHECKING, Any
from zoneinfo import ZoneInfo

import pendulum
from airflow.serialization.decoders import decode_interval
from airflow.serialization.encoders import coerce_to_core_timetable, encode_timezone
from airflow.timetables.base import TimeRestriction
from airflow.timetables.trigger import DeltaTriggerTimetable

from pca_ops.spec import values
from pca_ops.spec.arguments import Spec
from pca_ops.spec.errors import ArgumentError
from pca_ops.spec.jobs import FitSpec

if TYPE_CHECKING:
    from airflow.sdk import Context

BOUNDS = ("window_start", "window_end")
Interval = tuple[datetime, datetime]

# How far back to look for two ticks: from a minute, by doubling, to some 16 years.
_SPANS = [timedelta(minutes=2**n) for n in range(24)]


class Schedule:
    """A DAG's timetable as the scheduler runs it, so that ticks agree with its own across clock changes."""

    def __init__(self, dag: Any) -> None:
        timetable = coerce_to_core_timetable(dag.timetable)
        self._timetable = getattr(timetable, "timetable", timetable)  # the clock of one that also waits for assets
        self._origin = dag.start_date
        settings = self._timetable.serialize()
        is_delta = isinstance(self._timetable, DeltaTriggerTimetable)
        self.period = decode_interval(settings["delta"]) if is_delta else None
        self.zone = _zone(settings.get("timezone", encode_timezone(dag.timezone)))

    def last_interval(self, moment: datetime, *, is_tick: bool = False) -> Interval | None:
        """The last complete interval at this moment, or None if the DAG doesn't run by the clock."""
        moment = pendulum.instance(moment).in_tz("UTC")
        if getattr(self._timetable, "partitioned", False):  # its runs stand for a key, and not for their time
            return None
        if isinstance(self.period, timedelta) and self._origin and not is_tick:  # count the ticks from start_date
            moment -= timedelta(seconds=(moment.timestamp() - self._origin.timestamp()) % self.period.total_seconds())
        own = self._timetable.infer_manual_data_interval(run_after=moment)
        if own.start < own.end:
            return own.start, own.end
        if self.period:
            return moment - self.period, moment
        for span in _SPANS:
            if len(ticks := list(self._ticks(moment - span, moment))) > 1:
                return ticks[-2], ticks[-1]
        return None

    def _ticks(self, first: Any, last: datetime) -> Iterator[datetime]:
        restriction, previous = TimeRestriction(earliest=first, latest=None, catchup=True), None
        while run := self._timetable.next_dagrun_info(last_automated_data_interval=previous, restriction=restriction):
            if run.run_after > last or run.data_interval == previous:
                return
            yield run.run_after
            previous = run.data_interval


def _zone(stored: str | int) -> tzinfo:
    """Airflow stores a zone by its name, or a fixed one as seconds east of Greenwich."""
    return timezone(timedelta(seconds=stored)) if isinstance(stored, int) else ZoneInfo(stored)


def with_window(given: dict[str, Any], spec_class: type[Spec], context: Context) -> dict[str, Any]:
    """Where `time_column` comes with no bounds, the run supplies them. Either way they carry the schedule's zone."""
    present = {name for name, value in given.items() if not values.is_blank(value)}
    if "time_column" not in present:
        return given
    schedule = Schedule(context["dag"])
    if present.intersection(BOUNDS):
        bounds = tuple(given[name] for name in BOUNDS)
    else:
        bounds = _of_run(context, schedule, needs_only_end=spec_class is FitSpec and "lookback" in present)
    return given | {name: _in_zone(bound, schedule.zone) for name, bound in zip(BOUNDS, bounds, strict=True)}


def _in_zone(bound: Any, zone: tzinfo) -> Any:
    """A bound with no offset, such as a bare date, means what it says. A malformed one is the job's to refuse."""
    with suppress(ValueError):
        if (moment := values.moment(bound)).tzinfo:
            return datetime.fromtimestamp(moment.timestamp(), zone)
    return bound


def _of_run(context: Context, schedule: Schedule, *, needs_only_end: bool) -> Interval:
    run = context["dag_run"]
    start, end = context.get("data_interval_start"), context.get("data_interval_end")
    if start and end and start < end:
        return start, end
    moment = end or run.run_after
    if needs_only_end:  # "the last 90 days". Any other job would leave the rows between two runs unread.
        return moment, moment
    interval = schedule.last_interval(moment, is_tick=run.run_type in ("scheduled", "backfill"))
    if not interval:
        raise ArgumentError(
            "time_column needs a window, but this run has no data interval, and its DAG no two ticks of a clock "
            "before it, as when only assets or people start it. Give the DAG a schedule such as '@daily'; or give "
            "window_start and window_end; or leave out time_column to read every row."
        )
    if schedule.period and run.run_type == "scheduled":
        return _previous_tick(context, interval[0], schedule.period), interval[1]
    return interval


def _previous_tick(context: Context, expected: datetime, period: Any) -> datetime:
    """Without catchup, a timedelta schedule counts on from each late run. The rows of that delay need a window too."""
    ti: Any = context["ti"]
    before = expected + timedelta(microseconds=1)
    previous = ti.get_previous_ti(logical_date=before, map_index=-1 if ti.map_index is None else ti.map_index)
    if previous and previous.logical_date and previous.logical_date > expected - period:
        return previous.logical_date.astimezone(UTC)
    return expected
