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
from xdownscale.alerts.definitions import rule_of
from xdownscale.alerts.levels import LEVELS, SEVERITIES, UNKNOWN
from xdownscale.alerts.table import Spell

_DRY = 0.1  # of the mildest threshold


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
    in_force: Sequence[CapMessage],
    now: pd.Timestamp,
    infos_of: Callable[[Span], list[Element]],
    *,
    unknown: bool,
) -> Iterator[Span]:
    """The spans that no message in force describes, and all-clears for what is left over."""
    left, changed = {message: message.notices[0] for message in in_force}, []
    for span in _timeline(warnings, spells, in_force):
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
    warnings: xr.Dataset, spells: Sequence[Spell], in_force: Sequence[CapMessage]
) -> list[Span]:
    """The new run's levels, and the earlier ones wherever the run cannot rule them out."""
    spans = [Span(x.row["level"], x.row["onset"], x.row["end"], x) for x in spells]
    if not in_force:
        return spans
    notices = ((message, message.notices[0]) for message in in_force)
    earlier = [Span(old.level, old.onset, old.end, message) for message, old in notices]
    earlier.sort(key=lambda span: -LEVELS.index(span.level))
    edges = {edge for span in (*spans, *earlier) for edge in (span.onset, span.end)}
    edges |= {pd.Timestamp(start) for spell in spells for start in spell.steps["valid_from"]}
    opening, sighted = spans[0].onset, _first_sighted_step(warnings, spells[0])
    result: list[Span] = []
    for start, stop in pairwise(sorted(edges)):
        new, old = (
            next((span for span in side if span.onset <= start < span.end), None)
            for side in (spans, earlier)
        )
        blind = old is not None and old.onset < opening and start < sighted
        if (chosen := old if old and _stands(old, new, start, blind=blind) else new) is None:
            continue
        if result and (result[-1].level, result[-1].end) == (chosen.level, start):
            result[-1].end = stop
            result[-1].source = max(result[-1].source, chosen.source, key=_precedence)
        else:
            result.append(Span(chosen.level, start, stop, chosen.source))
    return result


def _first_sighted_step(warnings: xr.Dataset, first: Spell) -> pd.Timestamp:
    """The time from which a run can lower a warning that began before the run did.

    Until then the event may rest on a window that opened earlier, as when two thirds of a day's
    rain have fallen. That does not hold for a window's worst value, nor once the rain has stopped.
    """
    opening, own = first.row["onset"], warnings.isel(first.at)
    if "definition" not in own.coords:
        return opening
    rule = rule_of(own["definition"].item(), own["direction"].item(), "")[0]
    if rule.window is None or rule.statistic == ("max" if rule.sign > 0 else "min"):
        return opening
    total = rule.statistic == "sum" or (rule.statistic is None and rule.quantity.is_amount)
    trace = _DRY * np.fmax(np.fmin.reduce(own["threshold"].values), 0)
    if total and rule.sign > 0 and first.steps["value"][0] <= trace:
        return opening
    step = first.steps["valid_to"][0] - first.steps["valid_from"][0]
    return opening + rule.window - step


def _stands(old: Span, new: Span | None, time: pd.Timestamp, *, blind: bool) -> bool:
    """Whether the run is silent at a time, or lacks the data to lower the level in force."""
    if new is None or not isinstance(new.source, Spell):
        return True
    if LEVELS.index(old.level) <= LEVELS.index(new.level):
        return False
    if blind and old.level in SEVERITIES:
        return True
    steps = new.source.steps
    step = steps["valid_from"].searchsorted(time.to_datetime64(), "right") - 1
    possible = steps.get("possible_level", steps["level"])[step]
    return new.level == "unknown" or bool(possible - UNKNOWN >= LEVELS.index(old.level))


def _precedence(source: Spell | CapMessage) -> tuple[bool, float]:
    """The new run's words come before old ones, and of its spells the most extreme."""
    if isinstance(source, CapMessage):
        return False, 0
    return True, source.rule.sign * source.row["peak"]
