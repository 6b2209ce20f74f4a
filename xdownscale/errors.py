"""The library's errors. Each derives from one base and from the matching built-in."""

import difflib
from collections.abc import Iterable


class XDownscaleError(Exception):
    """Base of every error that the library raises on purpose."""


class InputError(XDownscaleError, ValueError):
    """An argument or a file cannot be used as it is."""


class UnitsError(InputError):
    """Units are absent, unknown, or contradicted by the values."""


class GridError(InputError):
    """Coordinates are absent, or do not fit the model or the other object."""


class IntervalError(InputError):
    """The times, or the intervals that values cover, are unknown or do not match."""


class MissingVariableError(InputError, KeyError):
    """A variable that the job needs is absent."""

    __str__ = Exception.__str__  # KeyError would quote the message


class ModelError(XDownscaleError, ValueError):
    """A model is unknown, untrained, of the wrong kind, or stored in a file that is unsound."""


class MissingFileError(XDownscaleError, FileNotFoundError):
    """A path or pattern names no file."""


class DownloadError(XDownscaleError, OSError):
    """A remote file could not be fetched whole."""


class TooLargeError(XDownscaleError, MemoryError):
    """A request is past a documented limit."""


class MissingExtraError(XDownscaleError, ImportError):
    """An optional dependency is not installed."""


def choices(found: object, valid: Iterable[str]) -> str:
    """Word the valid names for an error message, with the nearest one first."""
    names = sorted(valid)
    near = difflib.get_close_matches(str(found), names, n=1)
    hint = f"Did you mean {near[0]!r}? " if near else ""
    return f"{hint}Choose from: {', '.join(names)}."
