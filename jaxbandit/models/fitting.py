"""Fitting a pair of models to a log, and what the fit predicts."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxbandit.core import lanes
from jaxbandit.core.columns import check_group, check_numbers
from jaxbandit.core.pytree import pytree
from jaxbandit.core.settings import SettingError, check_real, is_traced, static
from jaxbandit.models.em import EM
from jaxbandit.models.gradient import Gradient
from jaxbandit.models.kaplan_meier import KaplanMeier
from jaxbandit.models.likelihood import converts_later
from jaxbandit.models.linear import Linear
from jaxbandit.models.log import Log
from jaxbandit.models.logistic import Logistic
from jaxbandit.models.pair import ConversionModel, DelayModel, Pair, check_pair
from jaxbandit.models.per_arm import Always
from jaxbandit.models.step_hazard import StepHazard
from jaxbandit.models.ticks import on_tick

FEW = 10  # conversions


@pytree
class Fit:
    """A fitted pair of models. Only the product p(x) F(t | x) is identified, not p(x) alone.

    Predictions take features of shape [..., dim] and groups where the models depend on them, and
    broadcast those rows against the times.
    """

    conversion: Any  # (features, group) -> p(x)
    delay: Any  # (time, features, group) -> S(time | x)
    iterations: Array
    converged: Array
    log_likelihood: Array
    horizon: Array
    rate: Array  # the mean chance of the log's rows to convert within the horizon
    longest_delay: Array
    rows: Array  # in each group, if the log has groups
    conversions: Array  # likewise
    dim: int = static()
    groups: int = static()

    def within(
        self, horizon: ArrayLike, features: ArrayLike | None = None, group: ArrayLike | None = None
    ) -> Array:
        """The probability of converting with a delay of at most `horizon`."""
        rate, survival = self._factors("horizon", horizon, features, group)
        return rate * (1 - survival)

    def delay_curve(
        self, time: ArrayLike, features: ArrayLike | None = None, group: ArrayLike | None = None
    ) -> Array:
        """Of the conversions within the fit's horizon, the share that has come by `time`."""
        certain = replace(self, conversion=Always())
        by_horizon = certain.within(self.horizon, features, group)
        return certain.within(time, features, group) / jnp.where(by_horizon > 0, by_horizon, 1)

    def converts_later(
        self,
        age: ArrayLike,
        features: ArrayLike | None = None,
        group: ArrayLike | None = None,
        *,
        horizon: ArrayLike | None = None,
    ) -> Array:
        """The probability that a row still pending at `age` converts by `horizon`.

        By default that is the longest delay seen. An infinite one gives equation 1, whose p(x) the
        data do not determine.
        """
        rate, survival = self._factors("age", age, features, group)
        limit = self.longest_delay if horizon is None else horizon
        too_late = self._factors("horizon", limit, features, group)[1]
        in_time = jnp.where(survival > too_late, 1 - too_late / survival, 0)
        return converts_later(rate, survival) * in_time

    @property
    def poorly_determined(self) -> Array:
        """Whether the log, or each of its groups, has fewer than ten conversions."""
        return self.conversions < FEW

    def __repr__(self) -> str:
        if is_traced(self) or getattr(self.rate, "shape", None) != ():
            return f"Fit(rate={self.rate!r}, horizon={self.horizon!r}, ...)"
        rows, conversions = float(self.rows.sum()), float(self.conversions.sum())
        ending = "converged after" if self.converged else "NOT converged after"
        share = 100 * conversions / rows
        lines = [
            f"{conversions:,.0f} conversions in {rows:,.0f} rows: {share:.4g}% so far",
            f"{100 * self.rate:.4g}% convert within {self.horizon:g}",
            f"log-likelihood {self.log_likelihood:,.2f}, {ending} {self.iterations} iterations",
        ]
        if few := int(self.poorly_determined.sum()):
            where = f" in {few:,} of {self.groups:,} groups" if self.conversions.ndim else ""
            lines.append(f"poorly determined: fewer than {FEW} conversions{where}")
        return "\n".join(lines)

    def _factors(self, name: str, time: Any, features: Any, group: Any) -> tuple[Array, Array]:
        if not is_traced(time):
            time = check_real(name, np.minimum(time, np.finfo(np.float32).max), at_least=0)
        if features is not None:
            features = check_numbers("features", features)
            if np.shape(features)[-1:] != (self.dim,):
                raise SettingError(
                    f"features must have shape [..., {self.dim}], not {np.shape(features)}"
                )
        group = None if group is None else check_group(group, self.groups)
        shapes = np.shape(time), np.shape(features)[:-1], np.shape(group)
        try:
            shape = np.broadcast_shapes(*shapes)
        except ValueError:
            raise SettingError(
                f"{name}, the rows of features, and group have shapes {shapes}, which do not "
                f"broadcast. For every time at every row, pass {name}[:, None]."
            ) from None
        return _predict(shape, self.conversion, self.delay, time, features, group)


