"""From the lows of each time to tracks."""

from collections.abc import Sequence

import numpy as np

from xdownscale._support import Array
from xdownscale.cyclones.lows import Lows
from xdownscale.fields.times import DAY, HOUR, Seconds
from xdownscale.grids.sphere import between, distance

LONGEST_GAP = 12 * HOUR  # a track ends when no centre is found for longer than this
SAME_STORM = 300.0  # km between a known position and the low that is taken for it
_SPEED = 70.0  # km/h by which a storm may miss its last position, if its motion is unknown
_SWERVE = 40.0  # km/h by which it may miss the position that its motion leads to
_WOBBLE = 120.0  # km by which a centre may jump at any time
_MEMORY = 6 * HOUR  # over which motion is measured
_ROUGHEST = 0.18  # a rougher low is taken to come from mountains, not from a storm

#: For the index of each time, the index of the storm among the lows of that time.
Track = dict[int, int]


class Follower:
    """Links the lows of a series. Each low joins one track at most."""

    def __init__(self, lows: Sequence[Lows], clock: Seconds, spacing: float) -> None:
        self.lows, self.clock = lows, clock
        self._wobble = max(_WOBBLE, spacing)
        self._step = float(np.median(np.diff(clock))) if len(clock) > 1 else 0.0
        self._patience = max(LONGEST_GAP, self._step)
        self._free = [one.roughness <= _ROUGHEST for one in lows]

    def from_scratch(self, strong: Sequence[Array], lasting: int, certain: float) -> list[Track]:
        """The tracks whose lows are ``strong`` for ``lasting`` seconds.

        A track also counts if it is strong throughout a shorter series, or ever ``certain`` Pa
        deep. Each is followed forwards and backwards from its deepest low, the deepest first.
        """
        seeds = [
            (row, int(low)) for row, marks in enumerate(strong) for low in np.flatnonzero(marks)
        ]
        seeds.sort(key=lambda seed: -self.lows[seed[0]].depth[seed[1]])
        tracks = []
        for row, low in seeds:
            if self._free[row][low]:
                track = self._follow(row, low, 1) | self._follow(row, low, -1)
                count = sum(strong[at][track[at]] for at in track)
                lasts = (count - 1) * self._step >= lasting or count == len(self.clock)
                if lasts or self.lows[row].depth[low] >= certain:
                    tracks.append(track)
        return sorted(tracks, key=min)

    def from_position(self, where: Array, clock: int, at_once: bool) -> Track:
        """The track of the storm that is known to be ``where`` at that time; it may be empty.

        Unless it is to be found ``at_once``, it may appear within the longest gap.
        """
        first = int(np.searchsorted(self.clock, clock))
        for row in range(first, len(self.clock)):
            hours = (self.clock[row] - clock) / HOUR
            if hours * HOUR > self._patience or (at_once and row > first):
                break
            away = distance(self.lows[row].where, where) / (SAME_STORM + _SWERVE * hours)
            low = self._choose(row, away, away - 0.3 * np.log(self.lows[row].depth))
            if low is not None:
                return self._follow(row, low, 1)
        return {}

    def _choose(self, row: int, away: Array, cost: Array) -> int | None:
        allowed = np.flatnonzero(self._free[row] & (away <= 1))
        return int(allowed[cost[allowed].argmin()]) if allowed.size else None

    def _follow(self, row: int, low: int, direction: int) -> Track:
        track, last = {row: low}, row
        self._free[row][low] = False
        for now in range(row + direction, len(self.clock) if direction > 0 else -1, direction):
            gap = abs(self.clock[now] - self.clock[last])
            if gap > self._patience and not (now - last == direction and gap <= DAY):
                break
            expected, reach = self._expect(track, last, gap)
            away = distance(self.lows[now].where, expected) / reach
            change = np.log(self.lows[now].depth / self.lows[last].depth[track[last]])
            found = self._choose(now, away, away + 0.3 * np.abs(change))
            if found is not None:
                track[now], last = found, now
                self._free[now][found] = False
        return track

    def _expect(self, track: Track, last: int, gap: int) -> tuple[Array, float]:
        """Where the storm should be ``gap`` seconds on, and how far in km it may be from there."""
        here = self.lows[last].where[:, track[last]]
        for earlier in reversed(track):
            if (span := abs(self.clock[last] - self.clock[earlier])) >= _MEMORY:
                before = self.lows[earlier].where[:, track[earlier]]
                return between(before, here, 1 + gap / span), self._wobble + _SWERVE * gap / HOUR
        return here, self._wobble + _SPEED * gap / HOUR
