"""The U-Net and the V-Net: from predictors on levels and at the surface to a grid."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
import xarray as xr

from xdownscale._support import Array
from xdownscale.checks import require_counts
from xdownscale.errors import GridError, InputError, MissingVariableError
from xdownscale.grids.grid import Grid
from xdownscale.networks.unet import GridNetwork
from xdownscale.regression.heads import Head
from xdownscale.regression.network_base import NetworkRegression, find_head
from xdownscale.regression.paired_data import PairedData
from xdownscale.regression.predictors import LAGS

_BATCH_POINTS = 1 << 16  # of the predictors and the target together


class GridModel(NetworkRegression):
    """One network for a whole region."""

    steps, batch_size, learning_rate, weight_decay = 1500, 32, 3e-3, 2.0
    default_validation, preferred_target = 0.15, "tp"
    volume: bool

    def __init__(
        self,
        *,
        width: int = 32,
        depth: int = 2,
        dropout: float = 0.3,
        lags: Sequence[int] = LAGS,
        head: str | Head | Mapping[str, Any] = "mean",
    ) -> None:
        super().__init__(lags)
        require_counts(width=width, depth=depth)
        if not 0 <= dropout < 1:
            raise InputError(f"dropout={dropout} is not a share from 0 up to 1.")
        self.width, self.depth, self.dropout, self.head = width, depth, dropout, find_head(head)

    def settings(self) -> dict[str, Any]:
        plain = {name: getattr(self, name) for name in ("width", "depth", "dropout", "lags")}
        return {**plain, "head": self.head.settings()}

    def prepare(self, pairs: PairedData, seed: int) -> Array:
        grid = Grid.of(pairs.inputs)
        if not grid.has_cells:
            raise GridError(
                f"{self.name} needs predictors on a grid of at least 2 x 2, and found {grid}. "
                "Use StationMLP for these."
            )
        row, column = grid.locate(pairs.places)
        positions = 2 * np.stack([column, row], axis=1) / (np.array(grid.shape[::-1]) - 1) - 1
        self.parts["places"] = xr.Dataset({"position": (("site", "axis"), positions)})
        return self.learn_predictors(pairs)

    def schedule(self) -> tuple[int, int]:
        points = self.target.sizes["site"] + self.parts["layout"]["centre"][0].size
        return int(np.clip(_BATCH_POINTS // points, 4, self.batch_size)), self.steps

    def features(self, x: Array) -> tuple[Array, Array]:
        whole = np.all(np.isfinite(x), axis=(1, 2, 3, 4))[:, None]
        return (x if whole.all() else np.nan_to_num(x)), whole

    def build(self, follows: Sequence[float]) -> GridNetwork:
        return GridNetwork(
            (len(self.lags), *self.parts["layout"]["centre"].shape),
            torch.tensor(self.parts["places"]["position"].values, dtype=torch.float32),
            len(follows),
            width=self.width,
            depth=self.depth,
            dropout=self.dropout,
            columns=self._columns() if self.volume else None,
            noisy=self.always_random,
        )

    def _columns(self) -> torch.Tensor:
        """The channel of each variable on each level; a surface field stands on all of them."""
        channels = self.parts["layout"].attrs["channels"]
        index = {(name, level): place for place, (name, level) in enumerate(channels)}
        levels = sorted({level for _, level in channels} - {None})
        if not levels:
            raise MissingVariableError(
                f"A V-Net convolves over levels, and none of {self.predictors.names} has any. "
                "Add predictors on pressure levels, or use a U-Net."
            )
        return torch.tensor(
            [
                [index.get((name, level), index.get((name, None), -1)) for level in levels]
                for name in self.predictors.names
            ]
        )


class UNet(GridModel):
    """A U-Net from large-scale predictors to a grid of any size and resolution.

    Each variable on each level is a channel. Cells that have no truth, such as the sea, stay
    missing. Of a target with several variables, it learns precipitation.

    Parameters
    ----------
    width
        The number of channels at full resolution.
    depth
        How many times the grid is halved.
    dropout
        The share of the decoder's features that each training step leaves out.
    lags
        The time steps that are read: 0 is the target's own, 1 the one before, -1 the one after.
    head
        What is predicted: the mean (``"mean"`` or ``"mse"``), the median (``"mae"``), or
        `Quantiles`, `Exceedance` or `Tail`.

    References
    ----------
    Gómez Gonzalez, C. A., Donat, M. and Serradell Maronda, K. Learning to simulate precipitation
    with supervised and generative learning models.

    Examples
    --------
    >>> import xdownscale as xd
    >>> coarse = xd.load_sample("idaho-heat-coarse")["t2m"]
    >>> model = xd.UNet(width=8).fit(coarse, xd.load_sample("idaho-heat")["t2m"], max_steps=5)
    >>> xd.predict(coarse, model).shape
    (41, 72, 40)
    """

    volume = False


class VNet(GridModel):
    """A V-Net: like `UNet`, but with residual 3-D convolutions over levels, rows and columns.

    It takes the same parameters. Each level has half of ``width`` channels.

    References
    ----------
    Gómez Gonzalez, C. A., Donat, M. and Serradell Maronda, K. Learning to simulate precipitation
    with supervised and generative learning models.

    Examples
    --------
    >>> import numpy as np, xarray as xr, xdownscale as xd
    >>> coords = {"time": xr.date_range("2001", periods=400), "level": [500, 850]}
    >>> coords |= {"lat": [40, 42], "lon": [0, 2]}
    >>> values = np.random.default_rng(0).uniform(0, 100, (400, 2, 2, 2))
    >>> humidity = xr.DataArray(values, coords, name="r", attrs={"units": "%"})
    >>> rain = (humidity.mean("level") / 20).rename("tp").assign_attrs(units="mm")
    >>> xd.predict(humidity, xd.VNet(width=8).fit(humidity, rain, max_steps=10)).name
    'tp'
    """

    volume = True
