"""A rolling fit: this window's moments merged with those stored for the windows before it."""

import logging
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from pca_ops.errors import UserError, listing
from pca_ops.jobs.plan import Plan
from pca_ops.jobs.session import Session
from pca_ops.registry import windows
from pca_ops.spec.arguments import Window
from pca_ops.steps.summary import Summary

log = logging.getLogger("pca_ops")


@dataclass(frozen=True)
class Rolled:
    summary: Summary  # of every window used
    used: list[Window]
    gaps: list[str]
    packed: bytes  # this window's moments, to store with the model

    @property
    def span(self) -> Window:
        return Window(self.used[0].start, self.used[-1].end)


def roll(session: Session, plan: Plan, window: Window, summary: Summary, count: int) -> Rolled:
    registry, name = session.registry, session.model_name
    others = [stored for stored in windows.stored(registry, name) if stored != window]
    for other in others:
        if other.start < window.end and window.start < other.end:
            raise UserError(
                f"The window {window} overlaps the stored window {other} of model {name!r}, so their shared rows "
                "would count twice. Use the same bounds to replace it, or a new model_name for a new schedule."
            )
    used = [*(other for other in others if other < window), window][-count:]
    layout = summary.layout
    terms = {
        "features": sorted(layout.feature_names),
        "group_by": layout.group_by,
        "weight_column": plan.inputs.weight,
        "filling missing values": plan.inputs.on_missing == "mean",
    }
    packed = windows.pack(summary, terms)
    for earlier in used[:-1]:
        stored, stored_terms = windows.load(registry, name, earlier)
        _check_terms(earlier, stored_terms, terms)
        if stored.layout.feature_names != layout.feature_names:  # the same, in another order
            place = {feature: i for i, feature in enumerate(stored.layout.feature_names)}
            stored.moments = stored.moments.with_features(np.array([place[f] for f in layout.feature_names]))
        stored.layout = layout
        summary = summary.merge(stored)
    # No error: windows may arrive in any order, and the next fit takes in one that came late.
    gaps = [str(Window(before.end, after.start)) for before, after in pairwise(used) if before.end < after.start]
    if gaps:
        log.warning("The rolling fit has no stored moments for %s. Run those windows to include them.", listing(gaps))
    return Rolled(summary, used, gaps, packed)


def _check_terms(window: Window, stored: dict[str, Any], ours: dict[str, Any]) -> None:
    for term, value in ours.items():
        if stored[term] != value:
            change = (
                listing(sorted({*value} ^ {*stored[term]})) if term == "features" else f"{stored[term]}, now {value}"
            )
            raise UserError(
                f"The stored window {window} differs from this one in {term} ({change}), so their moments can't be "
                "merged. Undo the change, run the stored windows again from the oldest on, or use a new model_name."
            )
