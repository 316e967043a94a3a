"""The step-hazard delay model: any shape of delay in a few dozen smooth parameters."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbandit.core.ascent import Stretch
from jaxbandit.core.linalg import dot, inverse_root
from jaxbandit.core.pytree import pytree
from jaxbandit.core.segments import totals_by
from jaxbandit.core.settings import SettingError, check_real, one_of, real, whole
from jaxbandit.models.covariates import Score
from jaxbandit.models.curves import LawCurve
from jaxbandit.models.guesses import rough_guess, typical_time
from jaxbandit.models.laws import StepLaw, Timed, capped_exp
from jaxbandit.models.log import Log
from jaxbandit.models.pair import Fitter
from jaxbandit.models.regression import FAINT, Family, Regression, faint
from jaxbandit.models.ticks import on_tick, tie_weights

_MOST_BINS = 4096


@pytree
class StepHazard(Regression):
    """A hazard that is constant between edges, times e to a row's score."""

    by: str = one_of("nothing", "features", "group")
    """What it depends on."""
    bins: int = whole(24, at_least=2, at_most=_MOST_BINS)
    """Bins to make from the quantiles of the delays, narrowest at both ends."""
    smoothness: float = real(1.0, at_least=0)
    """A step d in log hazard costs this times sqrt(1 + d^2) - 1, which lets real jumps stand."""
    edges: Array | np.ndarray | None = real(None, ndim=1, at_least=0)
    """Edges of your own, ascending. The first bin starts at 0, and the last has no end."""

    def __post_init__(self) -> None:
        Regression.__post_init__(self)
        if self.edges is not None:
            if not 0 < len(self.edges) < _MOST_BINS:
                raise SettingError(f"StepHazard takes 1 to {_MOST_BINS - 1:,} edges")
            check_real(
                "StepHazard: each step between edges", self.edges[1:] - self.edges[:-1], above=0
            )

    def arrange(self, log: Log) -> Log:
        return log.in_order(by_group=False) if self.edges is None else log

    def bind(self, log: Log, closed_tail: bool) -> tuple[Fitter, Array]:
        converts, unit = rough_guess(log, closed_tail), typical_time(log)
        edges = self._edges(log)
        bins = len(edges) + 1

        def law(base: Array) -> StepLaw:
            return StepLaw(edges / unit, base, flat=True)

        # Rows find their bins in the log's own unit, where a time on an edge is exactly on it.
        placed = Timed.of(StepLaw(edges, jnp.zeros(bins), flat=True), log.time, log.resolution)
        index, into = placed.start
        timed = Timed(None if placed.tick is None else placed.tick / unit, (index, into / unit))

        def exposure(mass: Array) -> Array:
            """The time that rows of this mass spend in each bin."""
            beyond = lax.cumsum(totals_by(index, mass, bins), reverse=True)[1:]
            whole_bins = jnp.pad(beyond * jnp.diff(edges, prepend=0), (0, 1))
            spent = into if log.resolution is None else into + log.resolution / 2
            return (whole_bins + totals_by(index, mass * spent, bins)) / unit

        events, exposed = totals_by(index, log.events, bins), exposure(log.weight * converts)
        pooled, borrowed = (events.sum() + 1) / (exposed.sum() + 1), self.smoothness / 2 + 1e-7
        start = jnp.log((events + borrowed) / (exposed + borrowed / pooled))
        steps = jnp.diff(jnp.eye(bins, dtype=jnp.float32), axis=0)

        def penalty(base: Array) -> Array:
            rough = self.smoothness * (jnp.hypot(1, jnp.diff(base)) - 1).sum()
            return rough + faint((base - start).mean() ** 2)

        def stretch(base: Array, scores: Array, converts: Array, _: Array) -> Stretch:
            expected = capped_exp(base) * exposure(log.weight * converts * capped_exp(scores))
            roughness = self.smoothness * dot(steps.T / jnp.hypot(1, jnp.diff(base))[None], steps)
            root = inverse_root(jnp.diag(jnp.maximum(expected, events / 2) + FAINT) + roughness)
            return lambda step: dot(step, root)

        def finish(base: Array, score: Score) -> LawCurve:
            return LawCurve(StepLaw(edges, base - jnp.log(unit), flat=True), score, log.resolution)

        family = Family(
            start=start,
            level=jnp.ones(bins, jnp.float32),
            predict=lambda base, scores: jnp.exp(-timed.outlasted(law(base).shifted(scores))),
            log_terms=lambda base, scores: timed.terms(law(base).shifted(scores), log.converted),
            complete=jnp.multiply,
            stretch=stretch,
            penalty=penalty,
            finish=finish,
            constant=jnp.where(log.in_ticks, 0, -events.sum() * jnp.log(unit)),
        )
        return self._fitter(log, family), converts

    def _edges(self, log: Log) -> Array:
        tick = log.resolution
        if self.edges is not None:
            edges = jnp.asarray(self.edges)
            return edges if tick is None else on_tick(edges + tick / 2, tick)
        # Close together at both ends of the delays, where a heavy tail's hazard changes most.
        levels = np.float32(np.sin(np.pi / 2 * np.arange(1, self.bins) / self.bins) ** 2)
        seen = lax.cumsum(log.events)
        delays = log.time[jnp.searchsorted(seen, levels * seen[-1] * (1 - 1e-5))]
        # Exact delays that all lay on an edge would have an infinite hazard.
        edges = on_tick(delays, tick) * jnp.where(log.in_ticks, 1, 1 - 1e-3)
        if tick is None:
            return edges
        # A tick that holds many delays gets a bin to itself. Spare edges go past all the rows.
        ties = tie_weights(log.time, log.events, delays)
        alone = (
            log.in_ticks & (ties > 5) & (ties > 0.01 * seen[-1]) & (jnp.diff(edges, prepend=-1) > 0)
        )
        past = on_tick(2 * jnp.where(log.weight > 0, log.time, 0).max(), tick) + 2 * tick
        edges = jnp.sort(jnp.append(edges, jnp.where(alone, edges + tick, past)))
        # Edges that share a tick move on to the next ticks.
        least = tick * jnp.arange(1, len(edges) + 1)
        return lax.cummax(jnp.maximum(edges - least, 0)) + least
