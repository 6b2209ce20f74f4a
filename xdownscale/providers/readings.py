"""What a provider is asked about a variable, and the form of its answer."""

from dataclasses import dataclass
from typing import Any

import xarray as xr

from xdownscale.fields.quantities import Quantity
from xdownscale.fields.timing import Offsets, Timing


@dataclass(frozen=True)
class DeliveredField:
    """One variable as it came, before its values are converted.

    Attributes
    ----------
    label
        Its name in the file.
    statistic
        What its name or its ``cell_methods`` say that it is over its interval, if either does.
    is_rate
        Whether it is an amount that is stored per unit of time.
    """

    label: str
    variable: xr.Variable
    quantity: Quantity
    timing: Timing
    statistic: str | None
    is_rate: bool = False

    @property
    def attrs(self) -> dict[Any, Any]:
        """The variable's attributes."""
        return self.variable.attrs

    @property
    def is_total(self) -> bool:
        """Whether it is an amount that is stored as one, and so may be a running total."""
        return self.quantity.is_amount and not self.is_rate

    @property
    def is_packed(self) -> bool:
        """Whether it is still packed as in its file, so has not been summed or averaged."""
        return "scale_factor" in self.variable.encoding

    @property
    def is_recomputed(self) -> bool:
        """Whether it came from a file, and xarray has computed new values from it since."""
        return recomputed_since_reading(self.variable, self.timing.data)


def recomputed_since_reading(variable: xr.Variable, data: xr.Dataset) -> bool:
    """Whether a variable has lost its encoding, while the coordinates still name their file."""
    axes = (data.variables[key] for key in (*data.xindexes, "lat", "lon") if key in data.coords)
    return not variable.encoding and any("source" in axis.encoding for axis in axes)


@dataclass(frozen=True, eq=False)
class Reading:
    """One thing that a variable's labels can mean.

    A provider gives several where it labels different products alike. The values may then rule
    out running totals, and the user is asked if two readings remain.

    Attributes
    ----------
    interval
        The start and end in seconds after each stamp. For running totals, the start is the origin.
    statistic
        None leaves it to the variable's other labels.
    option
        The ``accumulation`` option that says the same, for the error that asks.
    running
        Whether the values are running totals, which cannot fall.
    least_rise
        For running totals that the labels allow but do not state: the hours for which the values
        must rise, and never fall, before the reading is considered.
    fallback
        Whether it holds only if no other reading does.
    per_day
        Whether the values are per day, though their units do not say so.
    """

    interval: Offsets
    statistic: str | None = None
    option: str = ""
    running: bool = False
    least_rise: float | None = None
    fallback: bool = False
    per_day: bool = False
