"""What must be sent so that the messages in force say what a new run says.

Everything here is about one place under one rule.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from xml.etree.ElementTree import Element

import numpy as np
import pandas as pd
import xarray as xr

from xdownscale.alerts.cap_messages import CapMessage, Notice, identifier_in
from xdownscale.alerts.levels import LEVELS, SEVERITIES, UNKNOWN
from xdownscale.alerts.standing import NOWHERE, has_weighed, standing_steps, what_a_run_knows
from xdownscale.alerts.table import Spell


@dataclass
class Span:
    """A time at one level, which one message covers.

    Its words come from ``source``: a spell of the new run, or an earlier message that stands
    or that an all-clear withdraws. ``replaces`` are the messages in force that it ends.
    """

    level: str
    onset: pd.Timestamp
    end: pd.Timestamp
    source: Spell | CapMessage
    replaces: list[CapMessage] = field(default_factory=list)

    def distance(self, notice: Notice) -> pd.Timedelta:
        """The time between the two, which is negative if they overlap."""
        return max(self.onset, notice.onset) - min(self.end, notice.end)


def spans_to_send(
    warnings: xr.Dataset,
    spells: Sequence[Spell],
    latest: Sequence[CapMessage],
    now: pd.Timestamp,
    infos_of: Callable[[Span], list[Element]],
    *,
    unknown: bool,
) -> Iterator[Span]:
    """The spans that no message in force describes, and all-clears for what is left over.

    ``latest`` are the warnings that no message has replaced, with those that have expired.
    """
    left, changed = {x: x.notices[0] for x in latest if x.notices[0].end > now}, []
    for span in _timeline(warnings, spells, latest, now):
        if span.level == "none" or span.end <= now:
            continue
        silent = span.level == "unknown" and not unknown
        same = [
            message
            for message, old in left.items()
            if old.level == span.level
            and (_overlap(span, old) if silent else _says(old, span, now, infos_of))
        ]
        left = {message: old for message, old in left.items() if message not in same}
        if not (same or silent):
            changed.append(span)

    cleared: dict[tuple[str, pd.Timestamp, pd.Timestamp], Span] = {}
    for message, old in left.items():
        heirs = [span for span in changed if _overlap(span, old)]
        if not heirs and (issued := [span for span in changed if span.level in SEVERITIES]):
            heirs = [min(issued, key=lambda span: span.distance(old))]  # it has moved in time
        if not heirs:
            clear = Span("none", old.onset, old.end, message)
            heirs = [cleared.setdefault((old.level, old.onset, old.end), clear)]
        for span in heirs:
            span.replaces.append(message)
    yield from (*changed, *cleared.values())


def references_for(span: Span, earlier: dict[str, CapMessage], now: pd.Timestamp) -> list[str]:
    """The messages that a span replaces, and those before them that have not expired.

    A receiver that missed one update must still learn that the message before it is over.
    """

    def expired(reference: str) -> bool:
        message = earlier.get(identifier_in(reference))
        return message is not None and all(notice.end <= now for notice in message.notices)

    chains = (x for message in span.replaces for x in (*message.references, message.reference))
    return [reference for reference in dict.fromkeys(chains) if not expired(reference)]


def _overlap(span: Span, notice: Notice) -> bool:
    return span.distance(notice) < pd.Timedelta(0)


def _says(
    old: Notice, span: Span, now: pd.Timestamp, infos_of: Callable[[Span], list[Element]]
) -> bool:
    """Whether a notice of the span's level says the same of the time from ``now`` on."""
    if (max(old.onset, now), old.end) != (max(span.onset, now), span.end):
        return False
    new = Notice.of(infos_of(span)[0])
    return new is not None and new.details == old.details


def _timeline(
    warnings: xr.Dataset, spells: Sequence[Spell], latest: Sequence[CapMessage], now: pd.Timestamp
) -> list[Span]:
    """The new run's levels, and the earlier ones wherever the run cannot rule them out."""
    spans = [Span(x.row["level"], x.row["onset"], x.row["end"], x) for x in spells]
    notices = ((message, message.notices[0]) for message in latest)
    earlier = [Span(old.level, old.onset, old.end, message) for message, old in notices]
    earlier.sort(key=lambda span: -LEVELS.index(span.level))
    if not (in_force := [span for span in earlier if span.end > now]):
        return spans
    edges = {edge for span in (*spans, *earlier) for edge in (span.onset, span.end)}
    edges |= {pd.Timestamp(start) for spell in spells for start in spell.steps["valid_from"]}
    within = sorted(edge for edge in edges if spans[0].onset <= edge < spans[-1].end)
    # The last run's warnings are a finer record than its messages, so they decide if given.
    settled = all(has_weighed(warnings, message.init_time) for message in latest)
    standing = {} if settled else _standing(warnings.isel(spells[0].at), earlier, within)
    result: list[Span] = []
    for start, stop in pairwise(sorted(edges)):
        if (chosen := standing.get(start) or _at(spans, start) or _at(in_force, start)) is None:
            continue
        if result and (result[-1].level, result[-1].end) == (chosen.level, start):
            result[-1].end = stop
            result[-1].source = max(result[-1].source, chosen.source, key=_precedence)
        else:
            result.append(Span(chosen.level, start, stop, chosen.source))
    return result


def _at(spans: Sequence[Span], time: pd.Timestamp) -> Span | None:
    return next((span for span in spans if span.onset <= time < span.end), None)


def _standing(
    own: xr.Dataset, earlier: Sequence[Span], moments: list[pd.Timestamp]
) -> dict[pd.Timestamp, Span | None]:
    """The earlier warning that stands from each of some moments, which begin with the run."""
    old = [_at(earlier, time) for time in (moments[0] - pd.Timedelta("1s"), *moments)]
    levels = np.array([LEVELS.index(x.level) + UNKNOWN if x else 0 for x in old])
    steps = own["valid_from"].values.searchsorted(pd.DatetimeIndex(moments).values, "right") - 1
    found = standing_steps(levels, *(one.values[steps] for one in what_a_run_knows(own)))
    return {time: old[at] for time, at in zip(moments, found, strict=True) if at != NOWHERE}


def _precedence(source: Spell | CapMessage) -> tuple[bool, float]:
    """The new run's words come before old ones, and of its spells the most extreme."""
    if isinstance(source, CapMessage):
        return False, 0
    return True, source.rule.sign * source.row["peak"]
