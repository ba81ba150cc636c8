"""How a new version differs from the current one, in sentences for whoever must approve it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pca_ops.core import Floats, divide
from pca_ops.model import Model
from pca_ops.spec.errors import listing

MOST_OF_A_KIND = 3
MOVED_MEAN = 0.5  # standard deviations
MOVED_SPREAD = 1.5  # times wider or narrower
TURNED_BELOW = 0.9  # the cosine between two components' loadings


def what_moved(new: Model, old: Model) -> list[str]:
    size = (
        f"Version {new.version} rests on {new.n_rows:,} rows and keeps {new.explained_variance_ratio:.1%} of the "
        f"variance; version {old.version}, on {old.n_rows:,} and {old.explained_variance_ratio:.1%}."
    )
    changes = list(_added_and_gone("Features", new.features, old.features))
    if new.layout.group_by and old.layout.group_by:
        changes += _added_and_gone("Groups", new.group_keys, old.group_keys)
    if new.n_components != old.n_components:
        changes.append(f"The count of components goes from {old.n_components} to {new.n_components}.")
    if rescaled := set(old.features).intersection(new.features).difference(_comparable(new, old)):
        changes.append(f"Not compared, as their transforms differ: {listing(sorted(rescaled))}.")
    if shared := in_common(new, old):
        changes += [*_means(*shared), *_spreads(*shared), *_components(*shared)]
    return [size, *(changes or ["No mean, spread or component moved much."])]


def in_common(new: Model, old: Model) -> tuple["Shared", "Shared"] | None:
    """The new version's figures and the old one's, side by side."""
    groups, features = [key for key in new.group_keys if key in old.group_index], _comparable(new, old)
    return (Shared.of(new, groups, features), Shared.of(old, groups, features)) if groups and features else None


def _comparable(new: Model, old: Model) -> list[str]:
    known = set(old.features)
    return [name for name in new.features if name in known and _units(new, name) == _units(old, name)]


def _units(model: Model, feature: str) -> list[Any]:
    """The transform behind a feature's figures. Winsorizing leaves it in its own units."""
    transform = model.layout.transforms.get(feature, [])
    return [] if "winsorize" in transform else transform


@dataclass(frozen=True)
class Shared:
    """A version's figures for the groups and features that both versions have."""

    groups: Sequence[str]
    features: Sequence[str]
    mean: Floats
    deviation: Floats
    loading: Floats

    @classmethod
    def of(cls, model: Model, groups: Sequence[str], features: Sequence[str]) -> "Shared":
        c, place = model.components, {name: j for j, name in enumerate(model.features)}
        at = np.ix_([model.group_index[key] for key in groups], [place[name] for name in features])
        shown = [f"{units[0]}({name})" if (units := _units(model, name)) else name for name in features]
        return cls(groups, shown, c.mean[at], (np.sqrt(c.variance) * c.scale)[at], c.loading[at])

    def where(self, group: int) -> str:
        return f" in group {self.groups[group]!r}" if self.groups[group] else ""

    def leaders(self, group: int, component: int) -> str:
        return listing(self.features[j] for j in np.argsort(-np.abs(self.loading[group, :, component]))[:2])


def _added_and_gone(what: str, now: Sequence[str], before: Sequence[str]) -> Iterator[str]:
    for word, names in {"added": set(now) - set(before), "gone": set(before) - set(now)}.items():
        if names:
            yield f"{what} {word}: {listing(sorted(names))}."


def _largest(sizes: Floats, above: float) -> list[tuple[int, int]]:
    """The places of the largest few in a (groups, anything) array, with each column in its worst group only."""
    worst = sizes.max(axis=0)
    columns = np.argsort(-worst, kind="stable")[:MOST_OF_A_KIND]
    return [(int(sizes[:, j].argmax()), int(j)) for j in columns if worst[j] > above]


def _means(now: Shared, before: Shared) -> Iterator[str]:
    shift = divide(now.mean - before.mean, before.deviation)
    for g, j in _largest(np.abs(shift), MOVED_MEAN):
        yield (
            f"The mean of {now.features[j]!r}{now.where(g)} {'rose' if shift[g, j] > 0 else 'fell'} by "
            f"{abs(shift[g, j]):.1f} standard deviations, from {before.mean[g, j]:.6g} to {now.mean[g, j]:.6g}."
        )


def _spreads(now: Shared, before: Shared) -> Iterator[str]:
    narrower, wider = np.minimum(now.deviation, before.deviation), np.maximum(now.deviation, before.deviation)
    for g, j in _largest(divide(wider - narrower, wider), 1 - 1 / MOVED_SPREAD):
        yield (
            f"The standard deviation of {now.features[j]!r}{now.where(g)} went "
            f"from {before.deviation[g, j]:.3g} to {now.deviation[g, j]:.3g}."
        )


def _components(now: Shared, before: Shared) -> Iterator[str]:
    width = min(now.loading.shape[2], before.loading.shape[2])
    ours, theirs = now.loading[:, :, :width], before.loading[:, :, :width]
    lengths = np.linalg.norm(ours, axis=1) * np.linalg.norm(theirs, axis=1)
    cosine = np.where(lengths > 0, divide((ours * theirs).sum(axis=1), lengths), 1)
    for g, i in _largest(1 - cosine, 1 - TURNED_BELOW):
        how = "changed sign" if cosine[g, i] < -TURNED_BELOW else "turned"
        yield (
            f"Component {i + 1}{now.where(g)} {how}: it is led by {now.leaders(g, i)}, "
            f"and was by {before.leaders(g, i)}."
        )
