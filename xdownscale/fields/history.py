"""The record that a result keeps of how it was made."""

from collections.abc import Mapping
from typing import Any

from xdownscale._version import __version__

CONVENTIONS = "CF-1.11"


def with_history(attrs: Mapping[Any, Any], step: str) -> dict[Any, Any]:
    """Global attributes with ``step`` added to ``history``. No clock time, so reruns are equal."""
    lines = [str(attrs["history"])] if attrs.get("history") else []
    history = "\n".join([*lines, f"xdownscale {__version__}: {step}"])
    return {**attrs, "Conventions": CONVENTIONS, "history": history}
