"""The base classes: one life cycle for every model, and the contract of each kind."""

import copy
import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from html import escape
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import xarray as xr

from xdownscale.errors import ModelError
from xdownscale.models.catalogue import class_key
from xdownscale.models.devices import Precision
from xdownscale.models.storage import digest, read_tensors, write_tensors


class Model:
    """Base of every model: a name, a record of its origin, and storage in one file.

    A subclass whose constructor takes arguments supplies :meth:`settings`; one that learns also
    supplies :meth:`state` and :meth:`restore`. It need not call ``super().__init__()``.

    Every ``fit`` changes the model in place and returns it, leaves it as it was if it fails, and
    refuses an option that it does not use. A model with a network starts from the weights that it
    has, so a second ``fit`` fine-tunes it; make a new object to start from nothing. A model that
    is solved directly, such as a correction, has no starting point, so ``fit`` replaces what it
    held.

    Attributes
    ----------
    kind
        What the model does, such as ``"forecaster"``.
    name
        The registry name that it was loaded by, or else the name of its class.
    makes_members
        Whether ``members=`` gives an ensemble. A forecaster then draws on ``run.rng``.

    Examples
    --------
    >>> import xdownscale as xd
    >>> xd.Persistence("3h").save("reference.safetensors")
    >>> xd.load_model("reference.safetensors").settings() == xd.Persistence("3h").settings()
    True
    """

    kind: ClassVar[str] = "model"
    name: str = "Model"
    makes_members: bool = False
    #: What need not be worked out again. Only the verbs' own copy of a model, which nobody can
    #: alter, has any.
    _known: dict[str, Any] | None = None

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "name" not in vars(cls):
            cls.name = cls.__name__

    @cached_property
    def provenance(self) -> dict[str, Any]:
        """Where the weights came from, in values that JSON can hold. It is saved with them."""
        return {}

    def settings(self) -> dict[str, Any]:
        """The constructor's arguments, which are saved with the model.

        Returns
        -------
        dict
            By name, in values that JSON can hold.
        """
        return {}

    def state(self) -> dict[str, np.ndarray]:
        """Everything that the model has learned.

        Returns
        -------
        dict
            NumPy arrays of numbers, by name.
        """
        return {}

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        """Take back what :meth:`state` gave, refusing anything missing or left over."""
        if state:
            raise ModelError(
                f"{self.name} has no weights, but was given {', '.join(sorted(state))}. "
                "A class that defines state() must define restore() too."
            )

    @classmethod
    def from_stored(
        cls, settings: Mapping[str, Any], state: Mapping[str, np.ndarray], **options: Any
    ) -> Self:
        """Rebuild a saved model. ``options`` are constructor arguments that replace settings.

        Returns
        -------
        Model
            A new model of this class.
        """
        model = cls(**{**settings, **options})
        model.restore(state)
        return model

    @classmethod
    def from_weights(cls, files: Mapping[str, Path], **options: Any) -> Self:
        """Build a named model from the files that :func:`fetch_weights` returns for it.

        Returns
        -------
        Model
            A new model of this class.
        """
        return cls._from_record(*read_tensors(files["model"]), options)

    @classmethod
    def _from_record(
        cls, state: Mapping[str, np.ndarray], record: Mapping[str, Any], options: Mapping[str, Any]
    ) -> Self:
        model = cls.from_stored(record["settings"], state, **options)
        model.provenance = record["provenance"]
        return model

    @contextmanager
    def _fitting(self, shared: Iterable[object] = ()) -> Iterator[None]:
        """Wrap the body of a ``fit``, so that one that fails leaves the model as it was.

        After one that succeeds, the model is no longer the one that its registry name stands for.
        ``shared`` are parts that are not copied, because the caller puts them back itself.
        """
        self._known = None
        before = copy.deepcopy(vars(self), {id(part): part for part in shared})
        try:
            yield
        except BaseException:
            self.__dict__ = before
            raise
        self.name = type(self).name

    def save(self, path: str | PathLike[str]) -> None:
        """Write the model to one safetensors file, which :func:`load_model` reads."""
        record = {
            "class": class_key(type(self)),
            "settings": self.settings(),
            "provenance": self.provenance,
        }
        write_tensors(path, self.state(), record)

    def fingerprint(self) -> str | None:
        """Identify the weights.

        Returns
        -------
        str or None
            A short hash of :meth:`state`, or None if that is empty.
        """
        known = {} if self._known is None else self._known
        if "fingerprint" not in known:
            state = self.state()
            known["fingerprint"] = digest(state)[:12] if state else None
        return known["fingerprint"]

    def describe(self) -> str:
        """Name the model for a result's ``history``.

        Returns
        -------
        str
            The name, and the fingerprint of any weights.
        """
        fingerprint = self.fingerprint()
        return f"{self.name} (weights {fingerprint})" if fingerprint else self.name

    def __repr__(self) -> str:
        settings = ", ".join(f"{key}={value!r}" for key, value in self.settings().items())
        named = "" if self.name == type(self).__name__ else f" {self.name!r}"
        return f"<{self.kind}{named}: {type(self).__name__}({settings})>"

    def _repr_html_(self) -> str:
        try:
            weights = self.fingerprint() or "none"
        except ModelError:
            weights = "not fitted"
        rows = {"class": type(self).__name__, **self.settings(), "weights": weights}
        cells = "".join(
            f"<tr><th>{escape(key)}</th><td>{escape(str(value))}</td></tr>"
            for key, value in rows.items()
        )
        origin = escape(json.dumps(self.provenance, indent=1, default=str))
        details = f"<details><summary>Provenance</summary><pre>{origin}</pre></details>"
        title = f"<strong>{escape(self.name)}</strong> ({self.kind})"
        return f"<div>{title}<table>{cells}</table>{details if self.provenance else ''}</div>"


