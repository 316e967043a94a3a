"""What a model must provide, and a conversion model and a delay model bound to one log."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple, Protocol

import jax.numpy as jnp
from jax import Array

from jaxbandit.core.ascent import Stretch
from jaxbandit.core.settings import SettingError
from jaxbandit.models.likelihood import converts_later, row_log_likelihood
from jaxbandit.models.log import Log


class Fitter(NamedTuple):
    """A model bound to one log. `converts` is each row's chance of ever converting."""

    start: Any  # the first parameters
    predict: Callable[[Any], Array]  # for each row p(x), or S(time | x)
    refit: Callable[[Any, Array], Any]  # the M-step, from `converts`
    finish: Callable[[Any], Any]  # the fitted model that the caller gets
    # For each row the logit of p(x), or the log chance of its delay or of outlasting its age.
    log_terms: Callable[[Any], Array | None] = lambda params: None
    stretch: Callable[[Any, Array], Stretch] = lambda params, converts: lambda step: step
    penalty: Callable[[Any], Array | float] = lambda params: 0.0
    constant: Array | float = 0.0  # what `log_terms` leaves out of the log-likelihood
    ascends: bool = True  # whether `refit` never lowers the likelihood
    exact: bool = True  # whether `refit` stands still only at the top


class ConversionModel(Protocol):
    closes_tail: ClassVar[bool]
    """Whether a row that has outlasted every conversion may be taken never to convert."""

    @property
    def by(self) -> str:
        """What the rate depends on: nothing, features or group."""

    def bind(self, log: Log, converts: Array) -> Fitter:
        """Prepare to fit `log`, from a first guess of `converts`."""


class DelayModel(Protocol):
    @property
    def by(self) -> str:
        """What the delays depend on: nothing, features or group."""

    def arrange(self, log: Log) -> Log:
        """The rows in the order that `bind` needs."""

    def bind(self, log: Log, closed_tail: bool) -> tuple[Fitter, Array]:
        """Prepare to fit `log`, and make the first guess of `converts`."""


class Params(NamedTuple):
    rate: Any
    delay: Any


class Solution(NamedTuple):
    params: Params
    iterations: Array
    converged: Array


class Pair(NamedTuple):
    """All that the EM and the gradient fit know of the models and the log."""

    rates: Fitter
    delays: Fitter
    converted: Array
    weight: Array

    @staticmethod
    def of(log: Log, conversion: ConversionModel, delay: DelayModel) -> "Pair":
        """Bind both models to a log that `delay` has arranged."""
        log = replace(log, time=jnp.maximum(log.time, 0).astype(jnp.float32))
        delays, converts = delay.bind(log, conversion.closes_tail)
        return Pair(conversion.bind(log, converts), delays, log.converted, log.weight)

    @property
    def start(self) -> Params:
        return Params(self.rates.start, self.delays.start)

    def predict(self, params: Params) -> tuple[Array, Array]:
        """Each row's p and S."""
        return self.rates.predict(params.rate), self.delays.predict(params.delay)

    def converts(self, params: Params) -> Array:
        """The E-step."""
        return jnp.where(self.converted, 1, converts_later(*self.predict(params)))

    def objective(self, params: Params) -> Array:
        """The penalised log-likelihood, up to a constant."""
        penalty = self.rates.penalty(params.rate) + self.delays.penalty(params.delay)
        return self._summed_terms(params) - penalty

    def stretch(self, params: Params) -> Stretch:
        """Both models' stretches at these parameters."""
        converts = self.converts(params)
        of_rate = self.rates.stretch(params.rate, converts)
        of_delay = self.delays.stretch(params.delay, converts)
        return lambda step: Params(of_rate(step.rate), of_delay(step.delay))

    def log_likelihood(self, params: Params) -> Array:
        return self._summed_terms(params) + self.delays.constant

    def finish(self, params: Params) -> tuple[Any, Any]:
        return self.rates.finish(params.rate), self.delays.finish(params.delay)

    def _summed_terms(self, params: Params) -> Array:
        logit, log_delay = self.rates.log_terms(params.rate), self.delays.log_terms(params.delay)
        assert log_delay is not None
        return (self.weight * row_log_likelihood(logit, log_delay, self.converted)).sum()


def check_pair(conversion: Any, delay: Any) -> None:
    """Say why these are not a conversion model and a delay model."""
    if isinstance(conversion, type) or not hasattr(conversion, "closes_tail"):
        raise SettingError(
            "conversion must be a conversion model such as Logistic() or "
            f"Logistic(network=Network(...)), not {_name(conversion)}"
        )
    if isinstance(delay, type) or not hasattr(delay, "arrange"):
        raise SettingError(
            f"delay must be a delay model from jaxbandit.models, such as StepHazard(), "
            f"not {_name(delay)}"
        )


def _name(thing: Any) -> str:
    if isinstance(thing, type):
        return f"the class {thing.__name__}"
    return repr(thing) if isinstance(thing, str) else f"a {type(thing).__name__}"
