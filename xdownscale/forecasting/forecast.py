"""The ``forecast`` verb: the loop over starts, members and steps that every forecaster shares."""

import dataclasses
import math
from collections.abc import Iterable, Iterator
from os import PathLike
from typing import Any

import numpy as np
import xarray as xr

from xdownscale._support import progress_bar
from xdownscale.checks import require_counts
from xdownscale.errors import InputError, MissingVariableError, ModelError
from xdownscale.fields import times
from xdownscale.fields.containers import Data, as_dataset
from xdownscale.fields.conventions import verb_result
from xdownscale.fields.quantities import extremes_of, standard_spelling
from xdownscale.forecasting.results import Results
from xdownscale.forecasting.starts import Starts
from xdownscale.grids.regions import Region
from xdownscale.grids.spacing import MARGIN
from xdownscale.models.base import Forecaster, Run
from xdownscale.models.devices import Precision, pick_device, pick_precision
from xdownscale.models.members import draw_keys, ensemble_seed, ensemble_words, member_coords
from xdownscale.models.registry import resolve
from xdownscale.ops import channels
from xdownscale.ops.coordinates import standard_coordinates
from xdownscale.ops.crop import cut
from xdownscale.ops.variables import recognise

DEFAULT_VARIABLES = ("t2m", *extremes_of("t2m").values(), "tp", "elevation")


def forecast(
    data: Data,
    steps: int = 16,
    *,
    model: str | PathLike[str] | Forecaster = "fourcastnet",
    init_time: Any = None,
    region: Any = None,
    variables: str | Iterable[str] | None = None,
    members: int | None = None,
    seed: int | None = None,
    device: Any = None,
    precision: Precision = "float32",
) -> Data:
    """Step the weather forward from a state in ``data``.

    The model runs at once, even on lazy data, so that no later computation repeats it.

    Parameters
    ----------
    data
        For FourCastNet, global fields as ERA5 delivers them; for persistence, any series.
    steps
        The number of steps; FourCastNet's are six hours each.
    model
        A name from :func:`list_models`, the path or URL of a saved model, or a forecaster.
    init_time
        The start; by default the last time in ``data``. A list makes ``init_time`` a dimension.
        For a state without a time coordinate, it says when the state is valid.
    region
        Anything that :func:`crop` takes. Its box is cut out of each step, with the margin of
        16 cells that downscaling needs.
    variables
        Names such as ``"t2m"``, ``"z500"``, ``"z"`` (every level) or ``"all"``. By default
        temperature, ``tp`` and the model's ``elevation``, as far as the model has them; if it
        has neither of the first two, all that it has.
    members
        The size of an ensemble, each member from a perturbed start. If ``data`` has members of
        its own, each of them gets this many.
    seed
        Makes the ensemble repeatable. Without it one is drawn, and recorded in ``history``.
    device
        Where a network runs; by default a CUDA GPU if there is one.
    precision
        The arithmetic of a network's matrix products: ``"float32"``, ``"tf32"``, ``"bfloat16"``,
        ``"float16"``, or ``"fastest"`` for the fastest that the device has. Any but the first
        trades some accuracy for speed, and is recorded in ``history``.

    Returns
    -------
    xarray.Dataset or xarray.DataArray
        The standard form on ``lead_time``, first step first, with ``init_time`` and
        ``valid_time``. ``tp`` is in mm over the step that ends at each lead time.

    Examples
    --------
    >>> import xarray as xr, xdownscale as xd
    >>> day = xr.date_range("2023-05-15", periods=4, freq="6h")
    >>> t2m = xr.DataArray([284.0, 283, 291, 289], {"time": day}, name="t2m", attrs={"units": "K"})
    >>> xd.forecast(t2m, 5, model="persistence").values
    array([284., 283., 291., 289., 284.])
    """
    dataset = as_dataset(data)
    require_counts(steps=steps)
    area = None if region is None else Region.of(region)
    forecaster = resolve(model, Forecaster)
    remedy = "Leave out members=, or pass it to downscale for an ensemble of sub-grid detail."
    seed = ensemble_seed(forecaster, members, seed, remedy)
    wanted = _wanted_variables(variables, forecaster, dataset)
    run = Run(wanted, device, steps=steps, precision=_precision(precision, forecaster, device))
    starts = Starts(dataset, init_time, forecaster, run.variables)
    shape = (starts.stamps.size, starts.members.size * (members or 1), steps)

    results = None
    with progress_bar(math.prod(shape), "forecast", unit="step") as bar:
        for start, member, states in _rollouts(forecaster, starts, run, members, seed):
            for step in range(steps):
                state = _wanted_state(
                    next(states, None), step, forecaster, run, variables is not None
                )
                state = state if area is None else cut(state, area, margin=MARGIN)
                results = results or Results(state, shape)
                results.store((start, member, step), state)
                bar.update()
    assert results is not None

    labels: dict[str, Any] = {"member": starts.members.values.ravel()}
    if members:
        labels = member_coords(starts.members.values if starts.members.ndim else None, members)
    result = results.dataset({"init_time": starts.stamps, **labels})
    if not members and not starts.members.ndim:
        result = result.isel(member=0, drop="member" not in starts.members.coords)
    if not starts.several:
        result = result.isel(init_time=0)
    if any(field.chunks is not None for field in dataset.data_vars.variables.values()):
        chunks = {dim: 1 for dim in ("init_time", "member") if dim in result.dims}
        result = result.chunk(chunks).assign_coords(result.coords)
    words = f"forecast with {forecaster.describe()}{ensemble_words(members, seed)}"
    words += "" if precision == "float32" else f", in {run.precision}"
    return verb_result(result, words, source=dataset, like=data)


