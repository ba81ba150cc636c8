"""The charts of what the model met: scores, outliers, groups and drift."""

import math
from dataclasses import dataclass

import numpy as np
from markupsafe import Markup

from pca_ops.report.colours import Colours
from pca_ops.report.facts import Facts, checked_time
from pca_ops.report.model_charts import component_title
from pca_ops.report.scores import Row
from pca_ops.report.svg import BOTTOM, LEFT, TOP, Axis, Plot, picture
from pca_ops.report.words import counted, moment, number, percent, shorten, text

MAX_GROUPS = 3000


def _hover(row: Row, more: str) -> str:
    return f"{shorten(', '.join(map(text, row.key)), 80)}\n{more}"


def _radius(n_points: int) -> float:
    return 3.6 if n_points <= 300 else 2.8 if n_points <= 1200 else 2.2


def _jitter(n_points: int) -> tuple[Axis, list[float]]:
    """A stand-in for a second figure, which only keeps the dots apart."""
    return Axis("Spread at random", 0, 1, ticks=[]), np.random.default_rng(0).uniform(0.1, 0.9, n_points).tolist()


def scores(facts: Facts, colours: Colours) -> Markup:
    rows, axes = facts.scores.points, []
    for i in range(min(2, len(facts.ratios))):
        values = [row.scores[i] or 0.0 for row in rows]
        usual = float(np.quantile(np.abs(values), 0.9, method="lower")) * 1.5
        axes.append((Axis.around(component_title(facts, i), values, usual), values))
    (across, xs), (up, ys) = [*axes, _jitter(len(rows))][:2]
    plot = Plot(across, up)
    # Shuffled, or in a table sorted by label the last colour would bury the rest. Outliers go on top.
    for i in sorted(np.random.default_rng(0).permutation(len(rows)), key=lambda i: rows[i].is_outlier):
        row = rows[i]
        about = ", ".join(f"PC{n + 1} {number(values[i])}" for n, (_, values) in enumerate(axes))
        about += f"\n{shorten(text(row.kept[colours.column]), 60)}" if colours.column else ""
        style = f"dot {colours.styles[i]}{' flagged' if row.is_outlier else ''}"
        plot.dot(xs[i], ys[i], _radius(len(rows)) + 0.5 * row.is_outlier, style, _hover(row, about))
    return picture(plot.marks, "Scores")


def outlier_map(facts: Facts) -> Markup:
    rows, c = facts.scores.points, facts.model.components
    t2_limit, spe_limit = float(c.t2_limit[facts.group]), float(c.spe_limit[facts.group])
    has_spe = not math.isnan(spe_limit)
    up, ys = _jitter(len(rows))
    if has_spe:
        ys = [row.spe for row in rows]
        up = Axis.around("SPE", [*ys, 1.2 * spe_limit], spe_limit)
    # The limit of a tiny group can lie far beyond all its rows.
    t2s = [row.t2 for row in rows]
    plot = Plot(Axis.around("Hotelling's T²", [*t2s, 1.2 * t2_limit], min(t2_limit, max(t2s))), up)
    for row, y in sorted(zip(rows, ys, strict=True), key=lambda pair: pair[0].is_outlier):
        about = f"T² {number(row.t2)}" + (f", SPE {number(row.spe)}" if has_spe else "")
        about += "".join(f"\n{shorten(cause, 40)}" for cause in row.causes if row.is_outlier)
        plot.dot(row.t2, y, _radius(len(rows)), "dot alarm" if row.is_outlier else "dot c0", _hover(row, about))
    plot.upright(t2_limit, "limit")
    x, side = (plot.x(t2_limit) + 6, "") if plot.x(t2_limit) < 400 else (plot.x(t2_limit) - 6, " end")
    plot.add("text", f"T² limit {number(t2_limit)}", x=x, y=TOP + 10, class_=f"note{side}")
    if has_spe:
        plot.level(spe_limit, "limit")
        plot.add("text", f"SPE limit {number(spe_limit)}", x=plot.right, y=plot.y(spe_limit) - 6, class_="note end")
    return picture(plot.marks, "T² against SPE")


@dataclass(frozen=True)
class Group:
    key: str
    fitted: int
    components: int
    kept: float
    scored: int
    outliers: int
    drifted: bool


