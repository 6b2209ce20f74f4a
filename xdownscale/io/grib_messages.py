"""Finds the fields of a GRIB file and reads their keys, through ecCodes. No index is written."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from xdownscale._support import Array, require
from xdownscale.errors import InputError
from xdownscale.io.formats import naming_damage

#: The offset of a message in its file, the number of a field in it (NCEP packs u with v), and the
#: bytes that the field would take as a message of its own.
Place = tuple[int, int, int]

_LOCK = threading.Lock()  # whether ecCodes splits messages into fields is one global switch
_TYPES = {"": None, "int": int, "float": float}
_NO_DATA = float(np.finfo(np.float32).max)
_MOST_PADDING = 4096  # bytes
# ecCodes takes up to a millisecond to look each of these up in its tables.
_LOOKED_UP = ("cfVarName", "units", "typeOfLevel")
# By edition, the parts of a header that give its length, date, step and member: the first key of
# each, the bytes of that key, and those of the part.
_VARYING = {
    1: [("totalLength", 3, 3), ("yearOfCentury", 1, 5), ("P1", 1, 2)],
    2: [
        ("totalLength", 8, 8),
        ("year", 2, 7),
        ("forecastTime", 4, 4),
        ("perturbationNumber", 1, 1),
        ("yearOfEndOfOverallTimeInterval", 2, 7),
    ],
}


class GribKeys:
    """The keys of one field. Called with a key and a default, it is a ``Header``."""

    def __init__(self, handle: int) -> None:
        self.handle, self.eccodes = handle, require("eccodes", "grib")
        self._shared: dict[str, Any] = {}

    def __call__(self, key: str, default: Any = None) -> Any:
        value = self._shared[key] if key in self._shared else self._read(key)
        return default if value is None else value

    def _read(self, key: str) -> Any:
        name, _, kind = key.partition(":")
        try:
            if kind == "list":
                return self.eccodes.codes_get_array(self.handle, name, int).tolist()
            value = self.eccodes.codes_get(self.handle, name, _TYPES[kind])
        except self.eccodes.KeyValueNotFoundError:
            self._shared[key] = None
            return None
        if key in _LOOKED_UP:
            self._shared[key] = value
        missing = self.eccodes.CODES_MISSING_LONG, self.eccodes.CODES_MISSING_DOUBLE
        return None if value in missing else value

    def share(self, seen: dict[Any, dict[str, Any]]) -> None:
        """Take names, units and which keys are absent from a field that was ``seen`` before.

        That is one whose header has the same bytes, apart from its date, step and member.
        """
        if (edition := self("edition:int")) not in _VARYING:
            return
        end = self("offsetSection5:int") if edition == 2 else 8 + self("section1Length:int")
        header = bytearray(self.eccodes.codes_get_message(self.handle)[:end])
        for key, width, length in _VARYING[edition]:
            if (value := self(f"{key}:int")) is not None:
                first = self.eccodes.codes_get_offset(self.handle, key)
                if int.from_bytes(header[first : first + width]) == value:  # else it is computed
                    header[first : first + length] = bytes(length)
        self._shared = seen.setdefault((bytes(header), self("md5GridSection")), {})

    def array(self, key: str) -> Array:
        """An array in the order of storage, with NaN where there is no data."""
        self.eccodes.codes_set(self.handle, "missingValue", _NO_DATA)
        values = self.eccodes.codes_get_array(self.handle, key, float)
        values[values == _NO_DATA] = np.nan
        return values


@contextmanager
def grib_fields(path: Path, offset: int = 0) -> Iterator[Iterator[tuple[Place, GribKeys]]]:
    """The fields of a file from a byte on. Each one's keys can be read until the next is taken."""
    eccodes = require("eccodes", "grib")
    with _LOCK, naming_damage(path), path.open("rb") as file:
        file.seek(offset)
        eccodes.codes_grib_multi_support_on()
        fields = _each_field(file, eccodes)
        try:
            yield fields
        finally:
            fields.close()
            eccodes.codes_grib_multi_support_reset_file(file)
            eccodes.codes_grib_multi_support_off()


def _each_field(file: IO[bytes], eccodes: Any) -> Any:
    place = (-1, 0, 0)
    while (handle := eccodes.codes_grib_new_from_file(file)) is not None:
        try:
            keys = GribKeys(handle)
            offset = keys("offset:int")
            number = place[1] + 1 if offset == place[0] else 0
            place = offset, number, eccodes.codes_get_message_size(handle)
            yield place, keys
        finally:
            eccodes.codes_release(handle)


@contextmanager
def grib_field(path: Path, place: Place) -> Iterator[GribKeys]:
    """The keys of the field at a place that :func:`grib_fields` gave."""
    eccodes = require("eccodes", "grib")
    with _LOCK, naming_damage(path), path.open("rb", buffering=0) as file:
        file.seek(place[0])
        content = file.read(place[2])
        if is_one_message(content):
            handle = eccodes.codes_new_from_message(content)  # quicker than splitting it
            try:
                yield GribKeys(handle)
            finally:
                eccodes.codes_release(handle)
            return
    with grib_fields(path, place[0]) as fields:
        for (_, number, _), keys in fields:
            if number == place[1]:
                yield keys
                return
        raise EOFError("it has become shorter since it was opened")


def is_one_message(content: bytes) -> bool:
    """Whether bytes are one GRIB message, from its start to its end."""
    as_stated = content[7:8] == b"\1" or int.from_bytes(content[8:16]) == len(content)
    return as_stated and content.startswith(b"GRIB") and content.endswith(b"7777")


def require_whole_grib(path: Path) -> None:
    """Refuse a file that has lost messages. ecCodes skips whatever does not begin like one.

    Padding and bulletins' headings are allowed, and so is the last ``G`` that a download by byte
    ranges takes from the next message.
    """
    eccodes = require("eccodes", "grib")
    with _LOCK, naming_damage(path), path.open("rb") as file:
        spans = list(eccodes.codes_extract_offsets_sizes(str(path), eccodes.CODES_PRODUCT_GRIB))
        sizes, end = {size for _, size in spans}, 0
        for offset, size in [*spans, (path.stat().st_size, 0)]:
            if gap := offset - end:
                file.seek(end)
                spare = file.read(min(gap, _MOST_PADDING)).strip(b"\0")
                broken = spare.endswith((b"GR", b"GRI", b"GRIB", b"7777"))
                if broken or gap > _MOST_PADDING or any(gap % size == 0 for size in sizes):
                    raise InputError(
                        f"{path} has {gap:,} bytes from byte {end:,} that are no GRIB message. It "
                        "may be cut off or damaged: fetch or copy it again. If they are only "
                        "padding, remove them with ecCodes' grib_copy."
                    )
            end = offset + size
