"""How far to trust small counts: the evidence for a random effect, and its variance."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

LEAST_VARIANCE = 1e-3  # of an effect on the log scale, which is 3% either way; the largest is 1
ODD = 0.05  # the chance that an arm has a variance of its own
TINY = 1e-9  # keeps 0 / 0 at 0


def log_evidence(score: Array, information: Array, variance: Array | float) -> Array:
    """The log Bayes factor of a normal effect of variance v against none.

    With score U and information I, it is (U^2 / (I + 1 / v) - ln(1 + v I)) / 2.
    """
    spread = 1 + variance * information
    return (variance * score * score / spread - jnp.log(spread)) / 2


def learned_variance(score: Array, information: Array) -> Array:
    """The variance that a vector of effects shares: exp of the posterior mean of its log.

    It is one of seven values, evenly spaced in the log and each as likely.
    """
    logs = _log_variances()
    evidence = log_evidence(score[None], information[None], jnp.exp(logs)[:, None]).sum(axis=1)
    return jnp.exp((jax.nn.softmax(evidence) * logs).sum())


def learned_by_arm(score: Array, information: Array) -> Array:
    """The same for each row of [arms, effects]. All have one variance, but for an odd arm."""
    logs = _log_variances()[:, None]
    evidence = log_evidence(score[None], information[None], jnp.exp(logs)[:, :, None]).sum(axis=2)
    if_odd = jax.nn.logsumexp(evidence, axis=0, keepdims=True, b=ODD / len(logs))
    common = jax.nn.softmax(jnp.logaddexp(evidence, if_odd).sum(axis=1))
    posterior = jax.nn.softmax(evidence + jnp.log(common + ODD / len(logs))[:, None], axis=0)
    return jnp.exp((posterior * logs).sum(axis=0))


def _log_variances() -> Array:
    return jnp.log(jnp.float32(LEAST_VARIANCE)) * np.linspace(1, 0, 7, dtype=np.float32)


def shrunk_ratio(observed: Array, expected: Array, variance: Array | float) -> Array:
    """The posterior mean of a Gamma factor, of mean 1 and variance v, on a Poisson count's mean.

    It is (1 + v observed) / (1 + v expected).
    """
    return (1 + variance * observed) / (1 + variance * expected)
