"""The ``downscale`` verb: reads its arguments, gives each variable a model, and labels the result.

The way down from here has four steps. ``placement`` lays the terrain on the coarse grid, which
gives a `Domain`. ``execution`` cuts the data into batches of `CoarseFields`, in memory or with
dask. ``prediction`` hands each batch to a model's ``predict``, and finishes what it returns. A
network's ``predict`` goes on to ``tiling``, which runs it on one `Tile` of the domain at a time.
"""

import copy
from collections.abc import Hashable, Mapping
from dataclasses import replace
from functools import partial
from os import PathLike
from typing import Any

import numpy as np
import xarray as xr

from xdownscale._support import Array
from xdownscale.calibration.model import Calibration
from xdownscale.checks import require_counts
from xdownscale.downscaling.base import (
    Downscaler,
    DownscalingRun,
    conserves_total,
    is_hydrostatic,
    lapse_rate,
)
from xdownscale.downscaling.consistency import consistent
from xdownscale.downscaling.coverage import fine_coverage
from xdownscale.downscaling.execution import map_batches
from xdownscale.downscaling.forecast_error import ForecastErrors, chosen_calibration
from xdownscale.downscaling.heights import AIR, is_coarsened, settle_heights
from xdownscale.downscaling.interpolation import LapseRate, NearestCell
from xdownscale.downscaling.placement import Placement, place_terrain
from xdownscale.downscaling.prediction import downscale_batch
from xdownscale.downscaling.stations import AtStations
from xdownscale.downscaling.steps import in_steps
from xdownscale.downscaling.surface import Surface, read_sites, read_surface
from xdownscale.errors import GridError, MissingVariableError
from xdownscale.fields.containers import Data
from xdownscale.fields.conventions import verb_result
from xdownscale.fields.coverage import with_coverage_as_coords
from xdownscale.fields.intervals import drop_unused_intervals
from xdownscale.fields.quantities import QUANTITIES, quantity_under_own_name
from xdownscale.fields.spec import HEIGHT_ADJUSTED, FieldSpec, is_calibrated
from xdownscale.fields.times import Duration
from xdownscale.grids.grid import Grid
from xdownscale.grids.mapping import require_result_memory
from xdownscale.grids.regions import Region
from xdownscale.models.base import Model
from xdownscale.models.members import ensemble_seed, ensemble_words, member_coords
from xdownscale.models.registry import resolve
from xdownscale.ops.channels import Channels
from xdownscale.ops.coarsen import coarsened_by
from xdownscale.ops.crop import under, window
from xdownscale.ops.remapping import names_on_grid, on_points
from xdownscale.ops.standardize import standard_dataset

SUB_GRID_ONLY = "Members made by downscaling hold sub-grid uncertainty only, not the forecast's."
_COMPONENTS = QUANTITIES["si10"].components or ()
_INTERPOLATION, _NEAREST = LapseRate(), NearestCell()  # for what a model does not know


