"""Cyclone tracks: finding them, scoring them, and the chance of a strike."""

from xdownscale.cyclones.scoring import verify_tracks
from xdownscale.cyclones.strike import strike_probability
from xdownscale.cyclones.tracking import track_cyclones

__all__ = ["strike_probability", "track_cyclones", "verify_tracks"]
