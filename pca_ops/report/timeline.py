"""One group's T² and SPE period by period, and the episodes in which far too many rows were flagged."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import numpy as np

STATISTICS = ("T²", "SPE")
MAX_PERIODS = 360
DAY = 86_400
STEPS = [1, 10, 60, 300, 900, 3600, 3 * 3600, 6 * 3600, DAY, 7 * DAY, 28 * DAY, 91 * DAY, 364 * DAY, 3640 * DAY]
A_MONDAY = 4 * DAY  # periods count from here, so that weeks are the calendar's

# An episode flags several times alpha, and no scan of sound, independent rows would find one by chance.
TIMES_ALPHA, LEAST_SHARE = 3, 0.05
EVIDENCE = 15.0  # a log likelihood ratio


class Sums(NamedTuple):
    """Of the rows that one version scored in one period. Each pair is T² and SPE."""

    start: float  # seconds since 1970
    version: int
    scored: int
    flagged: int
    means: tuple[float, float]
    largest: tuple[float, float]


@dataclass(frozen=True)
class Period:
    start: datetime
    scored: int
    flagged: int
    # By statistic, as multiples of the limit. One that has no limit is absent.
    mean: dict[str, float]
    worst: dict[str, float]


@dataclass(frozen=True)
class Episode:
    start: datetime
    end: datetime
    scored: int
    flagged: int


@dataclass(frozen=True)
class Timeline:
    column: str
    step: timedelta
    periods: list[Period]  # those with rows, in order
    episodes: list[Episode] = field(default_factory=list)
    n_versions: int = 1

    @property
    def start(self) -> datetime:
        return self.periods[0].start

    @property
    def end(self) -> datetime:
        return self.periods[-1].start + self.step

    def has(self, statistic: str) -> bool:
        return any(statistic in period.mean for period in self.periods)

    @property
    def calm_share(self) -> float | None:
        """The share of the rows outside every episode that is flagged."""
        scored = sum(p.scored for p in self.periods) - sum(e.scored for e in self.episodes)
        flagged = sum(p.flagged for p in self.periods) - sum(e.flagged for e in self.episodes)
        return flagged / scored if scored else None

    def episode_in(self, window: tuple[datetime, datetime] | None) -> Episode | None:
        """The latest one that touches the window."""
        touching = [e for e in self.episodes if not window or (e.start < window[1] and window[0] < e.end)]
        return touching[-1] if touching else None


def step_for(seconds: float, *, of_dates: bool) -> int:
    return next(step for step in STEPS if step * MAX_PERIODS >= seconds and step >= DAY * of_dates)


def build(
    column: str, step: int, sums: Iterable[Sums], limits: Mapping[int, tuple[float | None, ...]], alpha: float
) -> Timeline:
    """`limits` are each version's, as versions come and go within one table."""
    by_start, versions = defaultdict(list), set()
    for part in sums:
        by_start[part.start].append(part)
        versions.add(part.version)
    periods, length = [_period(by_start[start], limits) for start in sorted(by_start)], timedelta(seconds=step)
    return Timeline(column, length, periods, _episodes(periods, length, alpha), len(versions))


def _period(parts: list[Sums], limits: Mapping[int, tuple[float | None, ...]]) -> Period:
    mean, worst = {}, {}
    for i, statistic in enumerate(STATISTICS):
        known = [(part, limits[part.version][i]) for part in parts if part.version in limits]
        if judged := [(part, limit) for part, limit in known if limit and limit > 0]:
            total = sum(part.scored * part.means[i] / limit for part, limit in judged)
            mean[statistic] = total / sum(part.scored for part, _ in judged)
            worst[statistic] = max(part.largest[i] / limit for part, limit in judged)
    start = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=parts[0].start)
    return Period(start, sum(part.scored for part in parts), sum(part.flagged for part in parts), mean, worst)


def _episodes(periods: list[Period], step: timedelta, alpha: float) -> list[Episode]:
    """The stretch of periods whose flags are least likely at the rate alpha; then the same on either side of it."""
    if not periods:
        return []
    totals = np.cumsum([(0, 0), *((period.scored, period.flagged) for period in periods)], axis=0)
    first, after = np.triu_indices(len(totals), 1)
    scored, flagged = (totals[after] - totals[first]).T
    share = np.clip(flagged / scored, 1e-12, 1 - 1e-12)
    evidence = scored * (share * np.log(share / alpha) + (1 - share) * np.log((1 - share) / (1 - alpha)))
    best = np.argmax(evidence := evidence * (share >= max(TIMES_ALPHA * alpha, LEAST_SHARE)))
    if evidence[best] < EVIDENCE:
        return []
    i, j = first[best], after[best]
    episode = Episode(periods[i].start, periods[j - 1].start + step, int(scored[best]), int(flagged[best]))
    return [*_episodes(periods[:i], step, alpha), episode, *_episodes(periods[j:], step, alpha)]
