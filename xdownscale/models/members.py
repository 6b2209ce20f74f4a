"""What ``members=`` and ``seed=`` mean, in every verb that takes them."""

import secrets
from numbers import Integral
from typing import Any

import numpy as np
import xarray as xr

from xdownscale.checks import require_counts
from xdownscale.errors import InputError, ModelError
from xdownscale.models.base import Model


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
