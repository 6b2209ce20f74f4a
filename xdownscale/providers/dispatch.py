"""The providers in the order in which they are asked. Standard-form data never comes here.

A provider's module may have ``layout(data)``, which rearranges a Dataset as CF would have it, and
``readings(field)``, which says what a variable covers. Each leaves other providers' data alone.
"""

import xarray as xr

from xdownscale.providers import (
    cf,
    cmip,
    ecmwf,
    eobs,
    era5,
    generic,
    imerg,
    ncep,
    rasters,
    weatherbench,
    wrf,
)
from xdownscale.providers.readings import DeliveredField, Reading

_LAYOUTS = (imerg.layout, cf.layout, wrf.layout, era5.layout, ecmwf.layout, rasters.layout)
_READINGS = (
    weatherbench.readings,
    generic.described,
    era5.readings,
    ecmwf.readings,
    ncep.readings,
    eobs.readings,
    cmip.readings,
)


def cf_layout(data: xr.Dataset) -> xr.Dataset:
    """Undo each unusual layout that the data has."""
    for layout in _LAYOUTS:
        data = layout(data)
    return data


def readings_of(field: DeliveredField) -> list[Reading]:
    """What a variable without interval coordinates can mean. CF bounds win over conventions."""
    bounds = cf.bounded(field)
    if bounds and field.statistic:
        return [Reading(bounds)]
    found = next(filter(None, (ask(field) for ask in _READINGS)), None) or generic.readings(field)
    if bounds:
        return [Reading(bounds, found[0].statistic or generic.statistic(field, bounded=True))]
    return found
