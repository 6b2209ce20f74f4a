"""Carries ``<name>_coverage`` to the fine points, so that a thin cell stays in doubt."""

from collections.abc import Collection, Hashable
from functools import partial

import numpy as np
import xarray as xr

from xdownscale._support import Array
from xdownscale.downscaling.geometry import Domain, cell_sums
from xdownscale.downscaling.placement import Placement
from xdownscale.fields.coverage import coverage_attrs, coverage_name, coverage_of
from xdownscale.grids.mapping import map_fields


def fine_coverage(
    data: xr.Dataset, names: Collection[str], placement: Placement, members: int | None
) -> dict[Hashable, xr.Variable]:
    """Each point's share of data: that of its cell or, on land, that of the land in its cell."""
    source, target = placement.source, placement.target
    sizes = dict(zip(target.dims, target.shape, strict=True))
    found: dict[Hashable, xr.Variable] = {}
    for name in names:
        share = coverage_of(data, name)
        if share is None or not set(source.dims) <= set(share.dims):
            continue
        if members and "member" in share.dims:
            share = share.isel(member=np.arange(share.sizes["member"]).repeat(members))
        if share.chunks or not (share.values == 1).all():
            function = partial(_at_points, placement)
            (share,) = map_fields(function, [share], source.dims, sizes, [np.float32])
        else:  # nothing is missing, which takes no memory to say
            whole = {dim: size for dim, size in share.sizes.items() if dim not in source.dims}
            share = xr.Variable((), np.float32(1)).set_dims(whole | sizes)
        found[coverage_name(name)] = xr.Variable(share.dims, share.data, coverage_attrs(name))
    return found


def _at_points(placement: Placement, shares: Array) -> list[Array]:
    domain, points = placement.domain, placement.domain_for(pointwise=True)
    cells = np.nan_to_num(placement.window.take(shares))
    row, column = points.owner()
    land = np.where(points.water > 0.5, 1, _land_share(domain)[row, column])
    fine = (cells[..., row, column] / land).astype(np.float32)
    fine[fine > 0.99] = 1  # the terrain's points and the truth's do not split the cells alike
    return [placement.to_target(fine, pointwise=True)]


def _land_share(domain: Domain) -> Array:
    """The share of each cell that is not known to be water or a gap in the terrain."""
    rows, columns = domain.coarse.shape
    inside = (abs(domain.row / rows - 0.5) < 0.5) & (abs(domain.column / columns - 0.5) < 0.5)
    other = np.where(np.isnan(domain.height), 1, domain.water) * domain.area * inside
    (area,) = cell_sums([other], domain.owner(), (rows, columns))
    return (1 - area / domain.coarse.areas).clip(1e-3, 1)
