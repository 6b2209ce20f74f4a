"""Checks of the options that many functions share."""

from numbers import Integral

from xdownscale.errors import InputError


def require_shares(**options: float) -> None:
    """Refuse an option that is not between 0 and 1."""
    for name, value in options.items():
        if not 0 < value < 1:
            raise InputError(f"{name}={value!r} is not between 0 and 1. Write it like 0.95.")


def require_counts(**options: object) -> None:
    """Refuse an option that is not a whole number above zero."""
    for name, value in options.items():
        if not isinstance(value, Integral) or isinstance(value, bool) or value < 1:
            raise InputError(f"{name}={value!r} is not a count. Give a whole number, 1 or more.")
