"""The report's opening sentences, and how it writes numbers and names."""

import unicodedata
from datetime import datetime
from typing import Any

import numpy as np
from markupsafe import Markup

from pca_ops.report.facts import Facts, checked_time

DESCRIBED_COMPONENTS = 4
NAMED_FEATURES = 3


def number(value: float) -> str:
    """Three significant figures, or a whole number in full."""
    text = f"{value:,.0f}" if 999.5 <= abs(value) < 1e7 else f"{value + 0.0:.3g}".replace("e+0", "e").replace("e+", "e")
    return text.replace("e-0", "e-").replace("-", "−")


def fixed(value: float) -> str:
    """For a column of figures, whose decimal points should line up."""
    return f"{value:,.2f}" if 0.1 <= value < 1e5 else number(value)


def signed(value: float) -> str:
    return f"{round(value, 2) + 0.0:+.2f}".replace("-", "−")


def percent(share: float) -> str:
    return "<0.1%" if 0 < share < 0.0005 else f"{share:.1%}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def moment(time: datetime | str) -> str:
    time = datetime.fromisoformat(time) if isinstance(time, str) else time
    return f"{time:%Y-%m-%d %H:%M}".removesuffix(" 00:00")


def text(value: Any) -> str:
    """A value from a table, cut to a length that keeps the page small."""
    if isinstance(value, bytes | memoryview):
        value = value.hex()
    return "NULL" if value is None else shorten(str(value), 160)


def shorten(name: str, room: int) -> str:
    """Fit a name into the width of so many Latin letters. The middle goes, as names often differ at their ends."""
    if len(name) <= room // 2 or _width(name[: room + 1]) <= room:
        return name
    head, tail = name[:room], name[-room:]
    while _width(head) > room * 0.55:
        head = head[:-1]
    while _width(tail) > room * 0.4:
        tail = tail[1:]
    return f"{head}…{tail}"


def _width(name: str) -> float:
    return sum(2 if unicodedata.east_asian_width(char) in "WF" else 1.25 if char.isupper() else 1 for char in name)


def name(value: Any) -> Markup:
    return Markup('<b class="name" title="{}">{}</b>').format(text(value), shorten(str(value), 48))


def names(values: list[Any], most: int = NAMED_FEATURES) -> Markup:
    parts = [name(value) for value in values[:most]]
    return _listed(parts + ([Markup(f"{len(values) - most:,} more")] if len(values) > most else []))


def _listed(parts: list[Markup]) -> Markup:
    return Markup(" and ").join(filter(None, [Markup(", ").join(parts[:-1]), *parts[-1:]]))


def overview(facts: Facts) -> list[Markup]:
    return [sentence for sentence in (_kept(facts), _fitted(facts), _flagged(facts), _drift(facts)) if sentence]


def _kept(facts: Facts) -> Markup:
    model, counts = facts.model, facts.model.components.n_components
    amount = ("" if counts.min() == counts.max() else f"{counts.min()} to ") + counted(model.n_components, "component")
    sentence = Markup("{} {} {} of the variance of {}").format(
        amount,
        "keeps" if model.n_components == 1 else "keep",
        percent(model.explained_variance_ratio),
        counted(len(model.features), "feature"),
    )
    if by := model.layout.group_by:
        sentence += Markup(", on average over {} of {}").format(counted(len(counts), "group"), names(by))
    return sentence + "."


def _fitted(facts: Facts) -> Markup:
    fit, rows = facts.fit, int(facts.model.components.n_rows.sum())
    homeless = fit.get("rows_without_model") or 0
    notes = {
        "skipped for missing values": (fit.get("rows_skipped") or 0) - homeless,
        "left out, in groups too small or too uniform to fit": homeless,
        "filled in with the mean": fit.get("rows_imputed"),
    }
    told = [f"{count:,} {'was' if count == 1 else 'were'} {what}" for what, count in notes.items() if count]
    windows = f" from {counted(fit['windows_used'], 'rolling window')}" if fit.get("windows_used") else ""
    return Markup("The fit used {}{}; {}.").format(counted(rows, "row"), windows, ", ".join(told) or "none was skipped")


def _flagged(facts: Facts) -> Markup:
    scores = facts.scores
    if scores.absence:
        return Markup.escape(scores.absence)
    rows, scored, outliers = map(scores.total, ["rows", "scored", "outliers"])
    return Markup("Of {} in {}, {:,} ({}) {}{}.").format(
        counted(scored, "scored row"),
        name(scores.table),
        outliers,
        percent(outliers / max(scored, 1)),
        "is flagged as an outlier" if outliers == 1 else "are flagged as outliers",
        f"; {rows - scored:,} more could not be scored" if rows > scored else "",
    )


