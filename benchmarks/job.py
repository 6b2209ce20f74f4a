"""What a case is made of."""

import random
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

CASES: dict[str, Callable[["Setting"], "Job"]] = {}


def case(name, /, **arguments):
    """Register a function of a `Setting`, and of these arguments, that gives a `Job`."""

    def register(build):
        CASES[name] = lambda setting: build(setting, **arguments)
        return build

    return register


@dataclass
class Setting:
    """A scale of 0 is tiny. At other scales, the seed moves each length by up to a tenth."""

    scale: float
    seed: int
    device: str
    folder: Path

    def fixed(self, usual, tiny):
        """A length that does not grow with the scale."""
        jitter = random.Random(f"{self.seed} {usual}").uniform(0.9, 1.1)
        return round(usual * jitter) if self.scale else tiny

    def long(self, usual, tiny):
        """The one length that grows with the scale."""
        return max(1, round(self.fixed(usual, tiny) * (self.scale or 1)))

    def wide(self, usual, tiny):
        """A side of an area that grows with the scale."""
        return round(self.fixed(usual, tiny) * (self.scale or 1) ** 0.5)


@dataclass
class Job:
    """``function(data, *arguments, **options)``, and other tools' ways to do the same.

    Attributes
    ----------
    chunks
        How ``data`` is chunked for dask; None if the function is eager.
    peers
        Each imports its tool when called. Past ``peers_up_to``, they are too slow to wait for.
    agrees
        Given our result and a peer's, raises if they differ.
    """

    function: Callable[..., Any]
    data: Any
    arguments: tuple = ()
    options: dict = field(default_factory=dict)
    chunks: dict | None = None
    peers: dict[str, Callable[[], Any]] = field(default_factory=dict)
    peers_up_to: float = 10
    agrees: Callable[[Any, Any], None] | None = None

    def routes(self):
        """The ways in which users make this call; the first is the usual one."""
        name, found = self.function.__name__, {}
        if hasattr(getattr(self.data, "ews", None), name):
            found["accessor"] = lambda: getattr(self.data.ews, name)(
                *self.arguments, **self.options
            )
        found["function"] = lambda: self.function(self.data, *self.arguments, **self.options)
        if self.chunks is not None:
            lazy = self.data.chunk(self.chunks)
            found["dask"] = lambda: self.function(lazy, *self.arguments, **self.options).compute()
        return found
