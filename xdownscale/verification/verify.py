"""The ``verify`` verb."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from xdownscale.errors import InputError
from xdownscale.fields import times
from xdownscale.fields.containers import as_dataset
from xdownscale.fields.conventions import add_cf_metadata, provenance
from xdownscale.fields.directions import is_direction
from xdownscale.fields.intervals import intervals_held
from xdownscale.fields.spec import FieldSpec
from xdownscale.grids.shares import region_footprints
from xdownscale.ops.align import match_points
from xdownscale.ops.coordinates import standard_coordinates
from xdownscale.ops.space import Space, with_terrain
from xdownscale.ops.values import OwedChecks
from xdownscale.verification.evaluation import MIN_BLOCKS, Evaluation, Labeller
from xdownscale.verification.grouping import By, group_cases, time_blocks
from xdownscale.verification.options import ScoreOptions
from xdownscale.verification.pairing import Input, Pairing, by_name, pair_unchecked, read_inputs
from xdownscale.verification.quantiles import Levels, as_members, named_as_quantity
from xdownscale.verification.reducers import sparse_shares
from xdownscale.verification.scores import Score


def verify(
    forecast: Input | Mapping[str, Input],
    truth: Input,
    *,
    metrics: str | Score | Sequence[str | Score] | None = None,
    by: Any = None,
    thresholds: Mapping[str, Any] | Sequence[float | str] | None = None,
    neighbourhoods: Sequence[int] | int | None = None,
    quantiles: Sequence[float] | float | None = None,
    cost_loss: Sequence[float] | float | None = None,
    climatology: Input | None = None,
    baseline: Input | None = None,
    block: int | times.Duration | None = None,
    seed: int = 0,
    weights: str | xr.DataArray | None = "area",
) -> xr.Dataset:
    """Score forecasts against the truth.

    A sample counts only where the truth, every forecast and every member have a value. An event
    is ``value >= threshold``. Scores that are not probabilistic use the ensemble mean, or the
    median of quantiles. A direction gets only its errors, taken the shorter way round.

    Parameters
    ----------
    forecast
        A forecast or a series, or several by name, which adds the dimension ``forecast``. It may
        have members, or quantiles on a dimension ``quantile``, as `predict` gives them.
    truth
        A grid with the forecast's points, or stations, to which a gridded forecast is
        interpolated. Shorter intervals are gathered into the forecast's.
    metrics
        Names, or `Score` objects. By default bias, MAE, RMSE, Pearson and wet/dry agreement,
        and the main scores that the other options and an ensemble allow.
    by
        All that is kept: ``"lead_time"``, ``"init_time"``, ``"time"`` (valid time), ``"season"``,
        ``"month"``, ``"year"``, ``"hour"``, another dimension, and ``"space"`` or regions. ``[]``
        pools everything. By default lead times, and dimensions such as ``level``.
    thresholds
        By variable, in standard units or with their own: ``{"tp": [1, "10 mm"]}``. The default
        for precipitation is 0.1 mm.
    neighbourhoods
        Widths in cells for ``"fss"``; by default 1, 3, 9 and 27.
    quantiles
        Levels for ``"pinball"`` and ``"quantile_coverage"``; by default the forecast's own,
        or else 0.1, 0.5, 0.9 and 0.99.
    cost_loss
        For ``"economic_value"`` and ``"potential_value"``, the ratios of the cost of acting to
        the loss that it averts; by default nine from 0.01 to 0.9.
    climatology
        The normal state for ``"acc"`` and ``"activity"``: fixed, a series, or on ``dayofyear``,
        ``month``, ``season`` or ``hour``.
    baseline
        A forecast to beat. Adds ``_baseline``, ``_skill``, and a 95% interval in ``_skill_low``
        and ``_skill_high``.
    block
        The bootstrap's block, as steps or a duration. By default the root of the number of steps.
    seed
        Seeds the bootstrap.
    weights
        ``"area"``, None for equal weights, or a field of weights to use in place of areas.

    Returns
    -------
    xarray.Dataset
        ``<variable>_<score>`` in the score's own units, and ``<variable>_count``. It is lazy if
        any input is. `scorecard` lays it out as a table.

    References
    ----------
    Hersbach, H. (2000). Decomposition of the continuous ranked probability score for ensemble
    prediction systems. Weather and Forecasting, 15(5), 559-570.

    Ferro, C. A. T. (2013). Fair scores for ensemble forecasts. Quarterly Journal of the Royal
    Meteorological Society, 140(683), 1917-1923.

    Gneiting, T. and Ranjan, R. (2011). Comparing density forecasts using threshold- and
    quantile-weighted scoring rules. Journal of Business & Economic Statistics, 29(3), 411-422.

    Roberts, N. M. and Lean, H. W. (2008). Scale-selective verification of rainfall accumulations
    from high-resolution forecasts of convective events. Monthly Weather Review, 136, 78-97.

    Ferro, C. A. T. and Stephenson, D. B. (2011). Extremal dependence indices: improved verification
    measures for deterministic forecasts of rare binary events. Weather and Forecasting, 26(5),
    699-713.

    Richardson, D. S. (2000). Skill and relative economic value of the ECMWF ensemble prediction
    system. Quarterly Journal of the Royal Meteorological Society, 126(563), 649-667.

    Examples
    --------
    >>> import xarray as xr, xdownscale as xd
    >>> hours = {"time": xr.date_range("2023-05-16", periods=3, freq="h")}
    >>> forecast = xr.DataArray([1.0, 2, 6], hours, name="tp", attrs={"units": "mm"})
    >>> truth = xr.DataArray([1.0, 2, 3], hours, name="tp", attrs={"units": "mm"})
    >>> xd.verify(forecast, truth)["tp_mae"].item()
    1.0
    """
    candidates, titles = by_name(forecast, "the forecast")
    several = titles is not None
    candidates |= {} if baseline is None else {"the baseline": baseline}
    # Where the truth has quantiles too, they are values to compare, level by level.
    distributions = "quantile" not in getattr(truth, "coords", ())
    if distributions:
        candidates = {label: named_as_quantity(data) for label, data in candidates.items()}
    owed: dict[str, OwedChecks] = {label: {} for label in (*candidates, "the truth")}
    data, names = read_inputs(candidates | {"the truth": truth}, owed)
    observed, forecasts = data.pop("the truth"), list(map(with_terrain, data.values()))
    normals = xr.Dataset()
    if climatology is not None:
        both = {"the climatology": climatology, "the truth": observed}
        normals = read_inputs(both, {"the truth": {}})[0]["the climatology"]
    specs = {name: FieldSpec.of(observed[name]) for name in names}
    options = ScoreOptions.of(
        specs,
        metrics,
        thresholds,
        neighbourhoods,
        quantiles=quantiles,
        cost_loss=cost_loss,
        normals=tuple(normals.data_vars),
        directions=tuple(
            name for name in names if is_direction(name, observed.variables[name].attrs)
        ),
    )
    dims = {dim for one in forecasts for dim in (*one.dims, *{"lead_time"} & set(one.coords))}
    dims -= set(Space.of(forecasts[0]).dims)
    intervals = {key for one in forecasts for key in intervals_held(one)}
    kept = By.of(by, dims, Space.of(observed).dims)
    if not any("quantile" in score.axes for score in (options.metrics or {}).values()):
        distributions &= "quantile" not in (kept.keys or ())
    scorer = _Scorer(options, kept, weights, block, seed, intervals)
    parts = []
    for name in names:
        if options.scores(name, ensemble=False):
            normal = normals[name] if options.needs_normal(name) else None
            read = [as_members(x[name]) if distributions else (x[name], None) for x in forecasts]
            arrays, levels = zip(*read, strict=True)
            checks = [own.get(name) for own in owed.values()]
            pairing = pair_unchecked([*arrays, observed[name]], checks, normal)
            parts += scorer.score(
                name, pairing, levels, several=several, baseline=baseline is not None
            )
    if len(parts) == 1:
        (result,) = parts
    else:
        result = xr.merge(parts, compat="override", join="outer", combine_attrs="override")
    if several:
        result = result.assign_coords(forecast=titles)
    return add_cf_metadata(result, provenance(data), "verify")


@dataclass(frozen=True)
class _Scorer:
    """The options that hold for every variable."""

    options: ScoreOptions
    by: By
    weights: str | xr.DataArray | None
    block: int | times.Duration | None
    seed: int
    intervals: set[str]  # the names of coordinates that say nothing of a score

    def score(
        self, name: str, pairing: Pairing, levels: Levels, *, several: bool, baseline: bool
    ) -> list[xr.Dataset]:
        """The scores of one variable; those of ranks come in a Dataset of their own."""
        reference, space = pairing.reference, pairing.space
        apart = "member" in (self.by.keys or ())
        if apart and any(own is not None and own.size > 1 for own in levels):
            raise InputError("by='member' cannot take quantiles apart. Use by='quantile'.")
        cases = pairing.cases(members_apart=apart)
        spatial = space.coords(reference)
        coords = {
            key: variable
            for one in (*pairing.forecasts, reference)
            for key, variable in one.coords.variables.items()
            if key not in spatial and key not in self.intervals
        }
        groups = group_cases(coords, reference, cases, self.by.keys)
        weights, places, place_coords = self._places(reference, space)
        fields = pairing.fields(cases, weights)
        sizes = tuple(members.shape[-3] for members in fields.forecasts)
        scores = self.options.scores(name, ensemble=max(sizes) > 1, levels=levels)
        settings = self.options.settings(name, scores, space, sizes, levels)
        if places and any("wavelength" in score.axes for score in scores.values()):
            raise InputError(
                "A spectrum belongs to a whole field, but by= keeps cells or regions. Ask for it "
                "in a call of its own, after crop if need be."
            )
        block_of, blocks = np.zeros_like(groups.labels), 0
        if baseline:
            block_of = time_blocks(reference, cases, self.block)
            spanned = np.bincount(np.unique([groups.labels, block_of], axis=1)[0]).max()
            block_of *= spanned >= MIN_BLOCKS
            blocks = int(block_of.max()) + 1
        units = str(reference.attrs.get("units", "1"))
        labeller = Labeller(
            name, units, groups.sizes | places, groups.coords | place_coords, several
        )
        parts = []
        for ranked in (False, True):  # ranks belong to the whole sample, so cannot be resampled
            chosen = {k: v for k, v in scores.items() if (v.extent == "sample") == ranked}
            if chosen:
                resampled = 0 if ranked else blocks
                evaluation = Evaluation(chosen, settings, sizes, baseline, resampled, self.seed)
                results = evaluation.run(fields, groups.labels, groups.count, block_of)
                parts.append(labeller.label(evaluation, results))
        return parts

    def _places(
        self, reference: xr.DataArray, space: Space
    ) -> tuple[Any, dict[Hashable, int], dict[Hashable, Any]]:
        """The weights as `Fields` takes them, and the sizes and coordinates of what is kept."""
        cell_weights = _cell_weights(self.weights, reference, space)
        if self.by.space:
            return None, space.sizes, space.coords(reference)
        if self.by.regions is None:
            return cell_weights, {}, {}
        grid = space.require_positions("Scoring by region")
        found = region_footprints(grid, self.by.regions)
        matrix = sparse_shares(found.values(), np.broadcast_to(cell_weights, space.plane))
        return matrix, {"region": len(found)}, {"region": list(found)}


def _areas(space: Space) -> np.ndarray:
    grid = space.grid
    if grid is None or grid.is_points:
        return np.ones((space.plane[0], 1))
    if grid.separable:
        lon = grid.axes[1].padded
        if np.ptp(np.diff(lon)) <= 2 * np.spacing(np.float32(np.abs(lon).max())):  # even in float32
            return grid[:, :1].areas
    return np.nan_to_num(grid.areas)


def _cell_weights(weights: Any, reference: xr.DataArray, space: Space) -> np.ndarray:
    """The weights as ``(row, column)``, or as ``(row, 1)`` if a row's cells weigh the same."""
    if weights is None:
        return np.ones((space.plane[0], 1))
    if isinstance(weights, xr.DataArray):
        field = standard_coordinates(as_dataset(weights.rename("weights")))["weights"]
        if set(field.dims) <= set(Space.of(field).dims):
            variable = match_points(field, reference).variable
            values = np.nan_to_num(variable.set_dims(space.sizes).values.astype(float), posinf=-1)
            if values.min() >= 0 and values.max() > 0:
                return values.reshape(space.plane) / values.max()
    elif isinstance(weights, str) and weights == "area":
        areas = _areas(space)
        return areas / areas.max()
    raise InputError(
        "weights= must be 'area', None, or a DataArray that varies only in space, with values "
        "that are not negative and not all zero."
    )
