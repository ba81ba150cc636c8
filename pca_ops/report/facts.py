"""Everything that a report shows. `gathering` reads it in one go, so that the database is free before any drawing."""

from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property

import numpy as np

from pca_ops.engines.schema import TableName
from pca_ops.model import Model
from pca_ops.report.drift import Drifter
from pca_ops.report.records import Record, window_of
from pca_ops.report.scores import Count, Row
from pca_ops.report.timeline import Timeline
from pca_ops.report.words import percent, text

SCREE_LENGTH, SCREE_DROPPED = 20, 10  # the least that the scree shows, where there are so many


@dataclass(frozen=True, kw_only=True)
class Scores:
    table: TableName | None = None
    absence: str | None = None  # why there are none, as a sentence
    scope: str | None = None  # "run" or "window", where these aren't all the version's rows
    keys: list[str] = field(default_factory=list)
    colourless: list[str] = field(default_factory=list)  # kept columns of a type that can't be a colour
    counts: dict[str, Count] = field(default_factory=dict)
    points: list[Row] = field(default_factory=list)  # of the group shown: a sample, and its worst rows
    worst: list[Row] = field(default_factory=list)  # of the group asked for, or else of all
    timeline: Timeline | None = None  # of the group shown
    in_episode: list[Row] = field(default_factory=list)  # a sample of the outliers in its latest episode
    unexplained: str | None = None  # why some of the worst rows have no cause, as a sentence

    def total(self, figure: str) -> int:
        return sum(getattr(count, figure) for count in self.counts.values())


@dataclass(frozen=True, kw_only=True)
class Facts:
    model: Model
    run: Record | None  # the one to lead with
    current_version: int | None
    rival: Model | None  # the current version; or, where this is current, the one that it replaced
    n_versions: int
    versions: list[Record]  # the fits of the newest versions and of this one, newest first
    checks: list[Record]  # the latest drift checks of any version, oldest first
    own_checks: list[Record]  # of this version, up to the run where that is a check
    drifters: list[Drifter]  # in `own_checks`
    scores: Scores
    group: int  # the one that the charts show
    why_group: str | None  # None where it was asked for

    @property
    def fit(self) -> Record:
        return next((each for each in self.versions if each["model_version"] == self.model.version), {})

    @property
    def last_check(self) -> Record:
        return self.own_checks[-1] if self.own_checks else {}

    @property
    def window(self) -> tuple[datetime, datetime] | None:
        """Of the rows that the run scored or checked."""
        return window_of(self.run) if self.run and self.scores.scope else None

    @property
    def group_key(self) -> str:
        return self.model.group_keys[self.group]

    @cached_property
    def ratios(self) -> np.ndarray:
        """The share of the variance in each component that the group keeps."""
        c = self.model.components
        return c.explained_variance_ratio[self.group, : c.n_components[self.group]]

    @cached_property
    def spectrum(self) -> np.ndarray:
        """The shares before any rotation, dropped components too. Some versions know only those kept."""
        c, k = self.model.components, len(self.ratios)
        if c.spectrum is None:
            return self.ratios
        length = min(max(SCREE_LENGTH, k + SCREE_DROPPED), max(k, c.rank[self.group]))
        return c.spectrum[self.group, :length] / c.variance[self.group].sum()

    @property
    def deviations(self) -> np.ndarray:
        """Of the fitted rows' scores."""
        variance = self.model.components.explained_variance[self.group, : len(self.ratios)]
        return np.ones_like(variance) if self.model.settings.whiten else np.sqrt(variance)

    @property
    def loadings(self) -> np.ndarray:
        return self.model.components.loading[self.group, :, : len(self.ratios)]

    @property
    def pattern(self) -> np.ndarray:
        """The loadings, unless the rotation is oblique."""
        return self.model.components.standard_pattern[self.group, :, : len(self.ratios)]

    @cached_property
    def _score_names(self) -> list[str]:
        return self.model.layout.score_names(self.model.n_components)

    def component(self, i: int) -> str:
        return f"PC{i + 1}" if self._score_names[i] == f"pc_{i + 1}" else text(self._score_names[i])

    def axis_title(self, i: int) -> str:
        return f"{self.component(i)} ({percent(self.ratios[i])})"
