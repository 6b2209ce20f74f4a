"""The options of every ``fit``."""

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from os import PathLike
from typing import Any

from xdownscale.errors import InputError, choices
from xdownscale.fields.times import Duration, duration


@dataclass(frozen=True)
class Options:
    """The options that every ``fit`` takes.

    Attributes
    ----------
    max_time
        A budget such as ``"10min"``, or seconds. The learning rate falls to zero within it.
    max_steps
        A budget in steps. Unlike one in time, it gives the same weights on every run.
    patience
        Stop after this many validations, of about thirty in a budget, without a new best.
    seed
        Makes the first weights and the batches repeatable.
    checkpoint
        A file that is kept up to date, and resumed from if it exists.
    learning_rate
        The peak learning rate; each model has its own default.
    accumulate
        The number of batches whose gradients make one step.
    mixed_precision
        Compute the losses in 16-bit floats where that is safe.
    device
        Where to train; by default the best one present.
    progress
        Whether to show a progress bar.
    """

    max_time: Duration | float | None = None
    max_steps: int | None = None
    patience: int | None = 10
    seed: int = 0
    checkpoint: str | PathLike[str] | None = None
    learning_rate: float | None = None
    accumulate: int = 1
    mixed_precision: bool = False
    device: Any = None
    progress: bool = True
    started: float = field(default_factory=time.monotonic, init=False, repr=False)

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> "Options":
        """Check a ``fit`` call's remaining keywords. The time budget runs from this moment."""
        known = [option.name for option in fields(cls) if option.init]
        for name in options.keys() - known:
            raise InputError(f"fit has no option {name!r}. {choices(name, known)}")
        made = cls(
            **{key: value for key, value in options.items() if (key, value) != ("seed", None)}
        )
        rate = 1 if made.learning_rate is None else made.learning_rate
        if made.seconds <= 0 or made.accumulate < 1 or (made.max_steps or 0) < 0 or not rate > 0:
            raise InputError("max_time, max_steps, learning_rate and accumulate must be positive.")
        return made

    @property
    def seconds(self) -> float:
        """The time budget."""
        if self.max_time is None:
            return math.inf
        return self.max_time if isinstance(self.max_time, int | float) else duration(self.max_time)