def _drift(facts: Facts) -> Markup | None:
    if not (check := facts.last_check):
        return None
    sentence = Markup("The latest drift check ({}) found ").format(moment(checked_time(check)))
    if not check["drifted"]:
        return sentence + "no drift."
    where = Markup(" in {}").format(names(check["drifted_groups"])) if check["drifted_groups"] else ""
    led = Markup(", led by {}").format(names(check["top_features"][:NAMED_FEATURES])) if check["top_features"] else ""
    worst = Markup(" {}.").format(shorten(check["drift_findings"][0], 240)) if check.get("drift_findings") else ""
    return sentence + Markup('<strong class="alarm">drift</strong>{}{}.{}').format(where, led, worst)


def drivers(facts: Facts) -> list[Markup]:
    """What each of the first components stands for."""
    sentences = []
    for loadings in facts.loadings.T[:DESCRIBED_COMPONENTS]:
        size = np.abs(loadings)
        strong = [j for j in np.argsort(-size, kind="stable") if size[j] >= 0.6 * size.max()]
        named = {j: name(facts.model.features[j]) + f" ({signed(loadings[j])})" for j in strong[:NAMED_FEATURES]}
        ways = {
            "rises with": [each for j, each in named.items() if loadings[j] > 0],
            "falls with": [each for j, each in named.items() if loadings[j] < 0],
        }
        sentence = Markup(", and ").join(f"{way} " + _listed(parts) for way, parts in ways.items() if parts) + "."
        if others := len(strong) - len(named):
            sentence += f" {counted(others, 'more feature')} also load{'s' if others == 1 else ''} on it."
        sentences.append(sentence)
    return sentences


_ON_MISSING = {
    "skip": "Rows are skipped",
    "mean": "Filled with the mean",
    "estimate": "Estimated from the row's other features",
    "fail": "Fail the job",
}


def _limits(facts: Facts) -> str:
    chosen, held_out = facts.model.settings, facts.model.components.held_out_rows
    if held_out is None and not facts.model.layout.judges_measured:  # from registry format 1
        return f"{chosen.limits.capitalize()}, each at α = {chosen.alpha:g}"
    method = "Set on held-out rows" if held_out is not None and held_out.any() else "From the formulas"
    return f"{method}, together at α = {chosen.alpha:g}"


def settings(facts: Facts) -> dict[str, Any]:
    model, chosen, fit = facts.model, facts.model.settings, facts.fit
    if isinstance(chosen.n_components, str):
        rule = {"kaiser": "By Kaiser's rule", "mle": "By Minka's MLE"}[chosen.n_components]
    elif chosen.explained_variance:
        rule = f"The fewest that keep {percent(chosen.explained_variance)}"
    else:
        rule = f"{chosen.n_components} asked for" if chosen.n_components else "The default count"
    scaling = "Correlation PCA (standardised)" if chosen.standardize else "Covariance PCA (centred)"
    shown = {
        "Source": shorten(model.source, 400),
        "Window": model.window and f"{moment(model.window.start)} to {moment(model.window.end)} UTC",
        "Rolling windows": fit.get("windows_used"),
        "Gaps between windows": names(fit.get("window_gaps") or []),
        "Method": "Mixed-data PCA (FAMD)" if model.layout.levels else scaling,
        "Components": rule,
        "Groups": names(model.layout.group_by, 8),
        "Weights": model.weight_column and name(model.weight_column),
        "Categories": names([f"{c} ({counted(len(levels), 'level')})" for c, levels in model.layout.levels.items()], 8),
        "Rotation": chosen.rotation and "Varimax, with Kaiser normalisation",
        "Scores": chosen.whiten and "Whitened to unit variance",
        "Outlier limits": _limits(facts),
        "Robust": chosen.robust and f"Fitted on the bulk; {counted(fit.get('rows_trimmed') or 0, 'row')} trimmed",
        "Missing values": _ON_MISSING[model.on_missing],
        "Marks of a missing value": ", ".join(f"{value:g}" for value in model.layout.missing_values),
        "Transforms": names([f"{entry[0]}({feature})" for feature, entry in model.layout.transforms.items()], 8),
        "Left out as identifiers": names(model.layout.left_out, 8),
    }
    return {label: value for label, value in shown.items() if value}