def downscale(
    data: Data,
    elevation: xr.Dataset | xr.DataArray,
    *,
    model: str | PathLike[str] | Model = "terrain",
    resolution: float | str | None = None,
    step: Duration | None = None,
    region: Any = None,
    at: xr.Dataset | xr.DataArray | None = None,
    land: xr.DataArray | None = None,
    members: int | None = None,
    seed: int | None = None,
    calibrate: bool | str | PathLike[str] | Calibration | None = None,
    conserve: bool | None = None,
    tile: int | None = None,
    device: Any = None,
) -> Data:
    """Put every variable of a coarse grid on fine terrain.

    The model downscales the variables that it knows: for ``"terrain"``, temperature, precipitation,
    wind, gusts and dew point. Surface pressure follows the height. The others are interpolated,
    along their quantity's lapse rate if it has one.

    Parameters
    ----------
    data
        Any gridded forecast, analysis or climate run. Include its own ``elevation`` or surface
        geopotential if you have it. Dimensions other than space are kept.
    elevation
        The terrain. The result lies on its points, in its order, and is missing where it is.
    model
        ``"terrain"``, ``"eteps"``, ``"lapse-rate"``, ``"bicubic"``, ``"bilinear"``, the path of a
        saved model, or a model.
    resolution
        A spacing such as ``"3 km"`` to average the terrain to first.
    step
        A finer step in time, such as ``"1h"``. Temperature follows the sun between the data's
        instants. Rain keeps each total, and members vary within it.
    region
        What to keep of the result, as for :func:`crop`, but a shape keeps every cell that it
        touches. The terrain outside it is still used.
    at
        Stations inside the terrain, with their own ``elevation``, to give values at.
    land
        1 on land and 0 on water, on the terrain's grid. By default water is what is at sea level.
    members
        The number of members to make from each that the data has. A forecast's members hold its
        own error too; those of other data differ only inside the coarse cells.
    seed
        Makes the members repeatable. If omitted, one is drawn and recorded in ``history``.
    calibrate
        ``False`` leaves a forecast's own error out of the members. A fitted :class:`Calibration`,
        or its path, takes the place of the shipped model of that error. See :func:`calibrate`.
    conserve
        Whether each coarse cell that the terrain fills keeps its rain total and, after the change
        of height, its mean temperature. By default the networks keep the rain, and keep the
        temperature only of coarsened truth.
    tile
        The most points along the side of a tile. It changes memory use, never the result.
    device
        Where networks run; by default the best one present.

    Returns
    -------
    xarray.Dataset or xarray.DataArray
        The variables in the standard form, on the terrain's points or at the stations; lazy if the
        data is. A Dataset also has the ``elevation``. ``history`` says how each was treated.

    Examples
    --------
    >>> import xdownscale as xd
    >>> coarse, fine = xd.load_sample("idaho-heat-coarse"), xd.load_sample("idaho-heat")
    >>> xd.downscale(coarse, fine.elevation).t2m.shape
    (41, 72, 40)
    """
    downscaler = resolve(model, Downscaler)
    if tile is not None:
        require_counts(tile=tile)
    dataset = with_coverage_as_coords(standard_dataset(data))
    Grid.of(dataset).require_cells("Downscaling")
    surface = read_surface(elevation, land=land, resolution=resolution)
    area = None if region is None else Region.of(region)
    kept = surface if area is None or at is not None else _around(surface, area)

    # For calibrated members, what is downscaled is their mean. Their errors are added afterwards.
    calibration, errors = chosen_calibration(dataset, calibrate, members), None
    seed = ensemble_seed(calibration or downscaler, members, seed, "Use model='terrain'.")
    if calibration is not None:
        errors = ForecastErrors.draw(dataset, kept.grid, downscaler, calibration, members, seed)
        dataset, members = errors.reference, errors.members

    source = Grid.of(dataset)
    specs = _read_specs(dataset, source)
    is_lazy = any(dataset.variables[name].chunks for name in specs)
    if is_lazy and downscaler is model and hasattr(model, "fit"):
        downscaler = copy.deepcopy(downscaler)  # a later fit must not change a lazy result
    models = _assign_models(dataset, specs, downscaler)

    placement = _place_for_models(dataset, source, surface, specs, models, downscaler, conserve)
    if at is not None:
        kept = read_sites(at, surface)
        placement = AtStations.of(placement, kept)
    elif area is not None and kept is not surface:
        placement = placement.only(*_near(surface.grid, area), getattr(downscaler, "reach", 0))

    conserved = _conserved_names(specs, models, downscaler, placement, conserve)
    run = DownscalingRun(conserved, tile, device, members, seed)
    fields = _downscale_variables(dataset, specs, models, downscaler, placement, run)
    if errors is not None:
        fields = errors.added_to(fields, kept.grid)
    fields |= fine_coverage(dataset, specs, placement, members)
    if isinstance(data, xr.Dataset):
        heights = kept.height.copy()
        fields["elevation"] = xr.Variable(kept.grid.dims, heights, QUANTITIES["elevation"].attrs)

    rest = dataset if members is None else _with_new_members(dataset, source, members)
    result = drop_unused_intervals(on_points(rest, source, fields, kept.points, kept.grid))
    if area is not None:
        result = under(result, area)
    words = f"downscale with {downscaler.describe()}{ensemble_words(members, seed)}"
    if step is not None:
        result, words = in_steps(result, step, seed), f"{words}, to steps of {step}"
    result = consistent(result, specs)
    return verb_result(
        result, f"{words}: {_treatments(specs, models, run)}", source=dataset, like=data
    )


