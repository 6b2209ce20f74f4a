"""Axes, text and colour scales that all figures share."""

import textwrap
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xarray as xr

from xdownscale._support import require
from xdownscale.alerts.levels import LEVELS, UNKNOWN
from xdownscale.alerts.thresholds import COLDEST
from xdownscale.alerts.wording import is_return_period
from xdownscale.fields.quantities import WET, Quantity, quantity_named
from xdownscale.fields.spec import FieldSpec, is_difference
from xdownscale.fields.units import conversion_between

#: Okabe and Ito's colours, which stay apart for colour-blind readers.
LINES = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
TRUTH, BASELINE, MISSING = "#111111", "#777777", "#d9d9d9"
LEVEL_COLOURS = dict(
    zip(LEVELS, ("#a6a6a6", "#cfe8c4", "#ffe433", "#ff9419", "#d7191c"), strict=True)
)
_LABEL_WIDTH = 45  # characters beside a colour bar
_RAIN_STEPS = np.array([0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 30, 50, 75, 100, 150, 200, 300, 500, 1e3])
_RAIN_COLOURS = ("#e4f4c3", "#9bd7b7", "#41b6c4", "#2171b5", "#253494", "#7a0177", "#1a0020")
_CHANCE_COLOURS = ("#e6e1f2", "#9e9ac8", "#3f007d")
_PERIODS = np.array([2.0, 5, 10, 20, 50, 100, 200, 500])
_PERIOD_COLOURS = ("#fde0c5", "#f768a1", "#49006a")


def mpl(module: str) -> Any:
    """A module of Matplotlib, or an error that names the extra."""
    require("matplotlib", "plot")
    return require(f"matplotlib.{module}", "plot")


def axes(ax: Any, size: tuple[float, float] = (6.4, 4.4)) -> Any:
    """The caller's axes, or those of a new figure."""
    if ax is not None:
        return ax
    return mpl("pyplot").subplots(figsize=size, layout="compressed")[1]


def text(words: object) -> str:
    """Words that Matplotlib will not read as mathematics."""
    return str(words).replace("$", r"\$")


def colour(number: int) -> str:
    """The colour of a forecast."""
    return LINES[number % len(LINES)]


def finish(ax: Any, *, title: str = "", x: str = "", y: str = "") -> Any:
    """Label a chart, with a legend if anything in it has a name."""
    ax.set(xlabel=text(x), ylabel=text(y))
    ax.set_title(text(title), loc="left", fontsize="medium")
    ax.grid(alpha=0.25)
    ax.set_axisbelow(True)
    if ax.get_legend_handles_labels()[0]:
        ax.legend(fontsize="small", framealpha=0.8)
    return ax


def with_units(words: object, units: object) -> str:
    """An axis label."""
    return str(words) if units in (None, "", "1") else f"{words} ({units})"


def display_units(field: xr.DataArray) -> tuple[tuple[float, float], str]:
    """The scale and the offset that give a field the units that people read, and those units."""
    units, difference = field.attrs.get("units", ""), is_difference(field.attrs)
    wanted = quantity_named(field.name).display_units
    if wanted is None and units == "K" and not difference and (field > COLDEST).any():
        wanted = "°C"
    if wanted and units and (factors := conversion_between(units, wanted, difference=difference)):
        return factors, wanted
    return (1, 0), units


def field_title(field: xr.DataArray) -> str:
    """What a field is, in words."""
    name = str(field.attrs.get("long_name", field.name))
    changed = is_difference(field.attrs) and name == quantity_named(field.name).long_name
    return "change in " * changed + name


def shown(field: xr.DataArray) -> tuple[xr.DataArray, str]:
    """A field in the units that people read, and its axis label."""
    (scale, offset), units = display_units(field)
    values = field if (scale, offset) == (1, 0) else field * scale + offset
    return values, with_units(field_title(field), units)


@dataclass(frozen=True)
class Scale:
    """A colour scale, with the options of its colour bar and any names for its ticks."""

    cmap: Any
    norm: Any
    label: str
    bar: dict[str, Any] = field(default_factory=dict)
    names: tuple[str, ...] = ()

    def draw(self, figure: Any, **where: Any) -> None:
        """Add the colour bar, where ``ax=`` or ``cax=`` says."""
        mappable = mpl("cm").ScalarMappable(self.norm, self.cmap)
        bar = figure.colorbar(
            mappable, label=text(textwrap.fill(self.label, _LABEL_WIDTH)), **self.bar, **where
        )
        if self.names:
            bar.set_ticklabels(self.names)


def diverging_colours(quantity: Quantity) -> str:
    """The colour map for changes and errors: brown to green for amounts, else blue to red."""
    return "BrBG" if quantity.multiplicative else "RdBu_r"


