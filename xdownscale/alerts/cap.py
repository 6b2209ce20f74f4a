"""Warnings as messages of the OASIS Common Alerting Protocol, version 1.2."""

import re
from collections.abc import Iterable, Iterator, Mapping
from datetime import tzinfo
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from xml.etree.ElementTree import Element

import pandas as pd
import xarray as xr

from xdownscale._support import atomic_path
from xdownscale.alerts.cap_areas import Areas
from xdownscale.alerts.cap_changes import references_for, spans_to_send
from xdownscale.alerts.cap_folder import Paths, add_messages, message_files, opened, read_messages
from xdownscale.alerts.cap_info import ByCase, InfoWriter, check_options
from xdownscale.alerts.cap_messages import (
    CapMessage,
    as_xml_text,
    atom_feed,
    in_utc,
    new_identifier,
)
from xdownscale.alerts.table import Spell, init_time_of, one_run, read_warnings, spells
from xdownscale.alerts.wording import time_zone
from xdownscale.errors import InputError, choices
from xdownscale.fields import times

_STATUSES = ("Actual", "Exercise", "System", "Test", "Draft")
#: A place and a rule.
_Topic = tuple[str, str]


def to_cap(
    warnings: xr.Dataset,
    path: str | PathLike[str],
    *,
    previous: Paths | None = None,
    sender: str | None = None,
    status: str = "Test",
    sent: Any = None,
    unknown: bool = True,
    max_age: times.Duration = "36h",
    feed: str | None = None,
    prefix: str = "xdownscale",
    sender_name: str | None = None,
    web: str | None = None,
    contact: str | None = None,
    timezone: str | tzinfo = "UTC",
    texts: Mapping[str, Mapping[str, Any]] | None = None,
    response: ByCase = "Monitor",
    parameters: Mapping[str, ByCase] | None = None,
    geocodes: Mapping[Any, Mapping[str, Any]] | None = None,
    radius: float | str = "5 km",
) -> list[Path]:
    """Write the warnings in `warning_table` as CAP 1.2 messages.

    Parameters
    ----------
    warnings
        The result of `warn` for regions or stations, from one forecast.
    path
        A folder, which gets a file for each warning. A file ending in ``.xml`` gets one message
        that holds them all, which the standard allows but most receivers do not.
    previous
        The folder or the files of the messages sent so far; usually ``path`` itself. A warning
        that has changed is then an update, one that has gone is an all-clear, and an unchanged one
        is not sent again. A warning stands wherever the new run lacks the data to lower it,
        as it does for a window that opened before the run began.
    sender
        Who issues the message, such as an e-mail address. ``"Actual"`` messages must have one.
    status
        ``"Test"``, ``"Draft"``, ``"Exercise"``, ``"System"`` or ``"Actual"``.
    sent
        The time of issue; now by default. A time without a zone is UTC.
    unknown
        Whether to report spells without enough data, with the severity ``Unknown``. Receivers
        take silence to mean no warning.
    max_age
        How long after its ``init_time`` a run may go out as ``"Actual"``.
    feed
        The name of an Atom feed to keep in the folder, or the whole address it is served at.
    prefix
        The start of each identifier, such as your organisation's WMO object identifier.
    sender_name, web, contact
        The sender's name for people, the address of a page with more, and how to get in touch.
    timezone
        The zone in which a warning's times are written, such as ``"Europe/Rome"``.
    texts
        For each language, its ``headline``, ``description``, ``instruction``, ``all_clear`` and
        ``unknown`` texts, and the ``words`` that translate levels, hazards and places. English,
        the default, needs none of them.
    response
        CAP's ``responseType``: one value, or a mapping by level or hazard.
    parameters
        Further parameters by name, each one value or a mapping by level or hazard.
    geocodes
        The codes of each place, like ``{"Marche": {"NUTS2": "ITI3"}}``.
    radius
        The distance round a station that its warning covers.

    Returns
    -------
    list of pathlib.Path
        The new messages.

    References
    ----------
    OASIS (2010). Common Alerting Protocol Version 1.2.

    Examples
    --------
    >>> import xdownscale as xd
    >>> rule = xd.Rule("tp", above={"red": "90 mm"}, window="6h")
    >>> warnings = xd.load_sample("florence").ews.warn(rule, regions={"coast": (-78, 34, -77, 35)})
    >>> paths = xd.to_cap(warnings, "messages", previous="messages")
    >>> xd.to_cap(warnings, "messages", previous="messages")
    []
    """
    target = Path(path).expanduser()
    single = target.suffix.lower() == ".xml"
    _check_issuer(sender, status, prefix, web)
    feed_name = _feed_name(feed)
    if single and (previous is not None or feed is not None):
        raise InputError(
            f"previous= and feed= need a file for each warning, not {path}. Pass a folder."
        )
    sender, texts = sender or "xdownscale", {"en": {}} if texts is None else texts
    check_options(texts, response, parameters or {}, unknown=unknown)

    warnings = one_run(read_warnings(warnings))
    issued, init_time = _issue_time(sent), init_time_of(warnings)
    start = pd.Timestamp(warnings["valid_from"].values.min())
    end = pd.Timestamp(warnings["valid_to"].values.max())
    if status == "Actual":
        _require_fresh(init_time, end, issued, max_age)
    # A run that is over can only be a rehearsal, which is judged from its own start.
    now = issued if (status == "Actual" or previous is not None) and issued < end else start
    author, areas = sender_name or sender, Areas(warnings, geocodes, radius)
    writer = InfoWriter(
        texts,
        response,
        parameters or {},
        author,
        web,
        contact,
        time_zone(timezone),
        areas,
        issued,
        init_time,
        warnings.attrs,
    )

    def message(infos: list[Element], references: list[str], context: list[str]) -> CapMessage:
        identifier = new_identifier(prefix, issued, infos, [sender, status, *context])
        return CapMessage(identifier, sender, issued, status, references, infos)

    if single:
        infos = [info for one, *_ in _changes(warnings, [], writer, now, unknown) for info in one]
        with atomic_path(target) as scratch:
            scratch.write_bytes(message(infos, [], []).to_xml())
        return [target]
    with opened(target) as written:
        earlier = read_messages([*message_files(previous, target), *written], sender, status)
        _require_newest(earlier.values(), issued, init_time if status == "Actual" else None)
        changes = _changes(warnings, earlier.values(), writer, now, unknown)
        written += add_messages(target, [message(*change) for change in changes])
        if feed is not None:
            listed = read_messages(message_files(target, target), sender, status)
            with atomic_path(target / feed_name) as scratch:
                scratch.write_bytes(atom_feed(listed, feed, author, issued))
    return written