def _wanted_variables(
    variables: str | Iterable[str] | None, model: Forecaster, data: xr.Dataset
) -> tuple[str, ...]:
    """The names that ``variables=`` stands for, with its default filled in."""
    offered = model.outputs()
    if variables is None:
        if offered is None:
            held = tuple(recognise(standard_coordinates(data), {}).values())
            if (fields := set(held) - {"elevation"}) and fields.isdisjoint(DEFAULT_VARIABLES):
                return held
        defaults = tuple(name for name in DEFAULT_VARIABLES if offered is None or name in offered)
        return offered if offered and set(defaults) <= {"elevation"} else defaults
    given = [variables] if isinstance(variables, str) else variables
    names = tuple(dict.fromkeys(standard_spelling(str(name)) for name in given))
    if set(names) <= {"elevation"} or (offered is None and "all" in names):
        raise InputError(
            f"variables={variables!r} does not say what {model.name} is to forecast. Name the "
            "variables, as in variables=['t2m', 'tp']."
        )
    return names if offered is None else channels.expand(names, offered, model.name)


def _precision(precision: Precision, model: Forecaster, device: Any) -> Precision:
    if precision == "float32":
        return precision
    if not model.takes_precision:
        raise ModelError(
            f"precision={precision!r} cannot apply to {model.name}, whose arithmetic xdownscale "
            "does not set. Leave it out; it is for FourCastNet, AFNOForecaster and TorchForecaster."
        )
    return pick_precision(precision, pick_device(device))


def _rollouts(
    model: Forecaster, starts: Starts, run: Run, members: int | None, seed: int
) -> Iterator[tuple[int, int, Iterator[xr.Dataset]]]:
    """Each start and member with its states. Noise is keyed on seed, member and date."""
    count = members or 1
    keys = draw_keys(starts.members, members).values.reshape(-1, count) if members else None
    for start, date in enumerate(times.seconds(starts.stamps)):
        for source in range(starts.members.size):
            prepared = model.prepare(starts.read(start, source), run)
            for draw in range(count):
                rng = None
                if keys is not None:
                    rng = np.random.default_rng([seed, int(keys[source, draw]), int(date) % 2**64])
                states = model.rollout(prepared, dataclasses.replace(run, rng=rng))
                yield start, source * count + draw, iter(states)


def _wanted_state(
    state: xr.Dataset | None, step: int, model: Forecaster, run: Run, insist: bool
) -> xr.Dataset:
    """The wanted variables of one state, with its lead time. ``insist`` demands them all."""
    if not isinstance(state, xr.Dataset):
        found = "nothing" if state is None else f"a {type(state).__name__}"
        raise ModelError(
            f"{model.name} gave {found} at step {step + 1}. Its rollout() must yield one Dataset "
            "for every step; if it has a last step, ask for fewer."
        )
    picked = {name: channels.pick(state, name) for name in run.variables}
    fields = {name: field.variable for name, field in picked.items() if field is not None}
    missing = [name for name in picked if name not in fields]
    if (insist and missing) or set(fields) <= {"elevation"}:
        raise MissingVariableError(
            f"{model.name} cannot forecast {', '.join(missing)} from this data; it gives "
            f"{', '.join(map(str, state.data_vars)) or 'nothing'}. Choose with variables=, or say "
            "what a variable is with standardize(names=...)."
        )
    fields = {name: field for name, field in fields.items() if name not in state.coords}
    unused = {"time", *fields} | ({"level"} - {d for f in fields.values() for d in f.dims})
    coords = {key: value for key, value in state.coords.variables.items() if key not in unused}
    return xr.Dataset(fields, {"lead_time": (step + 1) * model.step, **coords})
