"""The list of a model's groups."""

from dataclasses import dataclass

from pca_ops.report.facts import Facts

MAX_GROUPS = 3000


@dataclass(frozen=True)
class Group:
    key: str
    fitted: int
    components: int
    kept: float
    scored: int
    outliers: int
    drifted: bool
    is_shown: bool


def listed(facts: Facts) -> list[Group]:
    """The group shown, then those that drifted, then the rest by their outliers."""
    c, counts, drifted = facts.model.components, facts.scores.counts, set(facts.last_check.get("drifted_groups") or [])
    kept, found = c.explained_variance_ratio.sum(axis=1), []
    for g, key in enumerate(facts.model.group_keys):
        scored, outliers = (counts[key].scored, counts[key].outliers) if key in counts else (0, 0)
        sizes = int(c.n_rows[g]), int(c.n_components[g])
        found.append(Group(key, *sizes, kept[g], scored, outliers, key in drifted, g == facts.group))
    return sorted(found, key=lambda g: (not g.is_shown, not g.drifted, -g.outliers, -g.fitted))[:MAX_GROUPS]
