"""What a wall clock reads at a window's bounds, so that values with no zone can be compared with them as they are.

Where clocks go back, a reading stands for the later of its two instants: by then all its rows have arrived.
Where they go forward, a reading that never came stands for the instant of the change. So windows that meet
share no row and leave none out, and the database needs no table of zones.
"""

from bisect import bisect_left
from datetime import UTC, datetime, timedelta, tzinfo

_TICK = timedelta(microseconds=1)
_DAY = timedelta(days=1)
_FIRST, _LAST = datetime.min.replace(tzinfo=UTC) + 3 * _DAY, datetime.max.replace(tzinfo=UTC) - 3 * _DAY


def offset_at(bound: datetime, zone: tzinfo) -> timedelta:
    """From a bound in UTC to the zone's earliest reading that stands for no instant before it."""
    if not _FIRST < bound < _LAST:  # an open window
        return timedelta(0)

    def offset(moment: datetime) -> timedelta:
        return moment.astimezone(zone).utcoffset() or timedelta(0)

    before, after = offset(bound - _TICK), offset(bound + _DAY)
    if after >= before:
        return before
    ticks_to_change = bisect_left(range(_DAY // _TICK), True, key=lambda n: offset(bound + n * _TICK) == after)
    return min(before, after + ticks_to_change * _TICK)
