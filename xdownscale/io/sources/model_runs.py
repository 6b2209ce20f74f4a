"""The one loop behind the forecast sources: choose a run, read its indexes, fetch its fields."""

import json
import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import xarray as xr

from xdownscale._support import require
from xdownscale.checks import require_memory
from xdownscale.errors import DownloadError
from xdownscale.fields.conventions import add_cf_metadata
from xdownscale.fields.quantities import quantity_named, split_level
from xdownscale.fields.times import Duration
from xdownscale.io.grib_messages import is_one_message
from xdownscale.io.sources import fetching
from xdownscale.io.sources.products import Product, RunField
from xdownscale.io.sources.run_fields import forecast_of
from xdownscale.models.downloads import cache_folder, cached, is_sound, is_url
from xdownscale.models.transfers import END, Failure, Mirrors, TransferError

LARGE = 200e6  # bytes: a download that is worth announcing
_USUAL_LENGTH = 1e6  # bytes, for the last field of a file, whose end NOAA's indexes do not give
_RECENT_RUNS = 8
_ESSENTIAL = ("t2m", "tp")
_WEATHER = (*_ESSENTIAL, "d2m", "u10", "v10", "gust", "elevation")
_log = logging.getLogger("xdownscale")


@dataclass(frozen=True)
class _Order:
    """What is wanted of a run. Variables that are not ``required`` are taken if it has them."""

    names: tuple[str, ...]
    required: tuple[str, ...]
    hours: tuple[int, ...]
    members: tuple[int, ...]

    def fields(self, name: str, hours: Iterable[int]) -> list[RunField]:
        members = (0,) if name == "elevation" else self.members
        return [RunField(name, hour, member) for hour in hours for member in members]


class _Address(NamedTuple):
    path: str
    span: range


def fetch_run(
    product: Product,
    servers: Callable[[], Mirrors],
    *,
    steps: int,
    step: Duration,
    init_time: Any,
    region: Any,
    variables: str | Sequence[str] | None,
    members: Any,
    source: str,
) -> xr.Dataset:
    """A run of a product, by the options of ``ifs`` and ``gfs``. ``servers`` is called last."""
    offered = [name for name in product.names if steps or not quantity_named(name).is_amount]
    usual = _WEATHER if steps else fetching.STATE
    names = fetching.wanted_names(
        variables or usual, lambda name: name in offered or bool(split_level(name)), offered
    )
    order = _Order(
        tuple(names),
        tuple(name for name in names if variables or name in _ESSENTIAL),
        product.lead_hours(steps, step),
        product.member_numbers(members),
    )
    if (box := fetching.box_to_fetch(region)) is not None:
        count = sum(len(order.fields(name, order.hours)) for name in names)
        remedy = "Ask for a smaller region, or for fewer members, steps or variables."
        require_memory(8 * count * fetching.cell_count(box), "That region's forecast", remedy)
    require("eccodes", "sources")
    if init_time is None:
        run = _newest_run(product, servers(), order)
    else:
        start = product.run_start(init_time, is_copy=is_url(source))
        run = _ServedRun(product, servers(), start, order)
    try:
        files = run.fetch()
    except TransferError as error:
        is_absent = error.failure == Failure.ABSENT
        advice = product.archive if is_absent else "The steps that did arrive are in the cache."
        raise DownloadError(f"{error} {advice}") from error
    result = forecast_of(product, files, order.hours, box)
    return add_cf_metadata(result, {"source": product.credit}, f"fetched {run}")


def _newest_run(product: Product, mirrors: Mirrors, order: _Order) -> "_ServedRun":
    """The newest whole run. One is passed over only when a file is known to be absent."""
    now = datetime.now(UTC).replace(tzinfo=None, minute=0, second=0, microsecond=0)
    for number in range(_RECENT_RUNS):
        start = now - timedelta(hours=now.hour % 6 + 6 * number)
        run = _ServedRun(product, mirrors, start, order, is_recent=True)
        try:
            run.contents()
        except TransferError as error:
            reason = str(error)
            if error.failure != Failure.ABSENT:
                raise DownloadError(
                    f"Could not get an answer on whether {run} exists, and an older run could be "
                    f"out of date. {reason} To go on without that answer, pass init_time=, or "
                    "source='google' for the newest run that this mirror has."
                ) from error
        else:
            return run
    raise DownloadError(
        f"No {product.name} run of the last two days reaches {order.hours[-1]} h. {reason}"
    )


