"""The report: one HTML file that needs nothing else."""

import base64
import hashlib
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from datetime import tzinfo
from functools import cache
from os import PathLike
from pathlib import Path
from typing import Any
from warnings import catch_warnings

import dask
import numpy as np
import xarray as xr

from xdownscale._support import atomic_path, require
from xdownscale._version import __version__
from xdownscale.alerts import wording
from xdownscale.alerts.levels import level_name, worst_level
from xdownscale.alerts.standing import with_standing
from xdownscale.alerts.table import one_run, read_warnings
from xdownscale.errors import InputError, TooLargeError
from xdownscale.fields import times
from xdownscale.fields.containers import as_dataset
from xdownscale.fields.conventions import provenance
from xdownscale.ops.space import Space
from xdownscale.plotting import bulletin, frames, layers
from xdownscale.plotting.atlas import Atlas, is_mapped
from xdownscale.plotting.bulletin import Hazard
from xdownscale.plotting.canvas import LEVEL_COLOURS
from xdownscale.plotting.clock import Clock, TimeSpans
from xdownscale.plotting.layers import Layer
from xdownscale.plotting.maps import MAX_NAMES
from xdownscale.verification.table import scorecard

MAX_STEPS = 400
_FOLDER = Path(__file__).parent
_CREDITS = ("title", "source", "credit", "licence", "license", "comment", "history")


def report(
    path: str | PathLike[str],
    *,
    forecast: xr.Dataset | xr.DataArray | None = None,
    warnings: xr.Dataset | None = None,
    scores: xr.Dataset | None = None,
    previous: xr.Dataset | None = None,
    title: str = "Early warning report",
    timezone: str | tzinfo = "UTC",
) -> Path:
    """Write a bulletin as one HTML page that works offline.

    It opens on the worst warning, a map of the worst level, and each hazard by place and day.
    Then come what changed, the list of warnings, each place's series, the maps of each time,
    the scorecard and the provenance. Lazy inputs are computed together, once.

    Parameters
    ----------
    path
        The file to write. It is replaced only once the page is complete.
    forecast
        One forecast or series, of at most 400 steps. It gives the maps of each rule's window and
        of its chances, and of each variable; of an ensemble, the mean.
    warnings
        The result of `warn`.
    scores
        The result of `verify`. A ``title`` attribute is shown above its table.
    previous
        The warnings of the last run, to say what changed. Rules and places are matched by name.
        As in `warn`, a warning stands wherever this run lacks the data to lower it.
    title
        The page's heading.
    timezone
        The zone of the page's times and days, such as ``"Europe/Rome"``.

    Returns
    -------
    pathlib.Path
        The file that was written.

    Examples
    --------
    >>> import xdownscale as xd
    >>> forecast = xd.load_sample("north-italy-gfs")
    >>> warnings = forecast.ews.warn(xd.Rule("gust", above={"yellow": "50 km/h"}))
    >>> path = xd.report("wind.html", forecast=forecast, warnings=warnings, timezone="Europe/Rome")
    """
    given = {"Forecast": forecast, "Warnings": warnings, "Scores": scores}
    parts = {name: as_dataset(data) for name, data in given.items() if data is not None}
    if not parts:
        raise InputError("There is nothing to report. Pass forecast=, warnings= or scores=.")
    if previous is not None and warnings is None:
        raise InputError("previous= is compared with this run's warnings. Pass warnings= too.")
    template, clock = _template(), Clock(wording.time_zone(timezone))
    fields, rules = [], {}
    if forecast is not None:
        data = layers.read_forecast(forecast)
        _require_few_steps(data.sizes[times.time_axis(data)])
        fields = list(layers.field_layers(data))
        if (stamps := np.asarray(times.valid_times(data))).dtype.kind == "O":
            clock = replace(clock, like=stamps)
        if isinstance(warnings, xr.Dataset):
            rules = dict(layers.rule_layers(data, warnings))
    reasons = {number: why for number, why in rules.items() if isinstance(why, str)}
    drawn = [*(one for one in rules.values() if isinstance(one, Layer)), *fields]

    warnings, previous, scores, *values = dask.compute(
        warnings, previous, scores, *(layer.values for layer in drawn)
    )
    drawn = [replace(layer, values=held) for layer, held in zip(drawn, values, strict=True)]
    by_rule = dict(zip((number for number in rules if number not in reasons), drawn, strict=False))
    warnings, previous = (
        x if x is None else one_run(read_warnings(x)) for x in (warnings, previous)
    )
    if warnings is not None and previous is not None and "standing" not in warnings:
        warnings = with_standing(warnings, previous)
    hazards = _hazards(warnings)
    page = _timed_part(warnings, hazards, by_rule, drawn[len(by_rule) :], clock)
    script = (_FOLDER / "report.js").read_text(encoding="utf-8")
    text = template.render(
        page,
        title=str(title),
        clock=clock,
        start=_start(*parts.values()),
        notes=dict.fromkeys(_notes(parts)),
        reasons=reasons,
        changes=None if previous is None else bulletin.changes(hazards, _hazards(previous)),
        previous_start=None if previous is None else _start(previous),
        scores=None if scores is None else _scores(scores),
        credits={name: _credits(part) for name, part in parts.items()},
        script=script,
        digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    with atomic_path(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="\n")
    return Path(path).expanduser()


@cache
def _template() -> Any:
    """The page's template, which escapes all that it is given."""
    jinja2 = require("jinja2", "plot")
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_FOLDER),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    environment.tests["known"] = lambda value: not np.isnan(value)
    environment.filters.update(
        percent=wording.percent,
        reaching=wording.reaching,
        level=level_name,
        seconds=lambda time: int(times.seconds(time.to_datetime64())),
        sentence=lambda words: words[:1].upper() + words[1:],
        tally=lambda items: Counter(items).items(),
    )
    environment.globals.update(
        colours=LEVEL_COLOURS, version=__version__, whole_area=bulletin.WHOLE_AREA, zip=zip
    )
    return environment.get_template("report.html")


