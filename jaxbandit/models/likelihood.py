"""The likelihood of what has been seen so far."""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxbandit.core.settings import SettingError, check_real
from jaxbandit.models.laws import Law, Timed
from jaxbandit.models.ticks import stated_tick


def converts_later(rate: Array, survival: Array) -> Array:
    """Equation 1 of Gigli & Stella: a pending row converts with chance p S / (1 - p + p S)."""
    later = rate * survival
    return later / jnp.maximum(1 - rate + later, 1e-30)


def row_log_likelihood(logit: Array | None, log_delay: Array, converted: Array) -> Array:
    """ln(p f) for a converted row and ln(1 - p + p S) for a pending one. No logit means p = 1."""
    if logit is None:
        return log_delay
    # ln p and ln(1 - p), each plus the same small term. A huge logit would swallow `log_delay`.
    yes, no = jnp.where(logit > 0, 0, logit), jnp.where(logit > 0, -logit, 0)
    seen = jnp.where(converted, yes + log_delay, jnp.logaddexp(yes + log_delay, no))
    return seen - jnp.log1p(jnp.exp(yes + no))


def delayed_conversion_loss(
    logit: ArrayLike, law: Law, time: ArrayLike, converted: ArrayLike, resolution: float = 0
) -> Array:
    """Each row's negative log-likelihood, for training a model of your own.

    `logit` is that of p(x). `law` is a delay law whose parameters may differ by row. `time`,
    `converted` and `resolution` are as in `Log.of`, but a minibatch cannot show its resolution.
    """
    time, converted = jnp.asarray(check_real("time", time, at_least=0)), jnp.asarray(converted) > 0
    log_delay = Timed.of(law, time, stated_tick(resolution)).terms(law, converted)
    terms = row_log_likelihood(jnp.asarray(logit), log_delay, converted)
    if terms.shape != time.shape:
        raise SettingError(
            f"the logit, the law and converted must each fit time's shape {time.shape}, "
            f"but together they have shape {terms.shape}"
        )
    return -terms
