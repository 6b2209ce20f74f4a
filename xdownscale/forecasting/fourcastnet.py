"""FourCastNet (Pathak et al., 2022) as a forecaster: channels, scaling, rain and ensembles."""

import dataclasses
import itertools
import warnings
from collections.abc import Iterator, Mapping
from html import escape
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple, Self, Unpack

import numpy as np
import torch
import xarray as xr
from torch import Tensor

from xdownscale.errors import InputError, ModelError
from xdownscale.fields import times
from xdownscale.fields.spec import FieldSpec
from xdownscale.forecasting.fitting import Dynamics, Recipe, Rollout, fit_dynamics
from xdownscale.forecasting.normalization import grid_of
from xdownscale.forecasting.series import StateSeries, training_series
from xdownscale.forecasting.surface import surface_height
from xdownscale.models.base import Forecaster, Run
from xdownscale.models.devices import arithmetic, to_numpy
from xdownscale.models.network import NetworkModel
from xdownscale.models.scaler import Scaler
from xdownscale.models.storage import digest, existing_file
from xdownscale.models.weights import precipitation_weights
from xdownscale.networks import afno_checkpoints as checkpoints
from xdownscale.networks.afno import AFNO, AFNOConfig, PrecipitationAFNO
from xdownscale.ops.channels import Channels
from xdownscale.providers.fourcastnet_files import CHANNELS
from xdownscale.training.losses import Loss, find_loss
from xdownscale.training.options import FitOptions, Options
from xdownscale.training.split import Validation, split_times

RAIN_CHANNELS = 20
RAIN_SCALE = 0.01  # mm: the rain network gives log(1 + rain / RAIN_SCALE)
RAIN_PREFIX = "precipitation_"  # of the rain network's statistics
T500_MEAN = 202.9  # K, in the paper's statistics; it is 50 K too low, and was trained with

File = str | PathLike[str]


class _Start(NamedTuple):
    state: Tensor  # normalised, (1, channel, lat, lon)
    elevation: np.ndarray | None