class _ServedRun:
    """One run on the servers, and what is wanted of it.

    Mirrors lag behind a run that ``is_recent``, so the original alone can say that it is absent.
    """

    def __init__(
        self,
        product: Product,
        mirrors: Mirrors,
        start: datetime,
        order: _Order,
        *,
        is_recent: bool = False,
    ) -> None:
        self.product, self.mirrors, self.start, self.order = product, mirrors, start, order
        self.is_recent = is_recent
        self._folder = f"{product.name.lower().replace(' ', '-')}/{start:%Y%m%d%H}"
        self._receipt = fetching.cache_name(self._folder, "contents", order, ".json")
        self._indexes: dict[str, dict[tuple[str, int], range] | TransferError] = {}
        self._contents: dict[str, list[int]] = {}

    def __str__(self) -> str:
        return f"the {self.product.name} run of {self.start:%Y-%m-%d %H} UTC"

    def contents(self) -> dict[str, list[int]]:
        """The steps to fetch of each variable. An order that was met before needs no server."""
        if is_sound(receipt := cache_folder() / self._receipt):
            return json.loads(receipt.read_text())
        self._contents = self._contents or self._survey()
        return self._contents

    def fetch(self) -> dict[RunField, Path]:
        """The file of each field in the cache, whichever server gave it."""
        contents = self.contents()
        fields = [field for item in contents.items() for field in self.order.fields(*item)]
        files = {field: cache_folder() / self._cache_name(field) for field in fields}
        absent = [field for field in fields if not is_sound(files[field])]
        if addresses := self._complete(self._locate_all(absent)):
            self._announce([address.span for address in addresses.values()])
            steps: dict[tuple[int, int], dict[RunField, _Address]] = defaultdict(dict)
            for field, address in addresses.items():
                steps[field.hour, field.member][field] = address
            fetching.fetch_all(self._download, list(steps.values()), self.product.name)
        cached(self._receipt, lambda file: file.write_text(json.dumps(contents)))
        return files

    def _survey(self) -> dict[str, list[int]]:
        """Read every index. The last step comes first, as an unfinished run lacks it."""
        order, contents = self.order, {}
        self._locate(RunField(order.names[0], order.hours[-1], order.members[-1]))
        for name in order.names:
            hours = [0] if name == "elevation" else self.product.hours_within(name, order.hours)
            if name in self.product.maxima and not self._has_between(name, hours):
                hours = list(order.hours)
            contents[name] = hours
        found = self._locate_all([f for item in contents.items() for f in order.fields(*item)])
        for name in set(order.names) - set(order.required):
            holders = {f.member for f, address in found.items() if address and f.name == name}
            if holders < {field.member for field in found if field.name == name}:
                del contents[name]
        self._complete({field: place for field, place in found.items() if field.name in contents})
        return contents

    def _has_between(self, name: str, hours: list[int]) -> bool:
        """Whether the steps between the wanted ones are worth reading. A copy may lack them all."""
        between, member = set(hours) - set(self.order.hours), self.order.members[-1]
        try:
            probes = (self.order.hours[-1], min(between, default=hours[-1]))
            return all(self._locate(RunField(name, hour, member)) for hour in probes)
        except TransferError as error:
            if error.failure != Failure.ABSENT:
                raise
            return False

    def _complete(self, found: dict[RunField, _Address | None]) -> dict[RunField, _Address]:
        """The addresses, or an error if any field has none."""
        if absent := [field for field, address in found.items() if address is None]:
            hour, wanted = absent[0].hour, {field.name for field in found}
            names = sorted({field.name for field in absent if field.hour == hour})
            raise DownloadError(
                f"Step {hour} h of {self} has {len(wanted) - len(names)} of the {len(wanted)} "
                f"fields wanted: it lacks {', '.join(names)}. Choose others with variables=."
            )
        return {field: address for field, address in found.items() if address}

    def _locate_all(self, fields: list[RunField]) -> dict[RunField, _Address | None]:
        """Each step has a thread of its own, so that no index is read twice."""

        def of_step(hour: int) -> dict[RunField, _Address | None]:
            return {field: self._locate(field) for field in fields if field.hour == hour}

        steps = fetching.fetch_all(of_step, sorted({field.hour for field in fields}), "Indexes")
        return {field: address for step in steps for field, address in step.items()}

    def _locate(self, field: RunField) -> _Address | None:
        """Where a field is; None if its member's step is published without it."""
        is_published, reason = False, f"No file lists member {field.member}."
        for index_path, path in self.product.files(self.start, field.hour, field.member):
            index = self._index(index_path, field)
            if isinstance(index, TransferError):
                reason = str(index)
            elif span := index.get((field.name, field.member)):
                return _Address(path, span)
            else:
                is_published |= ("", field.member) in index
        if not is_published:
            raise self._failure(field, TransferError(reason, Failure.ABSENT))
        return None

    def _index(self, path: str, field: RunField) -> dict[tuple[str, int], range] | TransferError:
        """The bytes of each wanted name and member, or the error that says that the file is absent.

        The empty name stands for a member's other fields.
        """

        def parse(content: bytes) -> dict[tuple[str, int], range]:
            entries = self.product.read_index(content.decode(), field.hour, field.member)
            wanted = self.order.names
            return {(name * (name in wanted), member): span for name, member, span in entries}

        if path not in self._indexes:
            try:
                self._indexes[path] = self.mirrors.read(path, parse, trust_original=self.is_recent)
            except TransferError as error:
                if error.failure != Failure.ABSENT:
                    raise self._failure(field, error) from error
                self._indexes[path] = error
        return self._indexes[path]

    def _announce(self, spans: list[range]) -> None:
        """Refuse a download that cannot fit, and log the size of one that can."""
        size = sum(_USUAL_LENGTH if span.stop == END else len(span) for span in spans)
        fetching.require_room(size, f"This much of {self}")
        words = f"{size / 1e6:,.0f} MB in {len(spans):,} fields of {self}"
        level = logging.WARNING if size >= LARGE else logging.INFO
        _log.log(level, "Fetching %s into %s.", words, cache_folder())

    def _download(self, step: dict[RunField, _Address]) -> None:
        """One member's step. Nothing is written until all of it is here."""
        messages = {}
        for field, (path, span) in step.items():
            try:
                messages[field] = self.mirrors.read(path, _whole_message, span=span)
            except TransferError as error:
                raise self._failure(field, error) from error
        for field, content in messages.items():
            cached(self._cache_name(field), partial(Path.write_bytes, data=content))

    def _cache_name(self, field: RunField) -> str:
        return f"{self._folder}/{field.hour:03}h-{field.name}-{field.member:02}.grib2"

    def _failure(self, field: RunField, error: TransferError) -> TransferError:
        return TransferError(f"Could not get step {field.hour} h of {self}. {error}", error.failure)


def _whole_message(content: bytes) -> bytes:
    if not is_one_message(content):
        raise ValueError("it is not a GRIB message")
    return content
