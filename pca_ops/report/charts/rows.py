"""The charts of what the model met: scores, outliers and groups."""

import math

import numpy as np
from matplotlib import ticker

from pca_ops.report.charts.canvas import Chart, Mark, Picture, chart
from pca_ops.report.colours import Colours
from pca_ops.report.facts import Facts
from pca_ops.report.groups import Group
from pca_ops.report.scores import Row
from pca_ops.report.words import counted, number, percent, shorten, text

AT_RANDOM = "Spread at random"


def _hover(row: Row, more: str) -> str:
    return f"{shorten(', '.join(map(text, row.key)), 80)}\n{more}"


def _radius(n_points: int) -> float:
    return 3 if n_points <= 300 else 2.3 if n_points <= 1200 else 1.8


def _jitter(c: Chart, n_points: int) -> list[float]:
    """A stand-in for a second figure, which only keeps the dots apart."""
    c.axes.set(ylim=(0, 1), yticks=[])
    return np.random.default_rng(0).uniform(0.1, 0.9, n_points).tolist()


def scores(facts: Facts, colours: Colours) -> Picture:
    # Shuffled, or in a table sorted by label the last colour would bury the rest. Outliers go on top.
    points, k = facts.scores.points, min(2, len(facts.ratios))
    order = sorted(np.random.default_rng(0).permutation(len(points)), key=lambda i: points[i].is_outlier)
    figures = [[points[i].scores[n] or 0.0 for i in order] for n in range(k)]
    marks = []
    for place, i in enumerate(order):
        about = ", ".join(f"{shorten(facts.component(n), 24)} {number(figures[n][place])}" for n in range(k))
        about += f"\n{shorten(text(points[i].kept[colours.column]), 60)}" if colours.column else ""
        marks.append(Mark(f"dot {colours.styles[i]}{' flagged' * points[i].is_outlier}", _hover(points[i], about)))
    with chart("Scores") as c:
        c.paint(c.axes.axvline(0), "zero")
        c.dots(figures[0], figures[1] if k > 1 else _jitter(c, len(marks)), _radius(len(marks)), marks)
        if k > 1:
            c.paint(c.axes.axhline(0), "zero")
        titles = [facts.axis_title(n) + c.tame("xy"[n], figures[n], 2 * facts.deviations[n]) for n in range(k)]
        return c.picture(*[*titles, AT_RANDOM][:2])


def outlier_map(facts: Facts) -> Picture:
    rows, model = sorted(facts.scores.points, key=lambda row: row.is_outlier), facts.model.components
    t2_limit, spe_limit = float(model.t2_limit[facts.group]), float(model.spe_limit[facts.group])
    has_spe, t2s, marks = not math.isnan(spe_limit), [row.t2 for row in rows], []
    for row in rows:
        about = f"T² {number(row.t2)}" + (f", SPE {number(row.spe)}" if has_spe else "")
        about += "".join(f"\n{shorten(cause, 60)}" for cause in row.causes if row.is_outlier)
        marks.append(Mark("dot alarm" if row.is_outlier else "dot c0", _hover(row, about)))
    with chart("T² against SPE") as c:
        ys = [row.spe for row in rows] if has_spe else _jitter(c, len(rows))
        c.dots(t2s, ys, _radius(len(rows)), marks)
        c.axes.set_xlim(0, 1.04 * max(*t2s, 1.2 * t2_limit))
        # The limit of a tiny group can lie far beyond all its rows.
        across = "Hotelling's T²" + c.tame("x", [*t2s, 1.2 * t2_limit], min(t2_limit, max(t2s)))
        c.paint(c.axes.axvline(t2_limit, zorder=4), "limit")
        top_edge = c.axes.get_xaxis_transform()
        is_late = (top_edge - c.axes.transAxes).transform((t2_limit, 1))[0] > 0.75
        placing = {"xycoords": top_edge, "ha": "right" if is_late else "center"}
        c.note(f"T² limit {number(t2_limit)}", (t2_limit, 1), (0, 4), **placing)
        if not has_spe:
            return c.picture(across, AT_RANDOM)
        c.axes.set_ylim(0, 1.04 * max(*ys, 1.2 * spe_limit))
        up = "SPE" + c.tame("y", [*ys, 1.2 * spe_limit], spe_limit)
        c.paint(c.axes.axhline(spe_limit, zorder=4), "limit")
        right_edge = c.axes.get_yaxis_transform()
        c.note(f"SPE limit {number(spe_limit)}", (1, spe_limit), (0, 5), xycoords=right_edge, ha="right")
        return c.picture(across, up)


def group_map(facts: Facts, listed: list[Group]) -> Picture:
    listed, marks = listed[::-1], []  # the group shown goes on top
    for group in listed:
        about = f"{text(group.key)}\n{percent(group.kept)} kept, {counted(group.outliers, 'outlier')}"
        marks.append(Mark(f"dot {'alarm' if group.drifted else 'c0'}{' flagged' * group.is_shown}", about, group.key))
    is_scored = bool(facts.scores.counts)
    xs, ys = [g.kept for g in listed], [g.outliers / max(g.scored, 1) if is_scored else g.fitted for g in listed]
    with chart("Groups", 220) as c:
        c.dots(xs[:-1], ys[:-1], _radius(len(listed)) + 0.8, marks[:-1])
        c.dots(xs[-1:], ys[-1:], 5, marks[-1:])
        margin = max(0.05 * (max(xs) - min(xs)), 0.005)
        c.axes.set(xlim=(min(xs) - margin, max(xs) + margin), ylim=(0, 1.06 * max(*ys, facts.model.settings.alpha)))
        c.axes.xaxis.set_major_locator(ticker.MaxNLocator(5, steps=[1, 2, 5, 10]))
        for axis in [c.axes.xaxis, *[c.axes.yaxis] * is_scored]:
            axis.set_major_formatter(lambda share, _: f"{100 * share:.4g}%")
        up = "Rows flagged" if is_scored else "Fitted rows" + c.tame("y", ys, float(np.median(ys)))
        return c.picture("Variance kept", up)