class FourCastNet(NetworkModel, Forecaster):
    """The global six-hourly forecaster, with its precipitation network.

    The constructor gives a model without weights. Get one with weights from
    ``xd.load_model("fourcastnet")`` or :meth:`from_files`. The named models fetch their
    precipitation network when it is first needed: to forecast rain, or to fit or save the model.

    Parameters
    ----------
    perturbation
        The standard deviation of an ensemble member's initial noise, in normalised units.
    sizes, precipitation_sizes
        The fields of each network's ``AFNOConfig``; the latter is None without a rain network.

    References
    ----------
    Pathak et al. (2022), FourCastNet: a global data-driven high-resolution weather model using
    adaptive Fourier neural operators, arXiv:2202.11214.

    Examples
    --------
    >>> import xdownscale as xd
    >>> model = xd.load_model("fourcastnet", perturbation=0.1)  # doctest: +SKIP
    >>> era5 = xd.open_dataset("era5_*.nc")  # doctest: +SKIP
    >>> forecast = era5.ews.forecast(4, model=model, region="italy", members=2)  # doctest: +SKIP
    """

    makes_members = takes_precision = True
    network_names = ("backbone", "precipitation")

    def __init__(
        self,
        *,
        perturbation: float = 0.3,
        sizes: Mapping[str, Any] | None = None,
        precipitation_sizes: Mapping[str, Any] | None = None,
    ) -> None:
        if not 0 <= perturbation < np.inf:
            raise InputError(f"perturbation={perturbation}; expected a finite value, 0 or more.")
        self.perturbation = perturbation
        self.backbone = AFNO(AFNOConfig(**(sizes or {})))
        self.precipitation: PrecipitationAFNO | None = None
        config = self.backbone.config
        if config.in_channels not in (20, 26) or config.out_channels != config.in_channels:
            raise ModelError(
                f"The backbone maps {config.in_channels} channels to {config.out_channels}; "
                "FourCastNet's have 20 or 26 on both sides. Use a published backbone."
            )
        if precipitation_sizes is not None:
            self.precipitation = PrecipitationAFNO(AFNOConfig(**precipitation_sizes))
            self._require_match(self.precipitation)
        self.channels = CHANNELS[: config.in_channels]
        self._statistics: dict[str, np.ndarray] = {}
        self._fingerprint: str | None = None
        self._rain_pending = False  # whether a published rain network is yet to be fetched

    @classmethod
    def from_files(
        cls,
        backbone: File,
        means: File,
        stds: File,
        precipitation: File | None = None,
        *,
        precipitation_means: File | None = None,
        precipitation_stds: File | None = None,
        perturbation: float = 0.3,
    ) -> Self:
        """Read the published files.

        Parameters
        ----------
        backbone
            A ``.ckpt`` or ``.mdlus`` file with 20 or 26 channels.
        means, stds
            The ``global_means.npy`` and ``global_stds.npy`` published with it.
        precipitation
            ``precip.ckpt``, a ``.mdlus`` file, or NVIDIA's ``precipitation_afno.zip``.
        precipitation_means, precipitation_stds
            The rain network's own statistics, which are those of the 20-channel backbone. Needed
            only with a 26-channel backbone, and not with the zip, which holds them.
        perturbation
            As for the constructor.

        Returns
        -------
        FourCastNet
            Without ``precipitation``, a model that gives no rain.
        """
        given = {
            "backbone": backbone,
            "means": means,
            "stds": stds,
            "precipitation": precipitation,
            "precipitation_means": precipitation_means,
            "precipitation_stds": precipitation_stds,
        }
        files = {role: existing_file(path) for role, path in given.items() if path is not None}
        return cls._read(files, perturbation=perturbation)

    @classmethod
    def from_weights(cls, files: Mapping[str, Path], **options: Any) -> Self:
        """Build a named model from its files, whose roles are the arguments of :meth:`from_files`.

        Returns
        -------
        FourCastNet
            Without ``precipitation``, a model that fetches that network when it needs it.
        """
        model = cls._read(files, **options)
        model._rain_pending = model.precipitation is None
        found = model._statistics["means"][CHANNELS.index("t500")]
        if not {"means", f"{RAIN_PREFIX}means"} & files.keys() and abs(found - T500_MEAN) > 0.1:
            warnings.warn(
                f"The backbone is scaled with the statistics in {files['precipitation'].name}, "
                f"whose mean of t500 is {found:.1f} K. That of the paper's is reported as "
                f"{T500_MEAN} K, so forecasts may be wrong. Give the backbone's own statistics to "
                "xd.FourCastNet.from_files(), or use model='fourcastnet-26'.",
                stacklevel=4,
            )
        return model

    @classmethod
    def _read(cls, files: Mapping[str, Path], **options: Any) -> Self:
        rain, statistics = _read_rain_and_statistics(files)  # first, as a zip is unpacked in memory
        backbone = checkpoints.read_backbone(files["backbone"])
        model = cls(sizes=dataclasses.asdict(backbone.config), **options)
        model.backbone = backbone
        if len(model.channels) == RAIN_CHANNELS:  # then the two networks share their statistics
            for own in ("means", "stds"):
                for role, other in ((own, RAIN_PREFIX + own), (RAIN_PREFIX + own, own)):
                    if other in statistics:
                        statistics.setdefault(role, statistics[other])
        model._set_rain_and_statistics(rain, statistics)
        model.provenance = {"files": {role: file.name for role, file in files.items()}}
        return model

    def fit(
        self,
        data: xr.Dataset,
        *,
        validation: Validation = 0.15,
        rollout: Rollout = 1,
        loss: str | Loss = "mse",
        batch_size: int = 1,
        gradient_checkpointing: bool = True,
        **options: Unpack[FitOptions],
    ) -> Self:
        """Fine-tune the backbone on a global series. The statistics and the rain network stay.

        The arguments are those of :meth:`AFNOForecaster.fit`, except that the loss is in the
        published normalised units. The losses are left in ``history``.

        Returns
        -------
        FourCastNet
            The model itself.
        """
        self._require_weights()
        checked = Options.of(options)
        rate = checked.learning_rate or 1e-5
        recipe = Recipe(rollout, find_loss(loss), batch_size, rate, gradient_checkpointing)
        dataset = training_series(data, self.channels)
        split = split_times(dataset["time"].values, validation)
        series = StateSeries(dataset, Channels(self.channels, self.name), self.grid)
        identity = f"weights {self.fingerprint()}"
        with self._fitting():
            network = self.backbone
            network.recompute = gradient_checkpointing
            dynamics = Dynamics(
                network,
                lambda states, _: network(states[:, 0]),
                [{"params": list(network.parameters()), "lr": 1.0}],
                past=1,
                step=times.duration(self.step),
                scaler=self._scaler(),
                scales=np.ones(len(self.channels)),
            )
            self.history, record = fit_dynamics(dynamics, series, split, recipe, checked, identity)
            self.provenance.setdefault("fits", []).append(record)
            self._fingerprint = None
        return self

    @property
    def grid(self) -> xr.Dataset:
        """The model's ``lat`` and ``lon``, as a target for :func:`regrid`."""
        rows, columns = self.backbone.config.rows, self.backbone.config.columns
        lat, lon = 90 - np.arange(rows) * 180 / rows, np.arange(columns) * 360 / columns
        return grid_of({"lat": lat, "lon": lon})

    def settings(self) -> dict[str, Any]:
        self._fetch_rain()
        rain = self.precipitation
        return {
            "perturbation": self.perturbation,
            "sizes": dataclasses.asdict(self.backbone.config),
            "precipitation_sizes": None if rain is None else dataclasses.asdict(rain.config),
        }

    def state(self) -> dict[str, np.ndarray]:
        self._require_weights()
        self._fetch_rain()
        return self._statistics | super().state()

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        self._fetch_rain()
        self._set_rain_and_statistics(self.precipitation, state)
        super().restore({key: state[key] for key in state if key not in self._statistics})

    def fingerprint(self) -> str | None:
        self._fetch_rain()
        return self._held_fingerprint()

    def describe(self) -> str:
        without = ", before the rain network was fetched" if self._rain_pending else ""
        return f"{self.name} (weights {self._held_fingerprint()}{without})"

    def inputs(self, variables: tuple[str, ...]) -> tuple[str, ...]:
        return self.channels + ("elevation",) * ("elevation" in variables)

    def outputs(self) -> tuple[str, ...]:
        return (*self.channels, *("tp",) * self._gives_rain, "elevation")

    def prepare(self, data: xr.Dataset, run: Run) -> _Start:
        self._require_weights()
        channels = Channels(self.channels, self.name, "On regional data, use model='persistence'.")
        values = channels.read(data, self.grid, complete=True)
        if averaged := [name for name, x in data.items() if FieldSpec.of(x).statistic != "point"]:
            warnings.warn(
                f"{self.name} starts from an instant, but {averaged} hold values over an interval.",
                stacklevel=4,
            )
        elevation = None
        if "elevation" in run.variables:
            elevation = surface_height(dict(zip(self.channels, values, strict=True)))
            if "elevation" in data.variables:
                stated = Channels(["elevation"], self.name).read(data[["elevation"]], self.grid)[0]
                elevation = np.where(np.isnan(stated), elevation, stated)
        if "tp" in run.variables:
            self._fetch_rain()
        state = torch.from_numpy(values)[None].to(self.move_to(run.device))
        return _Start(self._scaler().scale(state), elevation)

    def rollout(self, start: _Start, run: Run) -> Iterator[xr.Dataset]:
        grid, dims = self.grid, ("lat", "lon")
        wanted = [i for i, name in enumerate(self.channels) if name in run.variables]
        names, scaler = [self.channels[i] for i in wanted], self._scaler(wanted)
        state, rain = self._step(start.state, run, run.rng)
        for done in itertools.count(1):
            fields = {} if start.elevation is None else {"elevation": start.elevation}
            if rain is not None:
                fields["tp"] = to_numpy(rain, run.precision)
            values = to_numpy(scaler.unscale(state[0, wanted]), run.precision)
            fields.update(zip(names, values, strict=True))
            # A GPU makes the next step while this one is labelled and stored.
            if ahead := state.is_cuda and done < run.steps:
                state, rain = self._step(state, run)
            yield grid.assign({name: (dims, field) for name, field in fields.items()})
            if not ahead:
                state, rain = self._step(state, run)

    def __repr__(self) -> str:
        config = self.backbone.config
        rain = "with rain" if self._gives_rain else "no rain"
        return (
            f"<forecaster {self.name!r}: {len(self.channels)} channels on {config.rows} x "
            f"{config.columns}, {rain if self._statistics else 'no weights'}>"
        )

    def _repr_html_(self) -> str:
        """Showing a model in a notebook must not start a download."""
        return escape(repr(self)) if self._rain_pending else super()._repr_html_()

    @property
    def _gives_rain(self) -> bool:
        return self._rain_pending or self.precipitation is not None

    def _step(
        self, state: Tensor, run: Run, rng: np.random.Generator | None = None
    ) -> tuple[Tensor, Tensor | None]:
        """The next state, and the rain until then if it is wanted. ``rng`` perturbs ``state``.

        The rain network gives the six hours *after* the state that it is shown. It is shown the
        state without a member's noise, which it has never seen in training.
        """
        with torch.no_grad(), arithmetic(state.device, run.precision):
            rain = self._rain(state) if "tp" in run.variables else None
            if rng is not None:
                noise = torch.from_numpy(rng.standard_normal(state.shape, np.float32))
                state = noise.to(state.device).mul_(self.perturbation).add_(state)
            return self.backbone(state), rain

    def _rain(self, state: Tensor) -> Tensor:
        """The rain in mm. The network has its own scaling, which a backbone's may differ from."""
        assert self.precipitation is not None
        theirs, its = (self._scaler(slice(RAIN_CHANNELS), prefix) for prefix in ("", RAIN_PREFIX))
        change = Scaler(its.scale(theirs.means), theirs.stds / its.stds)
        x = state[:, :RAIN_CHANNELS]
        if change.means.any() or (change.stds != 1).any():
            x = change.unscale(x)
        return RAIN_SCALE * torch.expm1(self.precipitation(x)[0, 0])

    def _scaler(self, channels: Any = slice(None), prefix: str = "") -> Scaler:
        whole = Scaler.from_state(self._statistics, prefix)
        return Scaler(whole.means[channels, None, None], whole.stds[channels, None, None])

    def _held_fingerprint(self) -> str:
        """A short hash of the weights in memory, worked out once: there are 600 MB of them."""
        self._require_weights()
        self._fingerprint = self._fingerprint or digest(self._statistics | super().state())[:12]
        return self._fingerprint

    def _require_weights(self) -> None:
        if not self._statistics:
            raise ModelError(
                "This FourCastNet has no weights. Use xd.load_model('fourcastnet') or "
                "xd.FourCastNet.from_files()."
            )

    def _load_weights(self, network: Any, weights: Mapping[str, Tensor]) -> None:
        network.load(weights)

    def _fetch_rain(self) -> None:
        if self._rain_pending:
            files = precipitation_weights(self.name)
            rain, statistics = _read_rain_and_statistics(files)
            self._set_rain_and_statistics(rain, self._statistics | statistics)
            self.provenance["files"] |= {role: file.name for role, file in files.items()}
            self._rain_pending = False

    def _require_match(self, rain: PrecipitationAFNO) -> None:
        found = (rain.config.in_channels, rain.config.rows, rain.config.columns)
        expected = (RAIN_CHANNELS, self.backbone.config.rows, self.backbone.config.columns)
        if found != expected:
            raise ModelError(
                f"The precipitation network takes (channels, rows, columns) = {found}, and "
                f"{expected} was expected. Use the one that goes with this backbone."
            )

    def _set_rain_and_statistics(
        self, rain: PrecipitationAFNO | None, statistics: Mapping[str, np.ndarray]
    ) -> None:
        counts = dict.fromkeys(("means", "stds"), len(self.channels))
        if rain is not None:
            self._require_match(rain)
            counts |= dict.fromkeys((f"{RAIN_PREFIX}means", f"{RAIN_PREFIX}stds"), RAIN_CHANNELS)
        self._statistics = {
            key: _sound_statistic(statistics, key, count) for key, count in counts.items()
        }
        self.precipitation, self._fingerprint = rain, None


