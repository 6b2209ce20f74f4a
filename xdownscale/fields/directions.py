"""Directions in degrees, which are averaged as unit vectors: the mean of 350 and 10 is 0."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from xdownscale.fields.quantities import quantity_named, quantity_under_own_name


def is_direction(name: object, attrs: Mapping[Any, Any]) -> bool:
    """Whether a variable holds directions in degrees, by its name or its ``standard_name``."""
    if not str(attrs.get("units")).lower().startswith(("deg", "°")):
        return False
    stated = str(attrs.get("standard_name")).endswith(("_from_direction", "_to_direction"))
    return stated or (quantity_under_own_name(name, attrs) or quantity_named(name)).circular


def components(degrees: Any) -> tuple[Any, Any]:
    """The eastward and the northward part of the unit vector along each direction."""
    angle = np.radians(degrees, dtype=np.result_type(degrees.dtype, np.float32))
    return np.sin(angle), np.cos(angle)


def direction(east: Any, north: Any) -> Any:
    """The direction of each vector, from 0 up to but not including 360 degrees."""
    return np.degrees(np.arctan2(east, north)).round(4) % 360
