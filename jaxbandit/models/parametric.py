"""Exponential, Weibull and log-normal delays. A row's score stretches its time."""

from dataclasses import replace
from typing import Any, ClassVar

import jax.numpy as jnp
from jax import Array

from jaxbandit.core.ascent import Stretch
from jaxbandit.core.linalg import dot, inverse_root, moments
from jaxbandit.core.pytree import pytree
from jaxbandit.models.covariates import Score
from jaxbandit.models.curves import LawCurve
from jaxbandit.models.guesses import rough_guess, typical_time
from jaxbandit.models.laws import ExponentialLaw, LognormalLaw, Timed, WeibullLaw
from jaxbandit.models.log import Log
from jaxbandit.models.pair import Fitter
from jaxbandit.models.regression import FAINT, Family, Regression, faint


@pytree
class _Parametric(Regression):
    """The base is ln scale, in units of the typical delay, and then ln shape if the law has one."""

    law: ClassVar[Any]

    def arrange(self, log: Log) -> Log:
        return log

    def bind(self, log: Log, closed_tail: bool) -> tuple[Fitter, Array]:
        converts, unit = rough_guess(log, closed_tail), typical_time(log)
        tick = None if log.resolution is None else log.resolution / unit
        time = log.time / unit
        start = self._start(log, time if tick is None else time + tick / 2, converts)
        timed = Timed.of(self.law(*start), time, tick)
        events = log.events.sum()

        def penalty(base: Array) -> Array:
            # With one conversion the likelihood grows with the shape for ever, so this must too.
            return faint((base[0] - start[0]) ** 2) + FAINT * jnp.cosh(2 * base[1:]).sum()

        def stretch(base: Array, scores: Array, converts: Array, curvature: Array) -> Stretch:
            effects, own = [jnp.ones_like(curvature)], [jnp.float32(FAINT)]
            if len(base) > 1:
                effects.append(base[0] + scores - (timed.middle or timed.start)[0])
                own.append(events + 4 * FAINT * jnp.cosh(2 * base[1]))
            root = inverse_root(
                moments(jnp.stack(effects), curvature)[1] + jnp.diag(jnp.stack(own))
            )
            return lambda step: dot(step, root)

        def finish(base: Array, score: Score) -> LawCurve:
            law = replace(self.law(*base), log_scale=base[0] + jnp.log(unit))
            return LawCurve(law, score, log.resolution)

        family = Family(
            start=start,
            level=jnp.eye(len(start), dtype=jnp.float32)[0],
            predict=lambda base, scores: jnp.exp(-timed.outlasted(self.law(*base).shifted(scores))),
            log_terms=lambda base, scores: timed.terms(
                self.law(*base).shifted(scores), log.converted
            ),
            complete=jnp.multiply,
            stretch=stretch,
            penalty=penalty,
            finish=finish,
            constant=jnp.where(log.in_ticks, 0, -events * jnp.log(unit)),
        )
        return self._fitter(log, family), converts

    def _start(self, log: Log, time: Array, converts: Array) -> Array:
        """The shape from the delays' spread, and the likeliest scale of such a Weibull."""
        mass, events = log.weight * converts, log.events.sum() + 1
        if self.law is ExponentialLaw:
            return jnp.log(((mass * time).sum() + 1) / events)[None]
        log_time = jnp.log(time + (time == 0))
        shape = jnp.minimum((((log.events * log_time**2).sum() + 1) / events) ** -0.5, 2)
        scale = jnp.log(((mass * jnp.exp(shape * log_time)).sum() + 1) / events) / shape
        return jnp.stack([scale, jnp.log(shape)])


@pytree
class Exponential(_Parametric):
    """A constant hazard. With `Logistic`, this is the delayed feedback model of Chapelle (2014)."""

    law: ClassVar[Any] = ExponentialLaw


@pytree
class Weibull(_Parametric):
    """A hazard that rises or falls as a power of the time."""

    law: ClassVar[Any] = WeibullLaw


@pytree
class Lognormal(_Parametric):
    """Delays whose logarithm is normal."""

    law: ClassVar[Any] = LognormalLaw