def _read_rain_and_statistics(
    files: Mapping[str, Path],
) -> tuple[PrecipitationAFNO | None, dict[str, np.ndarray]]:
    statistics = {
        role: checkpoints.read_statistics(file)
        for role, file in files.items()
        if role.endswith(("means", "stds"))
    }
    if "precipitation" not in files:
        return None, statistics
    if bundled := checkpoints.bundled_statistics(files["precipitation"]):
        statistics = Scaler(*bundled).state(RAIN_PREFIX) | statistics
    return checkpoints.read_precipitation(files["precipitation"]), statistics


def _sound_statistic(statistics: Mapping[str, np.ndarray], key: str, count: int) -> np.ndarray:
    """The means or deviations of ``count`` channels, refused if they cannot be that."""
    if key not in statistics:
        raise ModelError(
            f"{key} is missing. With a 26-channel backbone the precipitation network needs the "
            "statistics of the 20-channel one: pass precipitation_means= and precipitation_stds=, "
            "or NVIDIA's precipitation_afno.zip, which holds them."
        )
    values = statistics[key][:count]  # the first release's files have a 21st, unused
    # No air temperature varies by 150 K, and every mean of one is above that.
    unsound = key.endswith("stds") and ((values <= 0).any() or values[2:3].sum() > 150)
    if values.size < count or unsound or not np.isfinite(values).all():
        raise ModelError(
            f"{key} has {values.size} values, from {values.min():g} to {values.max():g}, which "
            f"cannot be the statistics of {count} channels. Pass the files published with the "
            "network: global_means.npy first, then global_stds.npy."
        )
    return values
