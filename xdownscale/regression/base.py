"""What all the models from predictors to a target share."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self, Unpack

import numpy as np
import xarray as xr

from xdownscale._support import Array
from xdownscale.errors import ModelError
from xdownscale.fields.quantities import quantity_named
from xdownscale.fields.spec import ESTIMATE, FieldSpec, is_difference
from xdownscale.models.base import Model
from xdownscale.models.datasets import pack, unpack
from xdownscale.regression.paired_data import PairedData
from xdownscale.regression.predictors import Predictors, distinct_lags, trace_of
from xdownscale.training.options import FIT_OPTIONS, FitOptions, Options
from xdownscale.training.split import Validation

EXPECTED = "expected value"


@dataclass(frozen=True)
class PredictorBatch:
    """Samples for a model.

    Attributes
    ----------
    x
        Standard scores, shaped (sample, lag, [site,] channel, row, column).
    day
        The day of the year, as in :class:`Dates`.
    rngs
        For a random result, one generator for each sample.
    """

    x: Array
    day: Array
    rngs: Sequence[np.random.Generator] | None = None


@dataclass(frozen=True)
class Output:
    """One variable of a result.

    It takes one of the model's outputs, or one for each of ``labels``; or none if it is
    ``constant``, which then names a statistic of the model's part ``climate``. It is ``bounded``
    if it holds values of the target's quantity, which stay within that quantity's bounds.
    """

    name: str
    attrs: Mapping[str, Any]
    labels: xr.Variable | None = None
    constant: str | None = None
    bounded: bool = False

    @property
    def size(self) -> int:
        """The number of outputs that it takes."""
        return 0 if self.constant else 1 if self.labels is None else self.labels.size


class Regression(Model):
    """Base of the models that give one variable from large-scale predictors.

    A subclass supplies :meth:`learn` and :meth:`runner`.

    Attributes
    ----------
    history : xarray.Dataset
        After :meth:`fit`, the course of the training. It is not saved.
    fit_options : tuple of str
        The :class:`FitOptions` that the model uses. :meth:`fit` refuses the others.
    """

    kind = "regression"
    always_random: ClassVar[bool] = False
    default_validation: ClassVar[Validation | None] = None
    preferred_target: ClassVar[str | None] = None
    fit_options: tuple[str, ...] = FIT_OPTIONS
    history: xr.Dataset | None = None

    def __init__(self, lags: Sequence[int]) -> None:
        self.lags = distinct_lags(lags)
        self._parts: dict[str, xr.Dataset] = {}

    def fit(
        self,
        inputs: xr.Dataset | xr.DataArray,
        target: xr.Dataset | xr.DataArray,
        *,
        validation: Validation | None = None,
        **options: Unpack[FitOptions],
    ) -> Self:
        """Train on the times that the two have in common.

        A network that is trained already is fine-tuned: it starts from its weights, and keeps the
        scaling, screening and thresholds that go with them. Other predictors, or another target or
        other points, need other weights, so it then warns and starts anew. `SDSM` is solved
        directly, so each fit replaces the last.

        Parameters
        ----------
        inputs
            The predictors: every variable along ``time``, on each of its levels.
        target
            One variable, at the same time step. It may have gaps.
        validation
            The share of the times, at the end, that choose the weights; or their first date; or
            a slice of dates, after which all is kept for testing. By default station models
            split 70, 20 and 10% into training, validation and test, and grid models validate on
            the last 15%.
        **options
            The :class:`FitOptions`. `SDSM` takes only ``seed``, ``progress``, the two budgets and
            ``device="cpu"``.

        Returns
        -------
        Model
            The model itself.
        """
        if "device" not in self.fit_options and str(options.get("device")) == "cpu":
            del options["device"]  # a model without a network runs there anyway
        chosen = Options.of(options, self.fit_options, self.name)
        validation = self.default_validation if validation is None else validation
        pairs = PairedData.of(inputs, target, validation, preferred=self.preferred_target)
        return self.fit_pairs(pairs, chosen)

    def fit_pairs(self, pairs: PairedData, options: Options, *, anew: bool = False) -> Self:
        """:meth:`fit`, on data that is already paired; ``anew`` forgets any earlier fit."""
        with self._fitting():
            if anew:
                self._parts = {}
            self.history = self.learn(pairs, options)
            earlier = {"fine_tuned_from": self.provenance} if self.provenance else {}
            periods = self.target.attrs["periods"]
            self.provenance = {"periods": periods, "seed": options.seed, **earlier}
        return self

    def start_anew(self, pairs: PairedData) -> None:
        """Forget what was learned, and keep the description of the target."""
        self._parts, self.provenance = {"target": pairs.template()}, {}

    def learn(self, pairs: PairedData, options: Options) -> xr.Dataset:
        """Make new :attr:`parts`, and return the history."""
        raise NotImplementedError(f"{type(self).__name__} must define learn(pairs, options).")

    def runner(self, device: Any) -> Callable[[PredictorBatch], Array]:
        """The function from a batch to results shaped (sample, output, site)."""
        raise NotImplementedError(f"{type(self).__name__} must define runner(device).")

    def signal_runner(self, device: Any) -> Callable[[PredictorBatch], Array]:
        """Like :meth:`runner`, for the one value round which a network's members scatter."""
        raise NotImplementedError(f"{type(self).__name__} must define signal_runner(device).")

    def outputs(self) -> list[Output]:
        """The variables that the runner's outputs make, in order."""
        return [self.member_output(EXPECTED)]

    def member_output(self, estimate: str | None = None) -> Output:
        """The target itself: as weather, or as an ``estimate`` such as the expected value."""
        attrs = {k: v for k, v in self.target.attrs["variable"].items() if k != ESTIMATE}
        attrs |= {ESTIMATE: estimate} if estimate else {}
        return Output(self.target.attrs["name"], attrs, bounded=True)

    def learn_predictors(self, pairs: PairedData, **settings: Any) -> Array:
        """Learn :attr:`predictors`, and give their standard scores at the times of ``pairs``."""
        predictors, scores = Predictors.learn(pairs, **settings)
        self.parts.update(predictors.parts)
        return scores

    @property
    def parts(self) -> dict[str, xr.Dataset]:
        """Everything that was learned, by name, except a network's weights."""
        if not self._parts:
            raise ModelError(f"This {self.name} is not fitted. Call fit(inputs, target) first.")
        return self._parts

    @property
    def target(self) -> xr.Dataset:
        """The target's points and description."""
        return self.parts["target"]

    @property
    def spec(self) -> FieldSpec:
        """The target's quantity and units, and whether it is a difference."""
        attrs = self.target.attrs["variable"]
        quantity = quantity_named(self.target.attrs["name"])
        return FieldSpec(quantity, attrs.get("units"), difference=is_difference(attrs))

    @property
    def trace(self) -> float | None:
        """For a target that is often absent, as rain is, the least value that counts as any."""
        return trace_of(self.spec)

    @property
    def predictors(self) -> Predictors:
        """How the predictors are read."""
        return Predictors(self.parts)

    @property
    def periods(self) -> dict[str, slice]:
        """The dates of ``"train"``, ``"validation"`` and any ``"test"``, to select by."""
        return {name: slice(*ends) for name, ends in self.target.attrs["periods"].items()}

    def state(self) -> dict[str, np.ndarray]:
        return pack(self.parts)

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        self._parts = unpack(state)
