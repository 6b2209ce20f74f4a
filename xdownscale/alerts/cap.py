"""Warnings as messages of the OASIS Common Alerting Protocol, version 1.2."""

import hashlib
import re
from os import PathLike
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np
import pandas as pd
import xarray as xr

from xdownscale._support import atomic_path
from xdownscale.alerts.export import geometries, plain
from xdownscale.alerts.table import checked, findings, one_run, place_dim, spells
from xdownscale.errors import InputError, choices

NAMESPACE = "urn:oasis:names:tc:emergency:cap:1.2"
_STATUSES = ("Actual", "Exercise", "System", "Test", "Draft")
_SEVERITY = {"yellow": "Moderate", "orange": "Severe", "red": "Extreme", "unknown": "Unknown"}
_NOT_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")
_TOLERANCE = 0.002  # of a region's size: receivers refuse outlines of many thousand points


def to_cap(
    warnings: xr.Dataset,
    path: str | PathLike[str],
    *,
    sender: str | None = None,
    status: str = "Test",
    sent: Any = None,
    unknown: bool = True,
) -> list[Path]:
    """Write the warnings in `warning_table` as CAP 1.2 messages, and return their paths.

    Parameters
    ----------
    warnings
        The result of `warn` for regions or stations, from one forecast.
    path
        A folder, which gets a file for each warning; or a file ending in ``.xml``, which gets one
        message with an ``info`` block for each.
    sender
        Who issues the message, such as an e-mail address. ``"Actual"`` messages must have one.
    status
        ``"Test"``, ``"Draft"``, ``"Exercise"``, ``"System"`` or ``"Actual"``.
    sent
        The time of issue; now by default. A time without a zone is UTC.
    unknown
        Whether to report spells without enough data, with the severity ``Unknown``. Receivers
        take silence to mean no warning.

    Examples
    --------
    >>> import xdownscale as xd
    >>> rule = xd.Rule("tp", above={"red": "90 mm"}, window="6h")
    >>> warnings = xd.load_sample("florence").ews.warn(rule, regions={"coast": (-78, 34, -77, 35)})
    >>> paths = xd.to_cap(warnings, "messages")
    """
    if status not in _STATUSES:
        raise InputError(f"Unknown CAP status {status!r}. {choices(status, _STATUSES)}")
    if (sender is None and status == "Actual") or not re.fullmatch(r"[^\s,<&]+", sender or "-"):
        raise InputError(
            f"sender={sender!r} cannot issue a CAP message of status {status}. Pass your "
            "organisation's address, without spaces, commas, < or &."
        )
    warnings = one_run(checked(warnings))
    issued = _issue_time(sent)
    rows = [
        (at, row)
        for at, row in spells(warnings)
        if row["level"] != "none" and (unknown or row["level"] != "unknown")
    ]
    places, place = geometries(warnings, _TOLERANCE), str(place_dim(warnings))
    infos = [
        _info(warnings, row, at["rule"], issued, _area(row[place], places[at[place]]))
        for at, row in rows
    ]
    target, written = Path(path).expanduser(), []
    single = target.suffix.lower() == ".xml"
    for group in [infos] if single else [[info] for info in infos]:
        identifier, message = _alert(group, sender or "xdownscale", status, issued)
        written.append(target if single else target / f"{identifier}.xml")
        with atomic_path(written[-1]) as scratch:
            scratch.write_bytes(message)
    return written


def _issue_time(sent: Any) -> pd.Timestamp:
    try:
        stamp = pd.Timestamp.now("UTC") if sent is None else pd.Timestamp(sent)
        return (stamp.tz_convert(None) if stamp.tzinfo else stamp).floor("s")
    except (ValueError, TypeError) as error:
        raise InputError(
            f"sent={sent!r} is not a time. Write it like '2023-05-15T18:00'."
        ) from error


def _element(tag: str, *children: tuple[str, Any] | Element) -> Element:
    """An element whose children, in order, are elements or pairs of a tag and its text."""
    parent = Element(tag)
    for child in children:
        if isinstance(child, Element):
            parent.append(child)
        else:
            ElementTree.SubElement(parent, child[0]).text = _NOT_XML.sub("\ufffd", str(child[1]))
    return parent


def _alert(infos: list[Element], sender: str, status: str, sent: pd.Timestamp) -> tuple[str, bytes]:
    """The message and its identifier, which differs whenever the content does."""
    head = [("sender", sender), ("sent", _time(sent)), ("status", status)]
    head += [("msgType", "Alert"), ("scope", "Public")]
    if not infos:
        head.append(("note", "There are no warnings to report."))
    digest = hashlib.sha256(ElementTree.tostring(_element("alert", *head, *infos))).hexdigest()
    identifier = f"xdownscale-{sent:%Y%m%dT%H%M%S}-{digest[:16]}"
    alert = _element("alert", ("identifier", identifier), *head, *infos)
    alert.set("xmlns", NAMESPACE)
    ElementTree.indent(alert)
    return identifier, ElementTree.tostring(alert, "UTF-8", xml_declaration=True)


def _time(stamp: pd.Timestamp) -> str:
    """The standard writes UTC as -00:00, and refuses Z."""
    return plain(stamp).replace("+00:00", "-00:00")


def _info(
    warnings: xr.Dataset, row: dict[str, Any], rule: int, sent: pd.Timestamp, area: Element
) -> Element:
    level, where = row["level"], area.findtext("areaDesc")
    headline = f"{level.capitalize()} {row['hazard']} warning for {where}"
    certainty = "Likely" if row["probability"] > 0.5 else "Possible"
    if level == "unknown":
        headline, certainty = f"The {row['hazard']} level for {where} is unknown", "Unknown"
    sentences = [f"Rule: {warnings['criteria'].values[rule]}.", findings(row)]
    sentences += [str(warnings.attrs[key]) for key in ("comment",) if key in warnings.attrs]
    figures: dict[str, Any] = {
        key: plain(row.get(key)) for key in ("rule", "level", "probability") if key in row
    }
    figures |= {"history": warnings.attrs.get("history")}
    return _element(
        "info",
        ("language", "en"),
        ("category", "Met"),
        ("event", row["hazard"]),
        ("urgency", _urgency(row, sent)),
        ("severity", _SEVERITY[level]),
        ("certainty", certainty),
        ("onset", _time(row["onset"])),
        ("expires", _time(row["end"])),
        ("headline", headline),
        ("description", " ".join(sentences)),
        *(
            _element("parameter", ("valueName", key), ("value", value))
            for key, value in figures.items()
            if value is not None
        ),
        area,
    )


def _urgency(row: dict[str, Any], sent: pd.Timestamp) -> str:
    if row["level"] == "unknown":
        return "Unknown"
    if row["end"] < sent:
        return "Past"
    if row["onset"] <= sent:
        return "Immediate"
    return "Expected" if row["onset"] - sent <= pd.Timedelta(hours=1) else "Future"


def _area(name: Any, geometry: dict[str, Any]) -> Element:
    """CAP puts latitude first, and has no holes."""

    def pairs(points: Any) -> str:
        return " ".join(f"{lat:.5f},{lon:.5f}" for lon, lat in np.reshape(points, (-1, 2)))

    kind, coordinates = geometry["type"], geometry["coordinates"]
    if kind == "Point":
        return _element("area", ("areaDesc", name), ("circle", f"{pairs(coordinates)} 0"))
    polygons = [coordinates] if kind == "Polygon" else coordinates
    return _element("area", ("areaDesc", name), *(("polygon", pairs(p[0])) for p in polygons))