class Job(NamedTuple):
    """A fit's arguments, checked."""

    conversion: ConversionModel
    delay: DelayModel
    method: EM | Gradient
    horizon: Any  # NaN leaves it to the log

    @staticmethod
    def of(log: Log, conversion: Any, delay: Any, method: Any, horizon: float | None) -> "Job":
        if not isinstance(log, Log):
            raise SettingError(f"log must come from Log.of(...), not be a {type(log).__name__}")
        conversion, delay = conversion or Logistic(), delay or StepHazard()
        check_pair(conversion, delay)
        if method is None:
            closed_form = isinstance(conversion, Linear) or isinstance(delay, KaplanMeier)
            method = EM() if closed_form else Gradient()
        if not isinstance(method, EM | Gradient):
            raise SettingError(f"method must be EM() or Gradient(), not {method!r}")
        horizon = np.nan if horizon is None else check_real("horizon", horizon, at_least=0)
        if np.ndim(horizon):
            raise SettingError("horizon must be one number; fit.within takes several")
        return Job(conversion, delay, method, horizon)


def fit(
    log: Log,
    conversion: ConversionModel | None = None,
    delay: DelayModel | None = None,
    method: EM | Gradient | None = None,
    *,
    horizon: float | None = None,
) -> Fit:
    """Fit a conversion model, by default `Logistic`, and a delay model, by default `StepHazard`.

    The default method is `EM` for `Linear` and `KaplanMeier`, and otherwise `Gradient`.
    `horizon` is the one that the fit states its rate within.
    """
    job = Job.of(log, conversion, delay, method, horizon)
    return fit_arranged(job, jax.device_put(job.delay.arrange(log.padded())))


@jax.jit
def fit_arranged(job: Job, log: Log) -> Fit:
    """Fit a log that the delay model has arranged."""
    return lanes.in_turn_on_cpu(_fit)(job, log)


def _fit(job: Job, log: Log) -> Fit:
    conversion, delay, method, horizon = job
    pair = Pair.of(log, conversion, delay)
    params, iterations, converged = method.solve(pair)
    rates, delays = pair.finish(params)
    horizon = stated_horizon(log, horizon)
    survival = delays.only_at(horizon)(horizon, log.columns.T, log.group)
    seen = jnp.where(log.weight > 0, pair.rates.predict(params.rate) * (1 - survival), 0)
    log_likelihood = pair.log_likelihood(params)
    return Fit(
        conversion=rates,
        delay=delays,
        iterations=iterations,
        converged=converged & jnp.isfinite(log_likelihood),
        log_likelihood=log_likelihood,
        horizon=horizon,
        rate=(log.weight * seen).sum() / log.weight.sum(),
        longest_delay=jnp.where(log.events > 0, log.time, 0).max(),
        rows=log.by_group(log.weight),
        conversions=log.by_group(log.events),
        dim=len(log.columns),
        groups=log.groups,
    )


def stated_horizon(log: Log, given: Array) -> Array:
    """By default the longest delay seen, but at most the mean age, which many rows have reached."""
    pending = log.weight - log.events
    longest = jnp.nanmax(jnp.where(log.events > 0, log.time, jnp.nan))
    horizon = jnp.fmin(longest, (pending / pending.sum() * log.time).sum())
    return jnp.where(jnp.isnan(given), on_tick(horizon, log.resolution), given)


@partial(jax.jit, static_argnums=0)
def _predict(
    shape: tuple, conversion: Any, delay: Any, time: Array, *rows: Any
) -> tuple[Array, Array]:
    return jnp.broadcast_to(conversion(*rows), shape), jnp.broadcast_to(delay(time, *rows), shape)