def groups(facts: Facts) -> list[Group]:
    """The group shown, then those that drifted, then the rest by their outliers."""
    c, counts, drifted = facts.model.components, facts.scores.counts, set(facts.last_check.get("drifted_groups") or [])
    kept, found = c.explained_variance_ratio.sum(axis=1), []
    for g, key in enumerate(facts.model.group_keys):
        scored, outliers = (counts[key].scored, counts[key].outliers) if key in counts else (0, 0)
        found.append(Group(key, int(c.n_rows[g]), int(c.n_components[g]), kept[g], scored, outliers, key in drifted))
    return sorted(found, key=lambda g: (g.key != facts.group_key, not g.drifted, -g.outliers, -g.fitted))[:MAX_GROUPS]


def group_map(facts: Facts, listed: list[Group]) -> Markup:
    def share(value: float) -> str:
        return f"{100 * value:.4g}%"

    if facts.scores.counts:
        ys = [group.outliers / max(group.scored, 1) for group in listed]
        up = Axis.around("Rows flagged", [*ys, facts.model.settings.alpha], 0, label=share)
    else:
        ys = [group.fitted for group in listed]
        up = Axis.around("Fitted rows", ys, float(np.median(ys)))
    kept = [group.kept for group in listed]
    margin = max(0.05 * (max(kept) - min(kept)), 0.005)
    plot = Plot(Axis("Variance kept", min(kept) - margin, max(kept) + margin, label=share), up)
    for group, y in reversed(list(zip(listed, ys, strict=True))):
        is_shown = group.key == facts.group_key
        about = f"{text(group.key)}\n{percent(group.kept)} kept, {counted(group.outliers, 'outlier')}"
        style = f"dot {'alarm' if group.drifted else 'c0'}{' flagged' if is_shown else ''}"
        plot.dot(group.kept, y, _radius(len(listed)) + 1 + 2 * is_shown, style, about, data_group=group.key)
    return picture(plot.marks, "Groups")


def drift(facts: Facts) -> Markup:
    """The checks in order, evenly spaced, on a logarithmic scale so that half and double weigh the same."""
    checks, n = facts.checks, len(facts.checks)
    series = {
        name: [(i, math.log2(max(check[field], 1 / 64))) for i, check in enumerate(checks) if check[field] is not None]
        for name, field in {"T²": "t2_ratio", "SPE": "spe_ratio"}.items()
    }
    heights = [-1.0, 1.0, *(y for points in series.values() for _, y in points)]
    low, high = min(heights) - 0.25, max(heights) + 0.25
    powers = [p for p in range(math.ceil(low), math.floor(high) + 1) if p % math.ceil((high - low) / 7) == 0]
    times = [checked_time(check) for check in checks]
    pattern = "%b %d" if len({time.date() for time in times}) == n else "%b %d %H:%M"
    dates = [(i, times[i].strftime(pattern)) for i in range(0, n, math.ceil(n / 5))]
    plot = Plot(
        Axis("Checks, by window or time of run (UTC)", -0.5, n - 0.5, ticks=dates),
        Axis("Mean, as a multiple of the fit's", low, high, ticks=[(p, f"{number(2.0**p)}×") for p in powers]),
        margin=36,
        upright_grid=False,
    )
    width, last_label = min((plot.right - LEFT) / n, 40.0), -math.inf
    for i, check in enumerate(checks):
        if check["drifted"]:
            about = "Drift: " + ", ".join(shorten(name, 40) for name in check["top_features"][:3])
            plot.box(plot.x(i) - width / 2, TOP, plot.x(i) + width / 2, BOTTOM, "band", about)
        is_new = i == 0 or check["model_version"] != checks[i - 1]["model_version"]
        if is_new and plot.x(i - 0.5) > last_label + 40:
            last_label = plot.x(i - 0.5)
            plot.upright(i - 0.5, "leader")
            plot.add("text", f"v{check['model_version']}", x=last_label + 5, y=TOP + 11, class_="note")
    for style, (name, points) in zip(["c0", "c1"], series.items(), strict=True):
        plot.path(points, f"trace {style}")
        for i, y in points:
            ratio = checks[i]["t2_ratio" if name == "T²" else "spe_ratio"]
            plot.dot(i, y, 3.5 if n <= 40 else 2.2, f"knot {style}", f"{moment(times[i])}\n{name} {number(ratio)}×")
    return picture(plot.marks, "Drift over past runs")
