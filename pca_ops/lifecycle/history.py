"""A model's versions and promotions, and the version that belongs to a time."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from enum import StrEnum

_NO_WINDOW = datetime.min.replace(tzinfo=UTC)  # an unwindowed fit ends after no job's window


class Standing(StrEnum):
    CANDIDATE = "candidate"  # stored, and used only when named
    ACCEPTED = "accepted"  # promoted, or passed over only for its earlier window
    PINNED = "pinned"  # current, and used by every job
    ROLLED_BACK = "rolled_back"


@dataclass(frozen=True)
class Version:
    number: int
    window_end: datetime | None
    standing: Standing = Standing.CANDIDATE

    @property
    def end(self) -> datetime:
        return self.window_end or _NO_WINDOW

    @property
    def is_accepted(self) -> bool:
        return self.standing in (Standing.ACCEPTED, Standing.PINNED)


def is_later(end: datetime | None, other: datetime | None) -> bool:
    """Whether one window ends after another. With no window on either side, neither is later."""
    return bool(end and other and end > other)


@dataclass(frozen=True)
class History:
    versions: Mapping[int, Version] = field(default_factory=dict)  # those still stored
    promoted: tuple[int, ...] = ()  # each version that became current, in order
    current: int | None = None

    @property
    def next_number(self) -> int:
        return max(self.versions, default=0) + 1

    @property
    def _current(self) -> Version:
        return self.versions.get(self.current or 0, Version(0, None))

    @property
    def is_pinned(self) -> bool:
        return self._current.standing is Standing.PINNED

    def current_is_later_than(self, end: datetime | None) -> bool:
        return is_later(self._current.window_end, end)

    def version_at(self, end: datetime | None) -> int | None:
        """The version for a job whose window ends then: one that had seen nothing later, wherever there is one."""
        accepted = [version for version in self.versions.values() if version.is_accepted]
        if self.is_pinned or not accepted or not self.current_is_later_than(end):
            return self.current
        in_time = [version.end for version in accepted if not is_later(version.window_end, end)]
        best = max(in_time) if in_time else min(version.end for version in accepted)
        return max(version.number for version in accepted if version.end == best)

    def undone_by(self, number: int) -> list[int]:
        """The versions that promoting this one rolls back: those that had superseded it."""
        if number == self.current:
            return []
        first_promoted = list(dict.fromkeys(self.promoted))
        standing = [self.versions[n] for n in first_promoted if n in self.versions and self.versions[n].is_accepted]
        if number in first_promoted:
            later = first_promoted[first_promoted.index(number) + 1 :]
            return sorted(version.number for version in standing if version.number in later)
        # A candidate approved late may well be the newer model, whatever its number.
        end = self.versions[number].window_end if number in self.versions else None
        return sorted(v.number for v in standing if v.number > number and not is_later(end, v.window_end))

    def promoting(self, number: int, *, pin: bool = False) -> "History":
        standings = (
            ({self.current: Standing.ACCEPTED} if self.current else {})
            | dict.fromkeys(self.undone_by(number), Standing.ROLLED_BACK)
            | {number: Standing.PINNED if pin else Standing.ACCEPTED}
        )
        promoted = self.promoted if number == self.current else (*self.promoted, number)
        return replace(self.with_standings(standings), promoted=promoted, current=number)

    def with_standings(self, standings: Mapping[int, Standing]) -> "History":
        versions = {n: replace(v, standing=standings[n]) if n in standings else v for n, v in self.versions.items()}
        return replace(self, versions=versions)