def _near(grid: Grid, area: Region) -> tuple[Array, Array]:
    """The rows and columns of a grid that reach into a region, and one more each way."""
    picks = window(grid, area, margin=1)
    rows, columns = (np.arange(n)[picks[dim]] for dim, n in zip(grid.dims, grid.shape, strict=True))
    return rows, columns


def _around(surface: Surface, area: Region) -> Surface:
    """The part of the terrain that a region needs values for."""
    if surface.grid.is_points:
        return surface
    picks = _near(surface.grid, area)
    points = surface.points.isel(dict(zip(surface.grid.dims, picks, strict=True)))
    height, water = (values[np.ix_(*picks)] for values in (surface.height, surface.water))
    return Surface(points, surface.grid[picks], height, water)


def _read_specs(data: xr.Dataset, grid: Grid) -> dict[str, FieldSpec]:
    """What each variable on the grid means. Common ones outside the table get their bounds."""
    specs = {}
    for name in map(str, names_on_grid(data, grid)):
        if name == "elevation":
            continue
        variable = data[name]
        specs[name] = spec = FieldSpec.of(variable)
        if name not in QUANTITIES and (row := quantity_under_own_name(name, variable.attrs)):
            bounds = row.bounds if spec.units == row.units else (row.bounds[0], np.inf)
            specs[name] = replace(spec, quantity=replace(spec.quantity, bounds=bounds))
    return specs


def _assign_models(
    data: xr.Dataset, specs: Mapping[str, FieldSpec], model: Downscaler
) -> dict[str, Downscaler]:
    """The downscaler of each variable. The model's own come first, in the order of its outputs."""
    outputs = model.outputs()
    if outputs is None:
        models = {name: model for name in specs if not _has_no_mean(name, data.variables[name])}
    else:
        models = {name: model for name in outputs if name in specs and not specs[name].difference}
        if model.tiled and not set(_COMPONENTS) <= models.keys():  # one alone gives no direction
            models = {name: model for name in models if name not in _COMPONENTS}
    if not models and (not specs or (outputs is not None and not specs.keys() & QUANTITIES.keys())):
        raise MissingVariableError(
            f"Found no temperature, precipitation or other known quantity on the grid, among "
            f"{list(data.data_vars)}. Say which is which with standardize(names={{'your_name': "
            "'t2m'}), or interpolate unknown variables with model='bilinear'."
        )
    for name in specs:
        models.setdefault(
            name, _NEAREST if _has_no_mean(name, data.variables[name]) else _INTERPOLATION
        )
    return models


def _has_no_mean(name: str, variable: xr.Variable) -> bool:
    """Whether a variable holds classes or angles, between which there is nothing to interpolate.

    Any angle counts, and not only a known direction: the nearest cell's value is never absurd.
    """
    whole_numbers = variable.dtype.kind != "f" and name not in QUANTITIES
    angles = str(variable.attrs.get("units")).lower() in ("deg", "degree", "degrees", "degree true")
    return whole_numbers or angles or "flag_meanings" in variable.attrs


def _place_for_models(
    data: xr.Dataset,
    source: Grid,
    surface: Surface,
    specs: Mapping[str, FieldSpec],
    models: Mapping[str, Downscaler],
    chosen: Downscaler,
    conserve: bool | None,
) -> Placement:
    """Lay the terrain on the data, let the model check it, and settle what the cells hold."""
    known = [name for name in models if models[name] is chosen]
    if known and surface.grid.is_points and not chosen.pointwise:
        raise GridError(
            f"{chosen.name!r} reads the terrain round each point, but the elevation is stations. "
            "Pass a DEM as the elevation and the stations as at=, or use model='lapse-rate'."
        )
    by_height = [name for name, spec in specs.items() if lapse_rate(spec) or is_hydrostatic(spec)]
    adjusted = any(models[name].uses_heights for name in by_height)
    measured = adjusted or chosen.uses_heights or chosen.conserves or bool(conserve)
    placement = place_terrain(data, source, surface, measured=measured)
    domain = placement.domain
    if known:
        chosen.check(domain, known)
    if chosen.conserves and not conserve:
        factor = next(filter(None, (coarsened_by(data[name]) for name in models)), None)
        domain.noisy = not is_coarsened(domain, placement.own_height, factor)
    if adjusted:
        settle_heights(domain.cells, placement.own_height)
    return placement


