"""One batch from end to end: what happens before a downscaler's ``predict``, and after it."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from xdownscale._support import Array
from xdownscale.downscaling.base import (
    CoarseFields,
    Downscaler,
    DownscalingRun,
    is_hydrostatic,
    lapse_rate,
)
from xdownscale.downscaling.consistency import hold_in_bounds, order_extremes
from xdownscale.downscaling.geometry import Domain
from xdownscale.downscaling.heights import on_cell_ground, with_coasts
from xdownscale.downscaling.placement import Placement
from xdownscale.errors import ModelError


def downscale_batch(
    models: Mapping[str, Downscaler], placement: Placement, run: DownscalingRun, batch: CoarseFields
) -> list[Array]:
    """Each variable of a batch by its own model, shaped (member, field, *target)."""
    if not batch.size:
        shape = (batch.members, 0, *placement.target.shape)
        return [np.empty(shape, np.float32) for _ in batch.values]
    fields: dict[str, Array] = {}
    for model in {id(models[name]): models[name] for name in batch.values}.values():
        own = batch.only([name for name in batch.values if models[name] is model])
        if model.makes_members or batch.members == 1:
            fields |= _by_one_model(model, own, placement, run)
        else:
            best = _by_one_model(model, replace(own, keys=None), placement, run)
            fields |= {name: values.repeat(batch.members, axis=0) for name, values in best.items()}
    order_extremes(fields, batch)
    return [fields[name] for name in batch.values]


def _by_one_model(
    model: Downscaler, coarse: CoarseFields, placement: Placement, run: DownscalingRun
) -> dict[str, Array]:
    domain = placement.domain_for(pointwise=model.pointwise)
    rates = {name: lapse_rate(coarse.specs[name]) for name in coarse.values}
    if model.uses_heights:
        moved = {name: on_cell_ground(coarse, name, domain.cells) for name in coarse.values}
        coarse = replace(coarse, values=moved)
    ashore = {
        name: with_coasts(values, domain.cells, rates[name])
        for name, values in coarse.values.items()
        if not is_hydrostatic(coarse.specs[name])  # a neighbour's pressure is of another height
    }
    coarse = replace(coarse, values=coarse.values | ashore)
    fields = _as_promised(model, model.predict(coarse, domain, run), coarse, domain)
    if not model.tiled:
        _mask_bound_and_conserve(fields, coarse, domain, run)
    for name, values in fields.items():
        fields[name] = placement.to_target(
            values, pointwise=model.pointwise, lapse_rate=rates[name]
        )
    if placement.target.is_points:  # a station's own height may have taken it out of bounds
        hold_in_bounds(fields, coarse)
    return fields


def _as_promised(
    model: Downscaler, given: Mapping[str, Array], coarse: CoarseFields, domain: Domain
) -> dict[str, Array]:
    """What ``predict`` gave, as writable float32 arrays shaped (member, field, row, column)."""
    shape = (coarse.members, coarse.size, *domain.height.shape)
    fields: dict[str, Array] = {}
    if not isinstance(given, Mapping) or not coarse.values.keys() <= given.keys():
        found = list(given) if isinstance(given, Mapping) else f"a {type(given).__name__}"
        raise ModelError(
            f"{model.name}.predict gave {found}; expected a dictionary with an array for each of "
            f"{list(coarse.values)}. Name the variables that the model knows in outputs()."
        )
    for name in coarse.values:
        values = np.require(np.asarray(given[name]), np.float32, "W")
        if shape not in (values.shape, (1, *values.shape)):
            raise ModelError(
                f"{model.name}.predict gave {name!r} the shape {values.shape}; expected {shape} "
                "for (member, field, row, column), where a single member may be left out."
            )
        if any(np.may_share_memory(values, other) for other in fields.values()):
            values = values.copy()
        fields[name] = values if values.shape == shape else values[None]
    return fields


def _mask_bound_and_conserve(
    fields: dict[str, Array], coarse: CoarseFields, domain: Domain, run: DownscalingRun
) -> None:
    if (no_ground := np.isnan(domain.height)).any():
        for values in fields.values():
            np.copyto(values, np.nan, where=no_ground)
    hold_in_bounds(fields, coarse)
    if names := [name for name in fields if name in run.conserve]:
        from xdownscale.downscaling.tiling import conserve_fields  # it needs PyTorch

        fields |= conserve_fields(fields, coarse.only(names), domain, run)
        hold_in_bounds(fields, coarse)
