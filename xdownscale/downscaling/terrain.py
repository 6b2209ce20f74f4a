"""The default downscaler."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from xdownscale._support import Array
from xdownscale.downscaling.base import CoarseFields
from xdownscale.downscaling.fitting import RelativeLoss, ensemble_loss, miscalibration
from xdownscale.downscaling.geometry import Domain, in_box
from xdownscale.downscaling.kept_maps import TileMaps
from xdownscale.downscaling.learned import Learned
from xdownscale.downscaling.tiling import EVERYTHING, Part, TileFunction, conserved, parts
from xdownscale.downscaling.training_data import FineRecord, Patch
from xdownscale.downscaling.wind import wind_guesses
from xdownscale.errors import GridError, ModelError
from xdownscale.fields.quantities import QUANTITIES
from xdownscale.grids.grid import Grid, owner
from xdownscale.networks.rain import USUAL_SCALES, limit_peaks, rain_guess
from xdownscale.networks.terrain import LocalTerms, SurfaceNetwork, TerrainNetwork, migrated
from xdownscale.networks.terrain_features import (
    COMPONENTS,
    SPEED,
    Damping,
    damped,
    interval_hours,
    network_kind,
    sun_features,
)
from xdownscale.networks.terrain_maps import REACH, Maps
from xdownscale.networks.tile import Points, Tile, lazily
from xdownscale.networks.wind import WindNetwork
from xdownscale.training.loop import seeded
from xdownscale.training.objectives import Objective
from xdownscale.training.options import Options

MAX_LOCAL_POINTS = 250_000
# How a real model's fields are damped, unless the model's file says otherwise.
_DAMPING = {
    "temperature": Damping(0.6),
    "dew": Damping(0.6),
    "wind": Damping(0.7),
    "gust": Damping(1.0),
}
# Of noise, which a day's mean and extremes share, and so do the wind and its gusts.
_STREAMS = {"temperature": 0, "rain": 1, "dew": 2, "wind": 3}
# The parts that a network has only once it has learned them. Older files lack them.
_ADDED: dict[str, Callable[[], SurfaceNetwork]] = {
    "dew": lambda: SurfaceNetwork(QUANTITIES["d2m"].lapse_rate),
    "wind": WindNetwork,
}


class TerrainDownscaler(Learned):
    """The network behind ``model="terrain"``: fast, for any terrain and ratio, with ensembles.

    A new one is untrained. ``xd.load_model("terrain")`` gives one with the shipped weights, which
    ``fit`` then fine-tunes. Its parts, for ``freeze``, are ``"temperature"``, ``"rain"``,
    ``"dew"``, ``"wind"``, ``"local"``, and ``"maps"`` for what all of them read from the terrain.

    Attributes
    ----------
    home
        The points that it has learned one by one, or None if it serves any terrain.

    Examples
    --------
    >>> import xdownscale as xd
    >>> fine = xd.load_sample("idaho-heat")
    >>> model = xd.load_model("terrain").fit(None, fine, factor=8, max_steps=5)
    >>> xd.downscale(xd.coarsen(fine, 8), fine.elevation, model=model).t2m.shape
    (41, 72, 40)
    """

    network: TerrainNetwork
    kinds = tuple(_STREAMS)
    makes_members = True
    learning_rate = 3e-3
    batch_values = 60_000
    inexact_share = 0.25

    def __init__(self) -> None:
        with seeded(0):
            self.network = TerrainNetwork()
        self.home: Grid | None = None
        self._damping = dict(_DAMPING)
        self._phase = np.zeros(0, np.float32)  # where each home point lay in its training cell
        self._rain_scales: tuple[float, float] | None = None  # older files have none

    def _begin(self, records: Sequence[FineRecord], options: Options, local: bool | None) -> None:
        domain = records[0].domain
        possible = domain is not None and domain.height.size <= MAX_LOCAL_POINTS
        if local and not possible:
            raise ModelError(
                f"local=True needs one region of at most {MAX_LOCAL_POINTS:,} points, and one "
                "factor. Crop the region, or leave local out."
            )
        with seeded(options.seed):
            if not self.trained:
                self.network = TerrainNetwork()
            self._learning = {network_kind(name) for record in records for name in record.names}
            self._add_parts(self._learning)
            if seen := [x.spacings for x in records if "rain" in map(network_kind, x.names)]:
                self._rain_scales = tuple(np.max([self._rain_scales or USUAL_SCALES, *seen], 0))
            if domain is None or not possible or local is False:
                self.network.local.clear()
                self.home = None
                return
            if self.home != domain.fine:
                self.network.local.clear()
            self.home, phase = domain.fine, _phase(domain.row, domain.column)
            for name in records[0].names:
                if name not in self.network.local:
                    self.network.local[name] = LocalTerms(domain.height.shape)
            if self._phase.shape != phase.shape or not _same_phase(self._phase, phase):
                for terms in self.network.local.values():
                    torch.nn.init.zeros_(terms.get_parameter("filter"))
            self._phase = phase
            self._fields = records[0].usable.size

    def _add_parts(self, kinds: Collection[str | None]) -> None:
        """Give the network the parts that it lacks. Each starts from what temperature knows."""
        for kind, build in _ADDED.items():
            if kind in kinds and not hasattr(self.network, kind):
                self.network.add_module(kind, part := build())
                part.load_state_dict(self.network.temperature.state_dict(), strict=False)

    def _parts_to_freeze(self, freeze: Sequence[str] | None, *, paired: bool) -> Sequence[str]:
        named = super()._parts_to_freeze(freeze, paired=paired)
        maps = [name for name, _ in self.network.named_modules() if name.endswith(".maps")]
        return [*named, *maps] if "maps" in named else named

    def check(self, domain: Domain, variables: Sequence[str]) -> None:
        super().check(domain, variables)
        if self.home is not None and domain.fine is not None:
            _home_points(self.home, domain.fine)

    def _halo(self, coarse: CoarseFields, domain: Domain) -> int:
        return REACH + (0 if coarse.keys is None else 3 * domain.cell_width() + 1)

    def _prepare(self, tile: Tile) -> TileFunction:
        maps: dict[str, Maps] = {}

        def predict(coarse: CoarseFields) -> Iterator[tuple[str, Part, Points]]:
            maps.update(self._maps(tile, coarse, maps))
            for name, best, hidden in self._best_guesses(tile, maps, coarse):
                if coarse.keys is None:
                    yield name, EVERYTHING, best
                    continue
                best = tile.whole(best)
                for draws, fields in parts(coarse, tile):
                    own = replace(coarse[fields], keys=coarse.keys[draws, fields])
                    yield name, (draws, fields), members(own, name, best[fields], hidden[fields])

        def members(coarse: CoarseFields, name: str, best: Tensor, hidden: Tensor) -> Points:
            made = self._members(tile, maps, coarse, name, best, hidden)
            if network_kind(name) != "rain":
                return made
            hours = tile.tensor(interval_hours(coarse.days[name]))
            return limit_peaks(tile, tile.whole(made), best, hours)

        return predict

    def _maps(
        self, tile: Tile, coarse: CoarseFields, known: Collection[str] = ()
    ) -> dict[str, Maps]:
        """The maps of each kind of variable in ``coarse``, apart from the ``known`` kinds."""
        kinds = sorted({str(network_kind(name)) for name in coarse.values} - set(known))
        if not kinds:
            return {}
        maps, network = TileMaps(tile), self.network
        return {
            kind: maps.by(network.maps, self._rain_scales, network.rain.parameters())
            if kind == "rain"
            else maps.by(getattr(network, kind).maps)
            for kind in kinds
        }

    def _best_guesses(
        self, tile: Tile, maps: Mapping[str, Maps], coarse: CoarseFields
    ) -> Iterator[tuple[str, Points, Tensor]]:
        """Each variable's name, its fields, and the network's features in each cell."""
        winds = [name for name in coarse.values if network_kind(name) == "wind"]
        for name in coarse.values:
            if name not in winds:
                yield name, *self._best_guess(tile, maps, coarse, name)
        if winds:
            guesses = wind_guesses(
                self._part("wind"), tile, maps["wind"], coarse.only(winds), self._damping
            )
            for name, (best, hidden) in guesses.items():
                cells = tile.tensor(coarse.values[name])
                if local := self._local_terms(tile, name, cells, hidden):
                    best = (best * (1 + 0.3 * local[0]) + local[1]).clamp(
                        *coarse.specs[name].bounds
                    )
                yield name, best, hidden

    def _part(self, kind: str) -> Any:
        part = getattr(self.network, kind)
        return part if kind in ("rain", "wind") else part.field

    def _best_guess(
        self, tile: Tile, maps: Mapping[str, Maps], coarse: CoarseFields, name: str
    ) -> tuple[Points, Tensor]:
        kind, spec = str(network_kind(name)), coarse.specs[name]
        part, cells, days = self._part(kind), tile.tensor(coarse.values[name]), coarse.days[name]
        wanted = self.home is not None or coarse.keys is not None or torch.is_grad_enabled()
        if kind == "rain":
            hours = tile.tensor(interval_hours(days))
            best, hidden = rain_guess(
                part, tile, maps[kind], cells, hours, self._rain_scales, features=wanted
            )
            if local := self._local_terms(tile, name, cells, hidden):
                best = (best * (1 + 0.3 * local[0]) + local[1]).relu()
            return best, hidden
        sun = tile.tensor(sun_features(days, spec.statistic, tile.centres))
        warmth, hidden = part(tile, maps[kind], cells, sun, features=wanted)
        if local := self._local_terms(tile, name, cells, hidden):
            warmth = lazily(torch.add, warmth, local[0] + local[1])
        if tile.noisy:
            warmth = damped(tile, cells, warmth, self._damping[kind], part.rate)
        return warmth, hidden

    def _local_terms(
        self, tile: Tile, name: str, cells: Tensor, hidden: Tensor
    ) -> tuple[Tensor, Tensor | float] | None:
        """What the points' own maps, and their own filters, add; None if it has learned none."""
        if name not in self.network.local or self.home is None or tile.fine is None:
            return None
        terms: Any = self.network.local[name]
        rows, columns = (in_box(index, tile.points) for index in _home_points(self.home, tile.fine))
        place = torch.tensor(rows, device=cells.device), torch.tensor(columns, device=cells.device)
        # A point's filter holds only where it lies in its cell as it did in training.
        phase = _phase(tile.row.cpu().numpy(), tile.column.cpu().numpy())
        as_trained = _same_phase(self._phase[:, rows, columns], phase)
        pattern = terms.pattern(tile, place, hidden)
        return pattern, 0.1 * terms.filtered(tile, place, cells) if as_trained else 0.0

    def _members(
        self,
        tile: Tile,
        maps: Mapping[str, Maps],
        coarse: CoarseFields,
        name: str,
        best: Tensor,
        hidden: Tensor,
    ) -> Points:
        kind = str(network_kind(name))
        keys = coarse.keys_at(tile.centres, _STREAMS[kind])
        if kind == "wind":
            return lazily(Tensor.mul_, self._part(kind).gains(tile, maps[kind], hidden, keys), best)
        if kind == "rain":
            tapered = tile.noisy and self._rain_scales is not None
            return self.network.rain.members(tile, best, hidden, keys, tapered=tapered)
        return self._part(kind).members(tile, maps[kind], best, hidden, keys)

    def _objectives(self, scorer: RelativeLoss, rate: float) -> list[Objective]:
        idle = tuple(f"{kind}." for kind in self.kinds if kind not in self._learning)
        for name, flag in self.network.named_buffers():
            if name.endswith(".biased") and not name.startswith(idle):
                flag.fill_(not scorer.conserve)

        def loss(patch: Patch) -> Tensor:
            tile, few = patch.tile, max(2, patch.coarse.size // 3)
            maps, given = self._maps(tile, patch.coarse), _some_winds(patch.coarse)
            keys = torch.randint(2**62, (2, min(few, patch.coarse.size))).numpy()
            drawn = replace(patch.coarse[:few], keys=keys)
            guesses, spread = {}, []
            for name, guess, hidden in self._best_guesses(tile, maps, given):
                best = tile.whole(guess)
                guesses[name] = best[None]
                if name in COMPONENTS:  # members differ in speed alone
                    continue
                members = tile.whole(
                    self._members(tile, maps, drawn, name, best[:few].detach(), hidden[:few])
                )
                if scorer.conserve and network_kind(name) != "rain":
                    members = conserved(members, tile, drawn, name)
                weight = scorer.weight(patch, name).expand_as(best)[:few]
                truth = patch.truth[name][:few]
                score = ensemble_loss(members, truth, weight)
                score = score + miscalibration(members, best[:few].detach(), truth, weight)
                spread.append(score / scorer.scale(patch, name) ** 0.5)
            of_members = sum(spread) / max(len(spread), 1)
            return scorer.content(patch, guesses, raw=0.25) + 0.6 * of_members

        named = {k: v for k, v in self.network.named_parameters() if not k.startswith(idle)}
        own = [name for name in named if name.startswith("local.") and ".weights." not in name]
        shared = [parameter for name, parameter in named.items() if name not in own]
        groups = [
            {"params": shared, "lr": rate / 3 if self.trained else rate, "weight_decay": 0.02}
        ]
        if own:  # the fewer the fields, the more each point is held to what the others do
            decay = min(15.0, (400 / self._fields) ** 2)
            for name in own:
                held = decay / 10 if name.endswith("offset") else decay
                groups.append({"params": [named[name]], "lr": 3 * rate, "weight_decay": held})
        return [Objective("training", loss, groups)]

    def state(self) -> dict[str, np.ndarray]:
        state = super().state()
        state |= {f"damping.{kind}": np.array(values) for kind, values in self._damping.items()}
        if self._rain_scales is not None:
            state["rain_scales"] = np.array(self._rain_scales)
        if self.home is None:
            return state
        home: dict[str, Any] = {
            "home.lat": self.home.lat,
            "home.lon": self.home.lon,
            "home.phase": self._phase,
        }
        return state | home

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        state = dict(state)
        for kind, usual in _DAMPING.items():
            self._damping[kind] = Damping(*map(float, state.pop(f"damping.{kind}", usual)))
        self._rain_scales = tuple(state.pop("rain_scales", ())) or None
        with seeded(0):
            self._add_parts({key.split(".")[1] for key in state if key.startswith("network.")})
        if {"home.lat", "home.lon", "home.phase"} <= state.keys():
            self.home = Grid(state.pop("home.lat"), state.pop("home.lon"))
            self._phase = state.pop("home.phase")
            names = {key.split(".")[2] for key in state if key.startswith("network.local.")}
            with seeded(0):
                self.network.local.update(
                    {name: LocalTerms(self.home.shape) for name in sorted(names)}
                )
        super().restore(state)

    def _migrated(self, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return migrated(weights)


def _some_winds(coarse: CoarseFields) -> CoarseFields:
    """A batch that may have lost its speed or its components, since an input can have either."""
    if not {SPEED, *COMPONENTS} <= coarse.values.keys():
        return coarse
    lost = [(), (SPEED,), (SPEED,), COMPONENTS][int(torch.randint(4, ()))]
    return coarse.only([name for name in coarse.values if name not in lost])


def _phase(row: Array, column: Array) -> Array:
    """Where in its cell each point lies."""
    return np.array(np.broadcast_arrays(row % 1, column % 1), np.float32)


def _same_phase(one: Array, other: Array) -> bool:
    return bool(np.abs(one - other).max() < 0.02)


@lru_cache(maxsize=4)
def _home_points(home: Grid, fine: Grid) -> tuple[Array, Array]:
    """The row and column of each point in the grid that the model learned."""
    row, column = home.locate(fine)
    astray = max(np.abs(position - np.rint(position)).max() for position in (row, column))
    if astray > 0.05 or not home.covers(row, column).all():
        raise GridError(
            f"This model learned the points of one region ({home}), and the elevation has others "
            f"({fine}). Pass that region's elevation, or a part of it; for other terrain use "
            "model='terrain', or fit with local=False."
        )
    return owner(row), owner(column)