@dataclass(frozen=True)
class Run:
    """What :func:`forecast` asks of a forecaster.

    Attributes
    ----------
    variables
        The names wanted: standard ones, or flat ones such as ``t850``. A model may give more.
    device
        The caller's ``device``, for :func:`pick_device`.
    rng
        The source of one ensemble member's noise, or None for an unperturbed run.
    steps
        The number of states that will be drawn.
    precision
        The arithmetic to run in, which the device is known to have. It is ``"float32"`` unless
        the model sets ``takes_precision``.
    """

    variables: tuple[str, ...]
    device: Any = None
    rng: np.random.Generator | None = None
    steps: int = 16
    precision: Precision = "float32"


class Forecaster(Model):
    """Base of the models that step the weather forward. A subclass supplies :meth:`rollout`.

    :func:`forecast` does the rest: it reads the input, picks the start, loops over starts and
    members, cuts out the region, and labels the result.

    Attributes
    ----------
    step
        The time between two states.
    uses_past
        Whether the model is given every time up to the start, rather than the start alone.
    takes_precision
        Whether the model follows ``run.precision``. If not, only ``"float32"`` may be asked for.

    Examples
    --------
    >>> import xdownscale as xd
    >>> class Unchanging(xd.Forecaster):
    ...     def rollout(self, start, run):
    ...         while True:
    ...             yield start[["t2m"]]
    >>> xd.load_sample("idaho-heat-coarse").ews.forecast(4, model=Unchanging())["t2m"].shape
    (4, 9, 5)
    """

    kind = "forecaster"
    step: np.timedelta64 = np.timedelta64(6, "h")
    uses_past: bool = False
    takes_precision: bool = False

    def inputs(self, variables: tuple[str, ...]) -> tuple[str, ...] | None:
        """Say what to read in order to forecast ``variables``.

        Returns
        -------
        tuple of str or None
            Standard or flat names; None reads everything.
        """
        return None

    def outputs(self) -> tuple[str, ...] | None:
        """Say what the model can forecast.

        Returns
        -------
        tuple of str or None
            Names, with levels as in ``t850``; None if they depend on the data.
        """
        return None

    def prepare(self, data: xr.Dataset, run: Run) -> Any:
        """Turn the input into what :meth:`rollout` starts from, once for all perturbations.

        ``data`` is in the standard form and may be lazy. It is one member's state at the start,
        or with ``uses_past`` a series that ends there.

        Returns
        -------
        object
            Anything that :meth:`rollout` takes as ``start``. By default it is ``data`` itself.
        """
        return data

    def rollout(self, start: Any, run: Run) -> Iterator[xr.Dataset]:
        """Step forward from ``start``, which is shared by members and must not be changed.

        Yields
        ------
        xarray.Dataset
            The state after one step, two steps and so on; only those needed are drawn. Each has
            standard or flat names, standard units and no time dimension. An amount such as ``tp``
            is that of the step that has just ended. A model whose timing differs from that gives
            scalar coordinates: ``lead_time``, or an interval such as ``tp_start`` and ``tp_end``.
        """
        raise NotImplementedError(f"{type(self).__name__} must define rollout(start, run).")
