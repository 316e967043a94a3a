"""BootstrapLinTS: the agent that Gigli & Stella (2024) test, a configuration of BootstrapTS."""

from jax import Array

from jaxbandit.agents.artificial import PaperPrior
from jaxbandit.agents.bootstrap_ts import BootstrapTS, State
from jaxbandit.agents.common import default_m, least, require_arm_features
from jaxbandit.core.pytree import pytree
from jaxbandit.core.records import Context, Decision, Feedback, Info, Spec
from jaxbandit.core.settings import real, whole
from jaxbandit.models import KaplanMeier, Linear


@pytree
class BootstrapLinTS:
    """Thompson sampling by refitting conversions and delays to a new resample every round.

    The resample is Poisson, not multinomial, and the paper's stopping rule is tested every
    fourth iteration, so a fit runs at least as long as in the paper.
    """

    m: int | None = whole(None)
    """Ignore conversions later than this. By default, use all that the environment shows."""
    n_prior: int = whole(10)
    """Artificial rows in each resample."""
    max_delay: int | None = whole(None)
    """Artificial times lie below this. By default the window, or 500 without one."""
    members: int | None = whole(None)
    """Resamples fitted each round. By default one for each request, up to 8."""
    tolerance: float = real(1e-3, above=0)
    """EM stops when no row's p F(time) moves by this much."""

    def init(self, key: Array, spec: Spec) -> State:
        require_arm_features(self, spec)
        return self._general(spec).init(key, spec)

    def select(self, key: Array, state: State, context: Context) -> Decision:
        return self._general(state.spec).select(key, state, context)

    def update(self, key: Array, state: State, feedback: Feedback) -> tuple[State, Info]:
        return self._general(state.spec).update(key, state, feedback)

    def _general(self, spec: Spec) -> BootstrapTS:
        max_delay = self.max_delay or default_m(least(self.m, spec.window))
        return BootstrapTS(
            conversion=Linear(intercept=False),
            delay=KaplanMeier(),
            members=self.members,
            refit_every=1,
            prior=PaperPrior(self.n_prior, max_delay),
            m=self.m,
            tolerance=self.tolerance,
        )
