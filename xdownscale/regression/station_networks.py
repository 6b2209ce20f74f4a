"""The station networks."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
import xarray as xr
from torch import Tensor, nn

from xdownscale._support import Array
from xdownscale.checks import require_counts
from xdownscale.errors import InputError, choices
from xdownscale.networks.per_station import Convolutional, FeedForward, StationNetwork
from xdownscale.regression import linear
from xdownscale.regression.heads import Climate, Head, Value, to_scores
from xdownscale.regression.network_base import NetworkRegression, TrainingBatch, find_head
from xdownscale.regression.paired_data import PairedData
from xdownscale.regression.predictors import LAGS
from xdownscale.regression.station_models import StationModel
from xdownscale.training.levenberg import LevenbergMarquardt
from xdownscale.training.objectives import Objective
from xdownscale.training.options import FIT_OPTIONS

OPTIMIZERS = ("adam", "lm")


class _StationNetworks(StationModel, NetworkRegression):
    """A ridge regression for each station, and a network that learns what it leaves."""

    steps, batch_size, learning_rate, weight_decay = 3000, 128, 2e-3, 0.5

    def __init__(
        self, hidden: int, head: str | Head | Mapping[str, Any], **predictors: Any
    ) -> None:
        super().__init__(**predictors)
        require_counts(hidden=hidden)
        self.hidden, self.head = hidden, find_head(head)

    def settings(self) -> dict[str, Any]:
        return {**super().settings(), "hidden": self.hidden, "head": self.head.settings()}

    def prepare(self, pairs: PairedData, seed: int) -> Array:
        features, climate = self.learn_features(pairs, seed), self.parts["climate"]
        guess = np.zeros((len(self.used), self.used.shape[1] + 1), np.float32)
        for site, used in enumerate(self.used):
            (x, y, _), (held, truth, _) = (
                features.complete(site, period, used) for period in ("train", "validation")
            )
            if not y.size:
                raise InputError(
                    f"Point {pairs.sites[site]} of the target has no training time with all its "
                    "predictors. Drop the predictors that have gaps, or the point."
                )
            centre, spread = (climate[name].values[site] for name in ("centre", "spread"))
            path = linear.ridge(x, (y - centre) / spread)
            errors = (linear.fitted(held, path) - (truth[:, None] - centre) / spread) ** 2
            best = errors.sum(axis=0).argmin() if truth.size else len(path) // 2
            guess[site, np.append(used, True)] = path[best]
        self.parts["guess"] = xr.Dataset({"coefficients": (("site", "term"), guess)})
        return features.values

    def body(self) -> nn.Module:
        """The hidden layers."""
        raise NotImplementedError(f"{type(self).__name__} must define body().")

    def build(self, follows: Sequence[float]) -> nn.Module:
        guess = torch.tensor(self.parts["guess"]["coefficients"].values)
        points = self.parts["layout"]["cells"][0].size
        return StationNetwork(self.body(), self.hidden, guess, points, follows)


class StationMLP(_StationNetworks):
    """A feed-forward network with one hidden layer for each station.

    It adds to a ridge regression on the same predictors, so it does not level off beyond the
    climate that it was trained on.

    Parameters
    ----------
    points, lags, mapped, screening, keep
        The predictors, as for `SDSM`.
    hidden
        The number of hidden neurons.
    head
        What is predicted: the mean (``"mean"`` or ``"mse"``), the median (``"mae"``), or
        `Quantiles`, `Exceedance` or `Tail`.
    optimizer
        ``"adam"``, or ``"lm"`` for Levenberg-Marquardt, which suits few predictors and always
        minimises the squared error.

    References
    ----------
    Improving the statistical downscaling performance of climatic parameters with convolutional
    neural networks.

    Examples
    --------
    >>> import xdownscale as xd
    >>> coarse = xd.load_sample("idaho-heat-coarse")["t2m"]
    >>> model = xd.StationMLP().fit(coarse, coarse.isel(y=4, x=2), max_steps=5)
    >>> model.periods["test"].start
    '2018-07-23T14:00:00'
    """

    def __init__(
        self,
        *,
        points: int = 16,
        lags: Sequence[int] = LAGS,
        mapped: bool = False,
        screening: str | None = None,
        keep: int = 16,
        hidden: int = 64,
        head: str | Head | Mapping[str, Any] = "mean",
        optimizer: str = "adam",
    ) -> None:
        super().__init__(
            hidden, head, points=points, lags=lags, mapped=mapped, screening=screening, keep=keep
        )
        if optimizer not in OPTIMIZERS:
            raise InputError(f"Unknown optimizer {optimizer!r}. {choices(optimizer, OPTIMIZERS)}")
        if optimizer == "lm":
            if self.head not in (Value("mean"), Value("mse")):
                raise InputError("Levenberg-Marquardt minimises squares. Use 'adam' for this head.")
            self.head = Value("mse")
            unused = ("learning_rate", "mixed_precision")
            self.fit_options = tuple(option for option in FIT_OPTIONS if option not in unused)
        self.optimizer = optimizer

    def settings(self) -> dict[str, Any]:
        return {**super().settings(), "optimizer": self.optimizer}

    def body(self) -> nn.Module:
        dropout = 0.0 if self.optimizer == "lm" else 0.2
        return FeedForward(torch.tensor(self.used), self.hidden, dropout)

    def schedule(self) -> tuple[int, int]:
        return (4096, 40) if self.optimizer == "lm" else super().schedule()

    def objectives(
        self, network: nn.Module, climate: Climate, rate: float, seed: int
    ) -> tuple[nn.Module, list[Objective]]:
        if self.optimizer != "lm":
            return super().objectives(network, climate, rate, seed)

        def unpack(batch: TrainingBatch) -> tuple[tuple[Tensor, ...], Tensor]:
            return (batch.x, batch.season), to_scores(batch.truth, climate)

        def link(raw: Tensor) -> Tensor:
            return Value().scores(raw, climate)[:, 0]

        return network, [LevenbergMarquardt("loss", network, unpack, link)]


class StationCNN(_StationNetworks):
    """A convolutional network over the grid points round each station.

    Like `StationMLP`, it adds to a ridge regression.

    Parameters
    ----------
    points, lags, mapped, screening, keep
        The predictors, as for `SDSM`. Those that screening drops are set to their mean.
    hidden
        The number of filters in each of two layers, and of neurons in the dense layer.
    head
        What is predicted: the mean (``"mean"`` or ``"mse"``), the median (``"mae"``), or
        `Quantiles`, `Exceedance` or `Tail`.

    References
    ----------
    Improving the statistical downscaling performance of climatic parameters with convolutional
    neural networks.

    Examples
    --------
    >>> import xdownscale as xd
    >>> coarse = xd.load_sample("idaho-heat-coarse")["t2m"]
    >>> model = xd.StationCNN().fit(coarse, coarse.isel(y=4, x=2), max_steps=20)
    >>> model.history["step"].values
    array([ 0, 10, 20])
    """

    def __init__(
        self,
        *,
        points: int = 16,
        lags: Sequence[int] = LAGS,
        mapped: bool = False,
        screening: str | None = None,
        keep: int = 16,
        hidden: int = 32,
        head: str | Head | Mapping[str, Any] = "mean",
    ) -> None:
        super().__init__(
            hidden, head, points=points, lags=lags, mapped=mapped, screening=screening, keep=keep
        )

    def body(self) -> nn.Module:
        sites, channels, rows, columns = self.parts["layout"]["centre"].shape
        return Convolutional(sites, (len(self.lags) * channels, rows, columns), self.hidden, 0.2)
