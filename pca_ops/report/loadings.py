"""Which features the heat map and the correlation circle show, and in what order."""

import math
from dataclasses import dataclass

import numpy as np

from pca_ops.report.facts import Facts

HEAT_MAP_FEATURES, HEAT_MAP_COMPONENTS = 32, 12
MAX_ARROWS, MAX_BUNDLES = 32, 10  # as many bundles as the style sheet has colours
BADGE_GAP = 0.09  # from an arrow's tip to its number, which is about as large; the circle's radius is 1


@dataclass(frozen=True)
class HeatRow:
    feature: str
    values: list[float]
    communality: float


def heat_map(facts: Facts, figures: np.ndarray) -> list[HeatRow]:
    """Each component's strongest features, in blocks by the component that they load on most."""
    shown, communality = figures[:, :HEAT_MAP_COMPONENTS], facts.model.components.communality[facts.group]
    size = np.abs(shown)
    by_turns = np.argsort(-size, axis=0, kind="stable").ravel().tolist()
    chosen = sorted(list(dict.fromkeys(by_turns))[:HEAT_MAP_FEATURES], key=lambda j: (size[j].argmax(), -size[j].max()))
    return [HeatRow(facts.model.features[j], shown[j].tolist(), communality[j]) for j in chosen]


@dataclass(frozen=True)
class SupplementaryRow:
    feature: str
    is_level: bool
    values: list[float]
    sizes: list[float]  # for the tint: a mean score counts in the score's deviations


def supplementary(facts: Facts) -> list[SupplementaryRow]:
    """The strongest, in their own order."""
    c, features, k = facts.model.components, facts.model.layout.supplementary, len(facts.ratios[:HEAT_MAP_COMPONENTS])
    assert c.supplementary is not None
    values, is_level = c.supplementary[facts.group, :, :k], np.array([*features.values()])
    sizes = np.nan_to_num(np.abs(np.where(is_level[:, None], values / facts.deviations[:k], values)))
    chosen, names = sorted(np.argsort(-sizes.max(axis=1), kind="stable")[:HEAT_MAP_FEATURES]), list(features)
    return [SupplementaryRow(names[j], is_level[j], values[j].tolist(), sizes[j].tolist()) for j in chosen]


@dataclass(frozen=True)
class Bundle:
    """Arrows that end too close together to be told apart. They share one number, so no two numbers overlap."""

    badge: tuple[float, float]  # just beyond the longest one's tip
    features: list[int]


def bundles(facts: Facts) -> list[Bundle]:
    """Of the longest arrows, clockwise from the top."""
    plane, found = facts.loadings[:, :2], list[Bundle]()
    lengths = np.hypot(*plane.T)
    for j in np.argsort(-lengths, kind="stable")[: min(MAX_ARROWS, np.count_nonzero(lengths))].tolist():
        x, y = plane[j] * (1 + BADGE_GAP / lengths[j])
        nearest = min(found, key=lambda bundle: math.dist(bundle.badge, (x, y)), default=None)
        if nearest and math.dist(nearest.badge, (x, y)) < 1.7 * BADGE_GAP:
            nearest.features.append(j)
        elif len(found) < MAX_BUNDLES:
            found.append(Bundle((x, y), [j]))
    return sorted(found, key=lambda bundle: math.atan2(*bundle.badge) % math.tau)
