"""Drift by feature: what the checks of one version found in each, and since when."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import takewhile

import sqlalchemy as sa

from pca_ops.registry import Registry
from pca_ops.report.records import Record

TABLE = "pca_drift_features"


@dataclass(frozen=True)
class Finding:
    """One test that fired on a feature in one check. Among several groups, the worst ratio."""

    test: str
    ratio: float
    allowed: float | None  # each group has its own
    n_groups: int
    a_group: str


@dataclass(frozen=True)
class Drifter:
    feature: str
    by_check: dict[int, list[Finding]]  # by the check's place; registry format 1 recorded only that it drifted
    last: int  # the place of the last check that named it
    first: int  # and of the first in the unbroken series that ends there

    @property
    def findings(self) -> list[Finding]:
        return self.by_check[self.last]


def by_feature(registry: Registry, name: str, checks: list[Record], group_key: str | None) -> list[Drifter]:
    """The features of the latest check first, in its order of blame."""
    found: dict[str, dict[int, list[Finding]]] = defaultdict(lambda: defaultdict(list))
    places = {check["run_id"]: i for i, check in enumerate(checks) if check["drifted"]}
    if places and registry.db.exists(registry.name(TABLE)):
        c = registry.table(TABLE).c
        figures = [sa.func.min(c.ratio), sa.func.max(c.ratio), sa.func.max(c.allowed), sa.func.min(c.group_key)]
        rows = sa.select(c.run_id, c.feature, c.test, sa.func.count(), *figures).group_by(c.run_id, c.feature, c.test)
        rows = rows.where(c.model_name == name, c.run_id.in_(list(places)))
        rows = rows if group_key is None else rows.where(c.group_key == group_key)
        for run_id, feature, test, n, least, most, allowed, key in registry.db.execute(rows):
            finding = Finding(test, least if test == "stuck" else most, allowed if n == 1 else None, n, key)
            found[feature][places[run_id]].append(finding)
    for i, check in enumerate(checks):
        if check["drift_findings"] is None and group_key in (None, *(check["drifted_groups"] or [])):
            for feature in check["top_features"] if check["drifted"] else []:
                found[feature][i] = []

    def blame(drifter: Drifter) -> tuple[int, int, int, str]:
        named = [*checks[drifter.last]["top_features"], drifter.feature]
        return -drifter.last, named.index(drifter.feature), drifter.first, drifter.feature

    return sorted((_drifter(feature, by_check) for feature, by_check in found.items()), key=blame)


def _drifter(feature: str, by_check: dict[int, list[Finding]]) -> Drifter:
    last = max(by_check)
    first = min(takewhile(by_check.__contains__, range(last, -1, -1)))
    # A feature that moved has broken its relations too, so that finding comes last.
    ordered = {i: sorted(found, key=lambda f: (f.test == "relation", f.test)) for i, found in by_check.items()}
    return Drifter(feature, ordered, last, first)
