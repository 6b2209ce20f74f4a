"""What ``members=`` and ``seed=`` mean, in every verb that takes them.

A member's noise is keyed on its label, never on its position, so selecting or reordering members
before a verb changes no value.
"""

import secrets
from numbers import Integral
from typing import Any

import numpy as np
import xarray as xr

from xdownscale.checks import require_counts
from xdownscale.errors import InputError, ModelError
from xdownscale.fields.noise import label_keys
from xdownscale.models.base import Model

_DRAW_BITS = 20  # of a key, for the draws from one member


def ensemble_seed(model: Model, members: int | None, seed: int | None, remedy: str) -> int:
    """Check both options, and give the seed. An ensemble without one gets a new one.

    ``remedy`` says what to do about a model that makes no members.
    """
    if seed is not None and (not isinstance(seed, Integral) or seed < 0):
        raise InputError(f"seed={seed!r}; expected a whole number, 0 or more.")
    if members is None:
        return int(seed or 0)
    require_counts(members=members)
    if not model.makes_members:
        raise ModelError(f"{model.name} gives one result, so it makes no members. {remedy}")
    return secrets.randbits(31) if seed is None else int(seed)


def member_keys(data: xr.Dataset | xr.DataArray) -> xr.Variable:
    """The noise key of each of the data's members: on ``member``, or a scalar without that axis.

    A member that was selected keeps its key. Data without members has the key 0.
    """
    if "member" not in data.coords and "member" not in data.dims:
        return xr.Variable((), np.int64(0))
    labels = data["member"]
    return xr.Variable(labels.dims, label_keys(labels.values))


def draw_keys(data: xr.Dataset | xr.DataArray, members: int | None) -> xr.Variable:
    """A key for each of the ``members`` drawn from each of the data's own: (member, draw).

    It lacks ``member`` if the data does, and ``draw`` if ``members`` is None.
    """
    draws = xr.Variable((), 0) if members is None else xr.Variable("draw", np.arange(members))
    return member_keys(data) * 2**_DRAW_BITS + draws


def member_coords(given: Any, members: int, comment: str | None = None) -> dict[str, xr.Variable]:
    """The labels of ``members`` made from each of the ``given`` ones, or from one state if None.

    ``comment`` says what members that share one state leave out.
    """
    attrs = {"standard_name": "realization"}
    if given is None:
        attrs |= {"comment": comment} if comment else {}
        return {"member": xr.Variable("member", np.arange(members), attrs)}
    parents = np.repeat(given, members)
    return {
        "member": xr.Variable("member", np.arange(parents.size), attrs),
        "source_member": xr.Variable("member", parents, {"long_name": "member of the input"}),
    }


def ensemble_words(members: int | None, seed: int) -> str:
    """What ``history`` needs in order to repeat an ensemble."""
    return f", {members} members, seed {seed}" if members else ""
