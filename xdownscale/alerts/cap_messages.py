"""CAP messages as XML, and the Atom feed that lists them."""

import hashlib
import re
import uuid
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, tzinfo
from functools import cached_property
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote, urljoin
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import pandas as pd

from xdownscale.alerts.levels import LEVELS
from xdownscale.alerts.wording import local_time
from xdownscale.errors import InputError

_CAP, _ATOM = "urn:oasis:names:tc:emergency:cap:1.2", "http://www.w3.org/2005/Atom"
_NOT_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")
_LISTED_FOR = pd.Timedelta(hours=24)  # after a message was replaced or has expired


def element(tag: str, *children: tuple[str, Any] | Element) -> Element:
    """An element whose children are elements, or pairs of a tag and a text that is not None."""
    parent = Element(tag)
    for child in children:
        if isinstance(child, Element):
            parent.append(child)
        elif child[1] is not None:
            ElementTree.SubElement(parent, child[0]).text = as_xml_text(child[1])
    return parent


def as_xml_text(value: Any) -> str:
    """A value as a reader of the message will find it."""
    return _NOT_XML.sub("\ufffd", str(value)).replace("\r", "\n")


def cap_time(stamp: pd.Timestamp, zone: tzinfo = UTC) -> str:
    """The standard writes UTC as -00:00, and refuses Z."""
    return local_time(stamp, zone).isoformat(timespec="seconds").replace("+00:00", "-00:00")


def in_utc(time: Any) -> pd.Timestamp:
    """A time as whole seconds of UTC, without a zone."""
    stamp = pd.Timestamp(time)
    if pd.isna(stamp):
        raise ValueError("a time is missing")
    return (stamp.tz_convert(None) if stamp.tzinfo else stamp).floor("s")


@dataclass(frozen=True)
class Notice:
    """What a message says of one place under one rule. Its level is "none" in an all-clear.

    ``details`` are what else receivers act on: the certainty, the extent and the area.
    """

    place: str
    rule: str
    level: str
    onset: pd.Timestamp
    end: pd.Timestamp
    details: tuple[Any, ...]

    @classmethod
    def of(cls, info: Element) -> Self | None:
        """Read an ``info`` block; None if this library did not write it."""
        named = parameters_of(info)
        if "rule" not in named or named.get("level") not in LEVELS:
            return None
        place = named.get("place", info.findtext("area/areaDesc", ""))
        onset, end = (in_utc(info.findtext(tag)) for tag in ("onset", "expires"))
        shapes = [x.text for x in info.iter() if x.tag in ("polygon", "circle")]
        codes = [x.text for x in info.findall("area/geocode/value")]
        details = (info.findtext("certainty"), named.get("extent"), *shapes, *codes)
        return cls(place, named["rule"], named["level"], onset, end, details)


def parameters_of(info: Element) -> dict[str, str]:
    """The parameters of an ``info`` block, by name."""
    return {x.findtext("valueName", ""): x.findtext("value", "") for x in info.findall("parameter")}


@dataclass(frozen=True, eq=False)
class CapMessage:
    """One CAP message. ``references`` has the ``reference`` of each that it replaces."""

    identifier: str
    sender: str
    sent: pd.Timestamp
    status: str
    references: Sequence[str]
    infos: Sequence[Element]

    @classmethod
    def read(cls, path: Path) -> Self | None:
        """Read a file; None if it is other XML, such as a feed."""
        try:
            alert = ElementTree.parse(path).getroot()
            if alert.tag != f"{{{_CAP}}}alert":
                return None
            for part in alert.iter():
                part.tag = part.tag.rpartition("}")[2]
            tags = "identifier", "sender", "sent", "status", "references"
            identifier, sender, sent, status, references = (alert.findtext(x, "") for x in tags)
            infos = [] if alert.findtext("msgType") == "Cancel" else alert.findall("info")
            message = cls(identifier, sender, in_utc(sent), status, references.split(), infos)
            _ = message.notices
        except (ElementTree.ParseError, ValueError) as error:
            raise InputError(
                f"{path} is not a whole CAP message ({error}), so the warnings in force are not "
                "known. Restore the file, or move it away."
            ) from error
        return message

    @cached_property
    def notices(self) -> list[Notice]:
        """What it says: one notice, unless it was written as a single ``.xml`` file."""
        return list(dict.fromkeys(filter(None, map(Notice.of, self.infos))))

    @property
    def init_time(self) -> pd.Timestamp | None:
        """The start of the run that it comes from, if it says."""
        run = parameters_of(self.infos[0]).get("init_time") if self.notices else None
        return in_utc(run) if run else None

    @property
    def reference(self) -> str:
        """How later messages name it."""
        return f"{self.sender},{self.identifier},{cap_time(self.sent)}"

    @property
    def replaced(self) -> list[str]:
        """The identifiers in its references."""
        return [identifier_in(reference) for reference in self.references]

    def to_xml(self) -> bytes:
        """The whole file."""
        alert = element(
            "alert",
            ("identifier", self.identifier),
            ("sender", self.sender),
            ("sent", cap_time(self.sent)),
            ("status", self.status),
            ("msgType", "Update" if self.references else "Alert"),
            ("scope", "Public"),
            ("note", None if self.infos else "There are no warnings to report."),
            ("references", " ".join(self.references) or None),
            *self.infos,
        )
        return _document(alert, _CAP)


def identifier_in(reference: str) -> str:
    """The middle of ``sender,identifier,sent``."""
    return reference.partition(",")[2].partition(",")[0]


def new_identifier(
    prefix: str, sent: pd.Timestamp, infos: Iterable[Element], context: Iterable[str]
) -> str:
    """An identifier that differs whenever the content or the context does."""
    words = [*context, *(text for info in infos for text in info.itertext())]
    digest = hashlib.sha256("\0".join(words).encode()).hexdigest()
    return f"{prefix}.{sent:%Y%m%d%H%M%S}.{digest[:16]}"


def atom_feed(files: dict[Path, CapMessage], address: str, author: str, now: pd.Timestamp) -> bytes:
    """The feed, at ``address``, of the messages in force and of those that lately were."""
    newest_first = sorted(files.items(), key=lambda one: (one[1].sent, one[0]), reverse=True)
    replaced = {name: message.sent for _, message in newest_first for name in message.replaced}
    entries = []
    for path, message in newest_first:
        end = max([message.sent, *(notice.end for notice in message.notices)])
        if min(end, replaced.get(message.identifier, end)) + _LISTED_FOR > now:
            info = message.infos[0] if message.infos else Element("info")
            link = {"type": "application/cap+xml", "href": urljoin(address, quote(path.name))}
            entry = element(
                "entry",
                ("id", _urn(message.reference)),
                ("title", info.findtext("headline", message.identifier)),
                ("updated", f"{message.sent.isoformat()}Z"),
                Element("link", link, rel="alternate"),
                ("summary", info.findtext("description")),
            )
            entries.append(entry)
    feed = element(
        "feed",
        ("id", _urn(f"{author} {address}")),
        ("title", f"Warnings from {author}"),
        ("updated", f"{(newest_first[0][1].sent if files else now).isoformat()}Z"),
        element("author", ("name", author)),
        Element("link", rel="self", href=address),
        *entries,
    )
    return _document(feed, _ATOM)


def _urn(name: str) -> str:
    return uuid.uuid5(uuid.NAMESPACE_URL, name).urn


def _document(root: Element, namespace: str) -> bytes:
    root.set("xmlns", namespace)
    ElementTree.indent(root)
    text = ElementTree.tostring(root, "unicode")
    return f"<?xml version='1.0' encoding='UTF-8'?>\n{text}".encode()
