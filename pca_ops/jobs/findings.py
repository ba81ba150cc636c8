"""What a job makes of the counts of its rows: too many gaps are an error, and some patterns deserve a warning."""

import logging

from pca_ops.spec.errors import UserError, listing
from pca_ops.steps.layout import Inputs, Layout
from pca_ops.steps.tally import Tally

log = logging.getLogger("pca_ops")

MOST_MISSING, MOST_ESTIMATED = 0.2, 0.5
MIN_ROWS_TO_WONDER = 20


def most_missing(inputs: Inputs, given: float | None) -> float:
    return given if given is not None else MOST_ESTIMATED if inputs.on_missing == "estimate" else MOST_MISSING


def check_missing(tally: Tally, inputs: Inputs, given: float | None) -> None:
    check_groups_known(tally, inputs, given)
    limit, worst = most_missing(inputs, given), max(tally.missing_by_feature.values(), default=0)
    share = (worst if inputs.fills else tally.unscored) / max(tally.rows, 1)
    if share <= limit:
        return
    what = (
        f"A column is missing in {share:.1%} of the rows"
        if inputs.fills
        else f"{share:.1%} of the rows would be skipped"
    )
    raise UserError(
        f"{what}, more than max_missing_fraction={limit:g} allows. {worst_columns(tally, inputs.layout)} Repair them, "
        f"put them in exclude_columns{'' if inputs.fills else ', set on_missing to estimate or mean,'} or raise "
        "max_missing_fraction."
    )


def check_groups_known(tally: Tally, inputs: Inputs, given: float | None) -> None:
    limit, share = MOST_MISSING if given is None else given, tally.without_model / max(tally.rows, 1)
    if share > limit:
        raise UserError(
            f"{share:.1%} of the rows have no model for their {', '.join(inputs.groups)} "
            f"({listing(sorted(tally.unknown_groups))}), more than max_missing_fraction={limit:g} allows. "
            "Check those values, fit on enough rows of each group, or raise max_missing_fraction."
        )


def worst_columns(tally: Tally, layout: Layout) -> str:
    if not tally.incomplete:
        return ""
    counts = {
        column: max(tally.missing_by_feature[name] for name in Layout({column: length}).number_names)
        for column, length in layout.numbers.items()
    }
    worst = [name for name in sorted(counts, key=lambda name: -counts[name])[:5] if counts[name]]
    shares = ", ".join(f"{name!r} ({counts[name] / tally.rows:.1%})" for name in worst)
    return f"Most often missing: {shares}. {_outside_domain(tally, layout)}".strip()


def _outside_domain(tally: Tally, layout: Layout) -> str:
    counts = [f"{n:,} of {name!r} ({layout.transforms[name][0]})" for name, n in tally.outside_domain.most_common(5)]
    return f"Values outside their transform's domain count as missing: {', '.join(counts)}." if counts else ""


def warn(tally: Tally, layout: Layout) -> None:
    if mostly_missing := tally.mostly_missing_groups:
        log.warning("Most rows have a missing feature in these groups: %s", listing(mostly_missing))
    if tally.outside_domain:
        log.warning("%s log1p takes zeros, and asinh takes any number.", _outside_domain(tally, layout))
    scored = tally.rows - tally.unscored
    if scored >= MIN_ROWS_TO_WONDER and 2 * tally.outliers > scored:
        far = [name for name, count in tally.far_by_feature.most_common() if 4 * count > scored]
        cause = (
            f"Many values of {listing(far)} are far from the fit's. Check for other units, or a function such as "
            "log that was applied in the fit's sql alone: transforms stores it with the model."
            if far
            else "No feature is far from the fit's by itself, so their relations have changed. check_drift names them."
        )
        log.warning(
            "%s of the rows are flagged, so the model hardly describes them. %s",
            f"{tally.outliers / scored:.0%}",
            cause,
        )
