"""Keeps the terrain network's maps from one call to the next, as regridding keeps its weights.

Maps are found by a digest of all that they are made from, so those of a terrain that has been
edited, or of a model that has been fitted since, are never mistaken for the new ones.
"""

import threading
from collections.abc import Iterable

import torch
from torch import Tensor

from xdownscale.models.storage import digest
from xdownscale.networks.terrain_maps import Maps, TerrainMaps, terrain_features
from xdownscale.networks.tile import Tile

_MOST_BYTES, _MOST_MAPS = 1 << 28, 64
_KEPT: dict[str, Maps] = {}  # in the order of their last use
_LOCK = threading.Lock()


class TileMaps:
    """Gives the maps of one tile. Only those that a CPU makes for inference are kept."""

    def __init__(self, tile: Tile) -> None:
        self.tile = tile
        self._features: tuple[Tensor, Tensor] | None = None
        self._terrain: str | None = None
        if tile.height.is_cpu and torch.is_inference_mode_enabled():
            ground = tile.height, tile.water, tile.cell_height, tile.cell_water, tile.cell_relief
            sizes = tile.spacing, tile.ratio, tile.inner
            self._terrain = _digest(sizes, (*ground, tile.row, tile.column))

    def by(
        self, network: TerrainMaps, settings: object = None, weights: Iterable[Tensor] = ()
    ) -> Maps:
        """The maps by a network. What is later added to them depends on the other arguments."""
        if self._terrain is None:
            return self._drawn(network)
        key = _digest((self._terrain, network.serves, settings), (*network.parameters(), *weights))
        maps = _KEPT.get(key) or self._drawn(network)
        with _LOCK:
            _KEPT.pop(key, None)
            if maps.nbytes <= _MOST_BYTES:
                _KEPT[key] = maps
            while len(_KEPT) > _MOST_MAPS or sum(x.nbytes for x in _KEPT.values()) > _MOST_BYTES:
                del _KEPT[next(iter(_KEPT))]
        return maps

    def _drawn(self, network: TerrainMaps) -> Maps:
        self._features = self._features or terrain_features(self.tile)
        return network(self.tile, *self._features)


def _digest(settings: object, tensors: Iterable[Tensor]) -> str:
    return digest({f"{i} {settings!r}": x.detach().numpy() for i, x in enumerate(tensors)})