def _changes(
    warnings: xr.Dataset,
    earlier: Iterable[CapMessage],
    writer: InfoWriter,
    now: pd.Timestamp,
    unknown: bool,
) -> Iterator[tuple[list[Element], list[str], list[str]]]:
    """The blocks and the references of each message to send, and its topic's earlier messages.

    These go into its identifier, so a warning that comes back is never taken for its first issue.
    """
    known = {message.identifier: message for message in earlier}
    replaced = {identifier for message in known.values() for identifier in message.replaced}
    past: dict[_Topic, list[str]] = {}
    latest: dict[_Topic, list[CapMessage]] = {}
    for identifier, message in sorted(known.items()):
        for notice in message.notices:
            past.setdefault((notice.place, notice.rule), []).append(identifier)
            if identifier in replaced or notice.level == "none":
                continue
            if len(message.notices) == 1:
                latest.setdefault((notice.place, notice.rule), []).append(message)
            elif notice.end > now:
                raise InputError(
                    f"The message {identifier} holds several warnings, so none can be updated "
                    "alone. Pass as previous= only messages that were written to a folder."
                )
    for topic, own in _by_topic(warnings).items():
        infos_of = partial(writer.infos, own[0])
        sent = latest.get(topic, [])
        for span in spans_to_send(warnings, own, sent, now, infos_of, unknown=unknown):
            yield infos_of(span), references_for(span, known, now), past.get(topic, [])


def _by_topic(warnings: xr.Dataset) -> dict[_Topic, list[Spell]]:
    topics: dict[_Topic, list[Spell]] = {}
    for spell in spells(warnings):
        place, rule = (as_xml_text(spell.row[dim]) for dim in spell.at)
        own = topics.setdefault((place, rule), [])
        if own and own[0].at != spell.at:
            raise InputError(f"Two places are called {place!r}. Give each a name of its own.")
        own.append(spell)
    return topics


def _check_issuer(sender: str | None, status: str, prefix: str, web: str | None) -> None:
    if status not in _STATUSES:
        raise InputError(f"Unknown CAP status {status!r}. {choices(status, _STATUSES)}")
    if (not sender and status == "Actual") or not re.fullmatch(r"[^\s,<&]+", sender or "-"):
        raise InputError(
            f"sender={sender!r} cannot issue a CAP message of status {status}. Pass your "
            "organisation's address, without spaces, commas, < or &."
        )
    if not re.fullmatch(r"\w([\w.-]*\w)?", prefix, re.ASCII):
        raise InputError(
            f"prefix={prefix!r} cannot begin an identifier and a file's name. Use letters and "
            "digits, with dots or dashes between them, like '2.49.0.1.578.0'."
        )
    if web is not None and not re.fullmatch(r"[a-z]+://\S+", web):
        raise InputError(f"web={web!r}; expected a whole address, like 'https://example.org/'.")


def _feed_name(feed: str | None) -> str:
    """The feed's file. Its links are relative to it, so it must lie beside the messages."""
    address = urlsplit(str(feed))
    name = address.path.rpartition("/")[2]
    if feed is not None and not (name.strip(".") and (address.netloc or name == feed)):
        raise InputError(
            f"feed={feed!r}; expected a name such as 'feed.atom', or the address at which that "
            "file of the folder is served."
        )
    return name


def _issue_time(sent: Any) -> pd.Timestamp:
    try:
        return in_utc(pd.Timestamp.now("UTC") if sent is None else sent)
    except (ValueError, TypeError) as error:
        raise InputError(
            f"sent={sent!r} is not a time. Write it like '2023-05-15T18:00'."
        ) from error


def _require_fresh(
    init_time: pd.Timestamp | None, end: pd.Timestamp, sent: pd.Timestamp, max_age: times.Duration
) -> None:
    stale = f"A stale run cannot go out as Actual at {sent} UTC"
    if end <= sent:
        raise InputError(f"{stale}: it ended at {end}. Fetch a newer one, or use status='Test'.")
    if init_time is not None and (sent - init_time).total_seconds() > times.duration(max_age):
        raise InputError(
            f"{stale}: it began at {init_time}, over max_age={max_age!r} before. Fetch a newer "
            "one, or raise max_age if your model runs less often."
        )


def _require_newest(
    earlier: Iterable[CapMessage], sent: pd.Timestamp, init_time: pd.Timestamp | None
) -> None:
    """Refuse to replace messages by ones that are older, or that come from an older run."""
    for message in earlier:
        if message.sent > sent:
            raise InputError(
                f"The previous message {message.identifier} was sent at {message.sent} UTC, after "
                f"this run's {sent}. Check sent= and the clock."
            )
        if init_time is not None and (message.init_time or init_time) > init_time:
            raise InputError(
                f"A stale run cannot go out as Actual: it began at {init_time}, and the run of "
                f"{message.init_time} has gone out already. Fetch the newest one."
            )