def _conserved_names(
    specs: Mapping[str, FieldSpec],
    models: Mapping[str, Downscaler],
    chosen: Downscaler,
    placement: Placement,
    conserve: bool | None,
) -> frozenset[str]:
    """The variables whose cells keep their values.

    By default a real model keeps only its totals: its cell means would add their errors to the
    result. Nor is anything known about what a variable outside the table conserves.
    """
    if placement.target.is_points or not (chosen.conserves if conserve is None else conserve):
        return frozenset()
    exact = not placement.domain.noisy
    return frozenset(
        name
        for name, spec in specs.items()
        if models[name] is not _NEAREST
        and (conserve or conserves_total(spec) or (exact and name in QUANTITIES))
    )


def _downscale_variables(
    data: xr.Dataset,
    specs: Mapping[str, FieldSpec],
    models: Mapping[str, Downscaler],
    chosen: Downscaler,
    placement: Placement,
    run: DownscalingRun,
) -> dict[Hashable, xr.Variable]:
    """Every variable on the target.

    Those of the ``chosen`` model go together if they share their dimensions, and take their
    extremes along. Any other quantity goes alone, and gets no members of its own.
    """
    known = tuple(name for name in models if models[name] is chosen)
    inputs = Channels(chosen.inputs(known), chosen.name).fields(data) if known else {}
    families = {specs[name].quantity.family for name in known}
    groups: dict[tuple[Any, str | None], dict[str, FieldSpec]] = {}
    size = 0
    for name in models:
        variable, family = data.variables[name], specs[name].quantity.family
        dims = tuple(dim for dim in variable.dims if dim not in placement.source.dims)
        groups.setdefault((dims, None if family in families else family), {})[name] = specs[name]
        if not variable.chunks:
            copies = (run.members or 1) if family in families or "member" in dims else 1
            size += variable.size // placement.source.size * int(copies) * placement.target.size
    require_result_memory(4 * size)

    function = partial(downscale_batch, models, placement, run)
    fields: dict[Hashable, xr.Variable] = {}
    for (dims, alone), group in groups.items():
        drawn = run.members if alone is None or "member" in dims else None
        further = inputs if alone is None else {}
        air = AIR in specs and not specs[AIR].difference and data[AIR].dims
        if air and any(is_hydrostatic(group[k]) and data[k].dims == air for k in group):
            further = {**further, AIR: data[AIR]}
        fields.update(
            map_batches(function, data, group, further, placement, members=drawn, seed=run.seed)
        )
    for name, spec in specs.items():
        fields[name].attrs.pop("coarsened_step", None)
        if placement.target.is_points and models[name].uses_heights and lapse_rate(spec):
            fields[name].attrs[HEIGHT_ADJUSTED] = 1
    return fields


def _with_new_members(data: xr.Dataset, grid: Grid, members: int) -> xr.Dataset:
    """What does not lie on the grid, repeated for the members that each member has become."""
    given = data["member"].values if "member" in data.dims else None
    comment = None if is_calibrated(data) else SUB_GRID_ONLY
    if given is not None:
        parents = np.arange(given.size).repeat(members)
        data = data.drop_dims(grid.dims).isel(member=parents, missing_dims="ignore")
    data = data.drop_vars("member", errors="ignore")
    return data.assign_coords(member_coords(given, members, comment))


def _treatments(
    specs: Mapping[str, FieldSpec], models: Mapping[str, Downscaler], run: DownscalingRun
) -> str:
    """How each variable was treated, in words for ``history``."""
    ways: dict[str, list[str]] = {}
    for name, model in models.items():
        way = "from the nearest cell" if model is _NEAREST else "by the model"
        if model is _INTERPOLATION:
            rate = 1000 * lapse_rate(specs[name])
            way = f"interpolated with a lapse rate of {rate:g} per km" if rate else "interpolated"
            way = "by the weight of the air" if is_hydrostatic(specs[name]) else way
        ways.setdefault(f"{way}, conserved" if name in run.conserve else way, []).append(name)
    return "; ".join(f"{', '.join(names)} {way}" for way, names in ways.items())