def field_scale(field: xr.DataArray, values: np.ndarray, label: str) -> Scale:
    """The scale for the shown ``values`` of a standard-form ``field``.

    A difference is centred on zero. What is often absent, as rain is, gets steps that widen with
    the amount, and white where there is none. So do return periods. Others get an even scale.
    """
    spec = FieldSpec.of(field)
    if spec.difference:
        return even_scale(values, label, diverging_colours(spec.quantity), 0)
    if is_return_period(spec.units):
        return _period_scale(field.attrs.get("supported_max", np.nan), label)
    if spec.quantity.trace is None:
        return even_scale(values, label, spec.quantity.colours)
    trace = shown(xr.DataArray(spec.quantity.trace, name=field.name, attrs=field.attrs))[0].item()
    top = np.nanmax(values, initial=0)
    steps = np.append(_RAIN_STEPS, [2e3, 3e3, 5e3, 1e4, 5e4]) * (trace / WET)
    steps = steps[: max(5, np.searchsorted(steps, top) + 1)]
    if len(steps) > 12:
        steps = np.append(steps[0], steps[-11:])
    return _stepped_scale(steps, _RAIN_COLOURS, label, "min", under="white")


def fixed_scale(
    spec: FieldSpec, factors: tuple[float, float], values: np.ndarray, limit: float
) -> Scale:
    """A scale in steps that is the same for every run, where the quantity has a usual range.

    ``factors`` turn the quantity's units into those of ``values``. No return period beyond
    ``limit`` is told from another.
    """
    quantity, (scale, offset) = spec.quantity, factors
    if is_return_period(spec.units) and not spec.difference:
        return _period_scale(limit, "")
    if quantity.trace is not None and not spec.difference:
        steps = np.delete(_RAIN_STEPS, [1, 2, -2, -1]) * (scale * quantity.trace / WET)
        steps = np.array([float(f"{step:.2g}") for step in steps])
        return _stepped_scale(steps, _RAIN_COLOURS, "", "both", under="white")
    name = diverging_colours(quantity) if spec.difference else quantity.colours
    if quantity.map_range is None or spec.difference:
        norm = even_scale(values, "", name, 0 if spec.difference else None).norm
        ends = np.array([norm.vmin, norm.vmax])
    else:
        ends = np.array(quantity.map_range) * scale + offset
    steps = mpl("ticker").MaxNLocator(30, steps=[1, 2, 2.5, 5, 10]).tick_values(*ends.round(6))
    return _stepped_scale(steps, name, "", "both")


def chance_scale() -> Scale:
    """The scale of chances, from 0 to 100%, with white for none."""
    steps = np.array([1e-6, 10, 30, 50, 70, 90])
    return _stepped_scale(steps, _CHANCE_COLOURS, "", "both", under="white")


def _period_scale(limit: float, label: str) -> Scale:
    steps = _PERIODS if np.isnan(limit) else np.append(_PERIODS[limit > _PERIODS], limit)
    steps = steps if len(steps) > 1 else _PERIODS
    return _stepped_scale(steps, _PERIOD_COLOURS, label, "both", under="white")


def _stepped_scale(steps: np.ndarray, colours: Any, label: str, ends: str, **under: str) -> Scale:
    """One colour between each two steps, from a named map or a list; and for the ``ends``."""
    colors, count = mpl("colors"), len(steps) - 1 + (ends == "both")
    if isinstance(colours, str):
        cmap = require("matplotlib", "plot").colormaps[colours]
    else:
        cmap = colors.LinearSegmentedColormap.from_list("steps", colours)
    listed = cmap(np.linspace(0, 1, count))
    cmap = colors.ListedColormap(listed[: len(steps) - 1]).with_extremes(over=listed[-1], **under)
    bar = {"ticks": steps, "format": "%g", "extend": ends}
    return Scale(cmap, colors.BoundaryNorm(steps, cmap.N), label, bar)


def even_scale(values: np.ndarray, label: str, name: str, centre: float | None = None) -> Scale:
    """A scale over all but the farthest values, symmetric about ``centre`` if there is one."""
    finite = values[np.isfinite(values)]
    finite = finite if finite.size else np.zeros(1)
    low, high = np.quantile(finite, [0.005, 0.995]).tolist()
    if centre is not None:
        reach = max(abs(low - centre), abs(high - centre))
        low, high = centre - reach, centre + reach
    if low == high:
        low, high = low - 0.5, high + 0.5
    extend = ("neither", "min", "max", "both")[(finite.min() < low) + 2 * (finite.max() > high)]
    cmap = require("matplotlib", "plot").colormaps[name]
    return Scale(cmap, mpl("colors").Normalize(low, high), label, {"extend": extend})


def level_scale() -> Scale:
    """The colours of the warning levels."""
    colors, codes = mpl("colors"), np.arange(len(LEVELS)) + UNKNOWN
    norm = colors.BoundaryNorm(np.append(codes, codes[-1] + 1) - 0.5, len(LEVELS))
    cmap = colors.ListedColormap(list(LEVEL_COLOURS.values()))
    return Scale(cmap, norm, "warning level", {"ticks": codes}, LEVELS)
