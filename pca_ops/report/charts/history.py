"""The charts over time: the rows' T² and SPE, and the drift checks."""

from datetime import UTC, datetime, timedelta

import numpy as np
from matplotlib import dates, ticker

from pca_ops.report.charts.canvas import Chart, Mark, Picture, chart
from pca_ops.report.facts import Facts
from pca_ops.report.records import checked_time
from pca_ops.report.timeline import Timeline
from pca_ops.report.words import compact, counted, moment, number, text

FLOOR, CEILING = 1e-3, 1e6  # of a ratio drawn: 0 has no logarithm, and one wild row would flatten the rest
_DATE_FORMATS = ["%Y", "%b %Y", "%b %d", "%H:%M", "%H:%M", "%H:%M:%S"]  # for ticks a year apart, a month, a day…
_ROUND_DATE_FORMATS = ["", "%b %Y", "%b %d", "%b %d", "%H:%M", "%H:%M"]  # for a new year among months, and so on


def over_time(facts: Facts, timeline: Timeline, statistic: str) -> Picture:
    """The mean and the worst row of each period, as multiples of the limit that judged them."""
    periods = [period for period in timeline.periods if statistic in period.mean]
    times = dates.date2num([period.start + timeline.step / 2 for period in periods])
    means = np.clip([period.mean[statistic] for period in periods], FLOOR, CEILING)
    worst = np.clip([period.worst[statistic] for period in periods], FLOOR, CEILING)
    marks = [
        Mark(
            "dot alarm" if p.worst[statistic] > 1 else "dot rest",
            f"{moment(p.start)}\n{p.flagged:,} of {counted(p.scored, 'row')} flagged\n"
            f"{statistic}: mean {number(p.mean[statistic])}×, worst {number(p.worst[statistic])}×",
        )
        for p in periods
    ]
    with chart(f"{statistic} over time", 200) as c:
        for episode in timeline.episodes:
            c.paint(c.axes.axvspan(*dates.date2num([episode.start, episode.end]), zorder=0), "band")
        if window := facts.window:
            start, end = np.clip(dates.date2num(window), *dates.date2num([timeline.start, timeline.end]))
            c.paint(c.axes.axvspan(start, end, 1.015, 1.05, clip_on=False), "window", "This run's window")
        # The line breaks where rows pause for much longer than they usually do.
        pauses = np.flatnonzero(np.diff(times) > 5 * np.median(np.diff(times))) + 1 if len(times) > 1 else np.arange(0)
        c.dots(times, worst, 1.5 if len(periods) > 100 else 2.3, marks)
        c.line(np.insert(times, pauses, np.nan), np.insert(means, pauses, np.nan), "trace thin c0")
        c.paint(c.axes.axhline(1, zorder=4), "limit")
        _ratios_up(c, min(means.min(), 0.1), max(worst.max(), 1.5), base=10)
        _dates_across(c, timeline.start, timeline.end)
        across = f"{text(timeline.column)}, {moment(timeline.start)} to {moment(timeline.end)}"
        return c.picture(across, f"{statistic} over its limit{', up to 1M×' * bool(worst.max() == CEILING)}")


def _dates_across(c: Chart, start: datetime, end: datetime) -> None:
    by_days = timedelta(2) <= end - start < timedelta(62)  # round days of the month would crowd at its end
    locator = dates.AutoDateLocator(UTC, minticks=2, maxticks=6, interval_multiples=not by_days)
    c.axes.set_xlim(*dates.date2num([start, end]))
    c.axes.xaxis.set_major_locator(locator)
    c.axes.xaxis.set_major_formatter(
        dates.ConciseDateFormatter(locator, UTC, _DATE_FORMATS, zero_formats=_ROUND_DATE_FORMATS, show_offset=False)
    )


def _ratios_up(c: Chart, low: float, high: float, base: int) -> None:
    """Logarithmic, so that half and double weigh the same."""
    c.axes.set_yscale("log", base=base)
    c.axes.set_ylim(low / 1.25, high * 1.25 * (high / low) ** 0.04)
    c.axes.yaxis.set_major_locator(ticker.LogLocator(base, numticks=6))
    c.axes.yaxis.set_major_formatter(lambda ratio, _: f"{compact(ratio)}×")
    c.axes.minorticks_off()


def drift(facts: Facts) -> Picture:
    """The checks in order, evenly spaced."""
    checks, n = facts.checks, len(facts.checks)
    times, heights = [checked_time(check) for check in checks], [0.5, 2.0]
    with chart("Drift over past runs", 240) as c:
        last_label = -n
        for i, check in enumerate(checks):
            if check["drifted"]:
                about = "Drift: " + ", ".join(map(text, check["top_features"][:3]))
                c.paint(c.axes.axvspan(i - 0.5, i + 0.5, zorder=0), "band", about)
            if (i == 0 or check["model_version"] != checks[i - 1]["model_version"]) and i - last_label > n / 8:
                last_label = i
                c.paint(c.axes.axvline(i - 0.5), "leader")
                c.note(f"v{check['model_version']}", (i - 0.5, 1), (0, 4), xycoords=c.axes.get_xaxis_transform())
        for style, name, field in [("c0", "T²", "t2_ratio"), ("c1", "SPE", "spe_ratio")]:
            ratios = {i: check[field] for i, check in enumerate(checks) if check[field] is not None}
            heights += (ys := [max(ratio, 1 / 64) for ratio in ratios.values()])
            c.line(list(ratios), ys, f"trace {style}")
            marks = [Mark(f"knot {style}", f"{moment(times[i])}\n{name} {number(r)}×") for i, r in ratios.items()]
            c.dots(list(ratios), ys, 2.8 if n <= 40 else 1.8, marks)
        _ratios_up(c, min(heights), max(heights), base=2 if max(heights) < 100 else 10)
        is_daily = len({time.date() for time in times}) > n / 2
        places = range(n // 10, n, -(-n // (5 if is_daily else 3)))
        c.axes.set_xticks(places, [times[i].strftime("%b %d" if is_daily else "%b %d %H:%M") for i in places])
        c.axes.set_xlim(-0.5, n - 0.5)
        c.axes.grid(False, axis="x")
        return c.picture("Checks, by window or time of run (UTC)", "Mean, as a multiple of the fit's")
