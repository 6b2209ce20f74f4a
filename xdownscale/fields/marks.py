"""What a verb leaves on its result, so that the next can tell what xarray has done in between.

xarray keeps attributes through every operation, whether or not they still hold. So each label has
a counterpart that the operation does disturb:

- ``resample`` and ``groupby`` drop the interval coordinates, which an attribute names.
- ``rename`` gives a name outside the table to a variable that is marked as one of the table's.
- Arithmetic, ``rolling`` and ``cumsum`` drop the variable's encoding, but not its coordinates'.
  There each variable leaves a fingerprint: its stamps, and its greatest value at each.
- With dask, the graph lists the operations themselves.
"""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from xdownscale.fields import times
from xdownscale.fields.containers import is_lazy, thinned
from xdownscale.fields.intervals import interval_names, stated_statistic
from xdownscale.fields.quantities import QUANTITIES

#: The attribute that says that a variable is a quantity of the table. It is "yes" for them all,
#: since arithmetic drops what its operands do not share. Only ``convert`` sets it to a name, which
#: the variable may then go by.
STANDARD = "standard_form"
#: The attribute that names a variable's two interval coordinates.
INTERVAL = "interval_coordinates"
ENTRY_LAYER = "require_plausible"  # the step of a dask graph with which standardize ends
FINGERPRINT = "xdownscale_fingerprint"  # in the encoding of the first interval coordinate
_SAMPLE_VALUES, _LEAST_POINTS = 1 << 15, 36


@dataclass(frozen=True, eq=False)
class Fingerprint:
    """A variable as it left a verb.

    Attributes
    ----------
    seconds, peaks
        Its stamps, and its greatest value at each; None if the values were not in memory.
    sizes
        The sizes of its other dimensions, if only a sample of the points was looked at.
    layer
        The name of its dask array, if it had one.
    """

    seconds: times.Seconds
    peaks: NDArray[Any] | None = None
    sizes: dict[Hashable, int] | None = None
    layer: str | None = None

    @classmethod
    def of(cls, field: xr.Variable, axis: Hashable, seconds: times.Seconds) -> "Fingerprint":
        """Take the fingerprint of a variable whose stamps along ``axis`` are ``seconds``."""
        if is_lazy(field.data) or not field.size:
            return cls(seconds, layer=getattr(field.data, "name", None))
        sample = cls(seconds).sample(field, axis)
        sizes = None if sample.size == field.size else _other_sizes(field, axis)
        return cls(seconds, np.fmax.reduce(sample, axis=1), sizes)

    def sample(self, field: xr.Variable, axis: Hashable) -> NDArray[Any]:
        """A variable's values as (time, point), at the points that the fingerprint rests on."""
        points = max(_LEAST_POINTS, _SAMPLE_VALUES // self.seconds.size)
        values = np.moveaxis(thinned(field, axis, points).values, field.get_axis_num(axis), 0)
        return values.reshape(len(values), -1)

    def has_peaks_of(self, field: xr.Variable, axis: Hashable) -> bool:
        """Whether the peaks can be compared with those that a variable has now."""
        return self.peaks is not None and self.sizes in (None, _other_sizes(field, axis))

    def __deepcopy__(self, memo: Any) -> "Fingerprint":
        return self


def _other_sizes(field: xr.Variable, axis: Hashable) -> dict[Hashable, int]:
    return {dim: size for dim, size in field.sizes.items() if dim != axis}


def has_standard_attrs(attrs: Mapping[Any, Any], name: object) -> bool:
    """Whether a variable is described as the standard form describes the quantity ``name``."""
    quantity = QUANTITIES.get(str(name))
    return quantity is not None and quantity.attrs.items() <= attrs.items()


def is_standard(data: xr.Dataset) -> bool:
    """Whether every variable has come out of a verb."""
    fields = data.data_vars.variables.values()
    return bool(fields) and all(STANDARD in field.attrs for field in fields)


def is_renamed(name: Hashable, attrs: Mapping[Any, Any]) -> bool:
    """Whether a variable with a name outside the table has inherited the labels of a quantity."""
    return attrs.get(STANDARD, name) != name


def is_recomputed(variable: xr.Variable) -> bool:
    """Whether xarray has computed the values since they left a verb or a file."""
    return "source" not in variable.encoding


def is_count(variable: xr.Variable) -> bool:
    """Whether a quantity has been compared with something, as its values are floats until then."""
    return STANDARD in variable.attrs and variable.dtype.kind in "biu" and is_recomputed(variable)


def has_lost_intervals(data: xr.Dataset) -> bool:
    """Whether any variable's interval coordinates are gone, as all are after ``resample``."""
    named = (str(field.attrs.get(INTERVAL, "")) for field in data.data_vars.variables.values())
    return any(key not in data.coords for keys in named for key in keys.split())


def mark(fields: Mapping[Any, xr.Variable], coords: Mapping[Any, xr.Variable]) -> None:
    """Mark the variables of a verb's result, in place."""
    seconds = cache(lambda axis: times.seconds(coords[axis].values))
    for name, field in fields.items():
        if has_standard_attrs(field.attrs, name):
            field.attrs[STANDARD] = "yes"
        keys = interval_names(name)
        start = coords.get(keys[0])
        if start is not None and FINGERPRINT in start.encoding:
            continue  # crop and regrid do not read the values' meaning, so cannot vouch for it
        if STANDARD in field.attrs:
            field.encoding.setdefault("source", "xdownscale")
        if start is None or keys[1] not in coords:
            continue
        field.attrs[INTERVAL] = " ".join(keys)
        axis = start.dims[0] if start.ndim == 1 else None
        watched = STANDARD in field.attrs or stated_statistic(field.attrs) == "sum"
        if watched and axis in field.dims and axis in coords:
            field.encoding.setdefault("source", "xdownscale")
            start.encoding[FINGERPRINT] = Fingerprint.of(field, axis, seconds(axis))


def dask_steps(variable: xr.Variable, since: str | None = None) -> list[tuple[str, int]]:
    """The name and the number of inputs of each operation on a dask array.

    Only those count that came after it was standardized, and after the layer ``since``.
    """
    inputs = getattr(variable.data.dask, "dependencies", {})
    todo, seen = [variable.data.name], set()
    while todo:
        layer = todo.pop()
        if layer not in seen and layer != since and not layer.startswith(ENTRY_LAYER):
            seen.add(layer)
            todo += inputs.get(layer, ())
    return [(layer.rpartition("-")[0], len(inputs.get(layer, ()))) for layer in seen]


def is_only_chunked(variable: xr.Variable) -> bool:
    """Whether a variable is an array in memory that was cut into dask chunks, and no more."""
    data = variable.data
    layers = getattr(data.dask, "layers", ()) if is_lazy(data) else ()
    return len(layers) == 1 and data.name.startswith("xarray-")


def at_hand(variable: xr.Variable) -> xr.Variable:
    """The variable in memory if it was only chunked, which costs no reading; else as it is."""
    return variable.compute(scheduler="synchronous") if is_only_chunked(variable) else variable