def _require_few_steps(count: int) -> None:
    if count > MAX_STEPS:
        raise TooLargeError(
            f"The maps would have {count} steps, and the limit is {MAX_STEPS}. Select the "
            "period of interest in the forecast and the warnings, with sel(time=slice(...))."
        )


def _hazards(warnings: xr.Dataset | None) -> list[Hazard]:
    if warnings is None:
        return []
    named = bulletin.by_place(warnings)
    return [Hazard(named, number) for number in range(named.sizes["rule"])]


def _timed_part(
    warnings: xr.Dataset | None,
    hazards: list[Hazard],
    by_rule: Mapping[int, Layer],
    fields: list[Layer],
    clock: Clock,
) -> dict[str, Any]:
    """All that the template needs for the warnings and the maps."""
    page: dict[str, Any] = {"hazards": [], "atlas": None, "fields": [], "data": None}
    if not hazards and not fields:
        return page
    drawn = [*by_rule.values(), *fields]
    steps = [one.steps for one in hazards] + [one.steps for one in drawn]
    moments = TimeSpans.shared(steps)
    mapped = warnings if warnings is not None and is_mapped(warnings) else None
    maps: dict[int, list[Any]] = {hazard.number: [] for hazard in hazards}
    if mapped is not None or drawn:
        _require_few_steps(max(one.start.size for one in steps))
        atlas = page["atlas"] = Atlas(mapped, drawn, moments, clock)
        maps = {one.number: atlas.of_hazard(one, by_rule.get(one.number)) for one in hazards}
        page["fields"] = [atlas.of_field(layer) for layer in fields]
    page |= {"maps": maps, "moments": moments, "moment": 0, "place": 0}
    page["data"] = {
        "start": moments.start.tolist(),
        "end": moments.end.tolist(),
        "when": list(map(clock.span, moments.start, moments.end)),
        "hazards": [one.series() | {"at": one.steps.during(moments).tolist()} for one in hazards],
        "pictures": page["atlas"].view.pictures if page["atlas"] else [],
    }
    if hazards:
        page |= _overview(hazards, page["atlas"], moments, clock)
        page["data"]["days"] = [[int(t), clock.day(t)] for t in clock.days(moments).start]
    return page


def _overview(
    hazards: list[Hazard], atlas: Atlas | None, moments: TimeSpans, clock: Clock
) -> dict[str, Any]:
    """The first screen. The page opens on the place and the time of the worst warning."""
    hazards = sorted(hazards, key=lambda hazard: -hazard.seriousness.max())
    worst, top = hazards[0], worst_level(np.array([one.top for one in hazards]), 0)
    place, whole = int(worst.seriousness.argmax()), TimeSpans.shared(one.steps for one in hazards)
    onset = worst.steps.start[np.argmax(worst.level[place] == worst.top[place])]
    paths, labels = atlas.places() if atlas else ([], [])
    order = np.argsort(top, kind="stable")[: len(paths)].tolist()
    named = order if len(order) <= MAX_NAMES else [n for n in order if top[n] > 0]
    return {
        "hazards": hazards,
        "days": clock.days(whole),
        "top": top,
        "shapes": [(number, paths[number]) for number in order],
        "names": [(number, *labels[number]) for number in named if len(named) <= MAX_NAMES],
        "place": place,
        "moment": int(np.searchsorted(moments.start, onset)),
    }


def _start(*parts: xr.Dataset) -> int | None:
    """The time at which a run started, if the first of its parts says."""
    start = parts[0].coords.get("init_time")
    return None if start is None or start.size != 1 else times.seconds(start).item()


def _notes(parts: Mapping[str, xr.Dataset]) -> Iterator[str]:
    """What a reader must know before relying on the page."""
    for data in parts.values():
        found = provenance({"": data})
        if "coarsened_by" in found or "coarsened_by" in data.attrs:
            yield "Made from coarsened data, which lacks the errors of a real forecast."
        if "comment" in found:
            yield found["comment"]
    if "Warnings" in parts and "comment" in parts["Warnings"].attrs:
        yield str(parts["Warnings"].attrs["comment"])


def _scores(scores: xr.Dataset) -> dict[str, Any]:
    pictures, dims = list(frames.score_pictures(scores)), Space.of(scores).dims
    if dims:  # Dataset.median would have numbagg compile for a minute, where it is installed
        with catch_warnings(action="ignore", category=RuntimeWarning):
            scores = scores.reduce(np.nanmedian, dims, keep_attrs=True)
    card = scorecard(scores)
    if card.shape[1] == 1 and card.index.nlevels == 3:  # lead times read better across
        card = card.iloc[:, 0].unstack(sort=False, fill_value="")
    return {
        "title": scores.attrs.get("title"),
        "median": bool(dims),
        "headings": [*card.index.names, *card.columns],
        "rows": [[*index, *row] for index, row in zip(card.index, card.values, strict=True)],
        "pictures": pictures,
    }


def _credits(data: xr.Dataset) -> dict[str, Any]:
    attrs = next(iter(data.values())).attrs | data.attrs if len(data) == 1 else data.attrs
    return {key: attrs[key] for key in _CREDITS if attrs.get(key)}
