"""The contract of a downscaler: what :func:`downscale` gives a model, and what it asks of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from xdownscale._support import Array
from xdownscale.downscaling.coarse import CoarseFields
from xdownscale.downscaling.geometry import Domain
from xdownscale.errors import ModelError
from xdownscale.models.base import Model


@dataclass(frozen=True)
class DownscalingRun:
    """The options of one call of :func:`downscale`.

    Attributes
    ----------
    conserve
        The variables whose coarse cells keep their means or totals.
    tile
        The most points along the side of a tile, or None for the default.
    device
        The caller's ``device``.
    members, seed
        The number of members to make from each of the input's, if any, and their seed.
    """

    conserve: frozenset[str] = frozenset()
    tile: int | None = None
    device: Any = None
    members: int | None = None
    seed: int = 0


class Downscaler(Model):
    """Base of the models that put coarse fields on fine terrain. A subclass supplies `predict`.

    :func:`downscale` does the rest. It reads the input, adjusts it to the terrain's heights, works
    through times, members and dask chunks, conserves, holds values within their bounds, goes on to
    stations, interpolates the variables that the model does not know, and labels the result.

    Attributes
    ----------
    uses_heights
        Whether a variable with a lapse rate reaches the model at the heights
        ``domain.cells.height``, rather than as it came.
    conserves
        Whether, by default, amounts such as rain are conserved, and so is all coarsened truth.
    pointwise
        Whether a point's value needs no other fine point. Stations are then given to the model
        as its points; otherwise they are read off the grid that it gives.
    tiled
        Whether `predict` itself conserves, masks and bounds its result, as the built-in networks
        do tile by tile.

    Examples
    --------
    >>> import xdownscale as xd
    >>> class DryAdiabat(xd.Downscaler):
    ...     def outputs(self):
    ...         return ("t2m",)
    ...     def predict(self, coarse, domain, run):
    ...         potential = coarse.values["t2m"] + 0.0098 * domain.cells.height
    ...         return {"t2m": domain.interpolate(potential) - 0.0098 * domain.height}
    >>> dem = xd.load_sample("idaho-heat").elevation
    >>> xd.load_sample("idaho-heat-coarse").ews.downscale(dem, model=DryAdiabat()).t2m.shape
    (41, 72, 40)
    """

    kind = "downscaler"
    uses_heights: bool = True
    conserves: bool = False
    pointwise: bool = False
    tiled: ClassVar[bool] = False

    def outputs(self) -> tuple[str, ...] | None:
        """Name the variables that the model can downscale.

        Returns
        -------
        tuple of str or None
            Standard names, or None for every variable.
        """
        return None

    def inputs(self, variables: tuple[str, ...]) -> tuple[str, ...]:
        """Name the further fields that the model reads in order to downscale ``variables``.

        Returns
        -------
        tuple of str
            Standard names, or flat ones such as ``t850``. They arrive in ``coarse.inputs``.
        """
        return ()

    def check(self, domain: Domain, variables: Sequence[str]) -> None:
        """Raise, before any work starts, if the model cannot serve this terrain or variables."""

    def predict(
        self, coarse: CoarseFields, domain: Domain, run: DownscalingRun
    ) -> Mapping[str, Array]:
        """Downscale a batch of fields.

        It may be called for any part of the times and members, in any order and from several
        threads, so it must keep no state between calls.

        Returns
        -------
        dict
            A new array for each variable of ``coarse.values``, shaped (field, row, column) like
            ``domain.height``; or (member, field, row, column) if members are wanted.
        """
        raise ModelError(f"{type(self).__name__} must define predict(coarse, domain, run).")
