"""The name under which each of the library's classes is saved.

A tag never changes, so a class can be moved or renamed by changing its line here. A public class
needs no line, since its public name is its tag.
"""

from jaxbandit import agents, envs, models
from jaxbandit.agents import (
    artificial,
    beliefs,
    bootstrap_ts,
    cohort_base,
    common,
    ensemble_ts,
    kernel_base,
    linear_members,
    members,
    otf_lin_ts,
    otf_lin_ucb,
    partial_likelihood_ts,
    rate_ts,
    zero_after,
)
from jaxbandit.core import history, linalg, records, roster, timeline
from jaxbandit.envs import campaign, dataset, delays, kernel, linear, logistic
from jaxbandit.models import (
    awaited,
    covariates,
    curves,
    kernel_ridge,
    laws,
    online_kernel,
    pair,
    per_arm,
    regression,
)
from jaxbandit.models.cohorts import change, fences, sums
from jaxbandit.models.linear import LinearRate
from jaxbandit.models.logistic import LogisticRate

# Those of the first release are the paths that the classes had then.
_INNER: dict[str, type] = {
    "Beliefs": beliefs.Beliefs,
    "agents.artificial.PaperPrior": artificial.PaperPrior,
    "agents.bootstrap_ts.State": bootstrap_ts.State,
    "agents.cohort_base.State": cohort_base.State,
    "agents.common.Recent": common.Recent,
    "agents.ensemble_ts.State": ensemble_ts.State,
    "agents.kernel_base.Paper": kernel_base.Paper,
    "agents.kernel_base.State": kernel_base.State,
    "agents.linear_members.Members": linear_members.Members,
    "agents.members.Member": members.Member,
    "agents.otf_lin_ts.State": otf_lin_ts.State,
    "agents.otf_lin_ucb.State": otf_lin_ucb.State,
    "agents.partial_likelihood_ts.Periods": partial_likelihood_ts.Periods,
    "agents.rate_ts.Belief": rate_ts.Belief,
    "agents.zero_after.State": zero_after.State,
    "agents.zero_after._Ring": zero_after._Ring,
    "core.history.History": history.History,
    "core.linalg.Sum": linalg.Sum,
    "core.records.Context": records.Context,
    "core.records.Decision": records.Decision,
    "core.records.Feedback": records.Feedback,
    "core.records.Info": records.Info,
    "core.records.Plays": records.Plays,
    "core.records.Spec": records.Spec,
    "core.records.Truth": records.Truth,
    "core.roster.Roster": roster.Roster,
    "core.timeline.Timeline": timeline.Timeline,
    "envs.campaign.State": campaign.State,
    "envs.dataset.State": dataset.State,
    "envs.delays._Interchangeable": delays._Interchangeable,
    "envs.kernel.State": kernel.State,
    "envs.linear.State": linear.State,
    "envs.logistic.State": logistic.State,
    "models.awaited.Awaited": awaited.Awaited,
    "models.cohorts.Cohorts": sums.Cohorts,
    "models.cohorts.Fences": fences.Fences,
    "models.cohorts.Sums": sums.Sums,
    "models.cohorts.Watch": change.Watch,
    "models.covariates.Design": covariates.Design,
    "models.covariates.Score": covariates.Score,
    "models.curves.LawCurve": curves.LawCurve,
    "models.curves.StepCurve": curves.StepCurve,
    "models.kernel_ridge.KernelFit": kernel_ridge.KernelFit,
    "models.laws.Timed": laws.Timed,
    "models.linear.LinearRate": LinearRate,
    "models.logistic.LogisticRate": LogisticRate,
    "models.online_kernel.Exact": online_kernel.Exact,
    "models.online_kernel.Nystrom": online_kernel.Nystrom,
    "models.online_kernel._Basis": online_kernel._Basis,
    "models.pair.Params": pair.Params,
    "models.pair.Solution": pair.Solution,
    "models.per_arm.ArmRates": per_arm.ArmRates,
    "models.regression._Params": regression._Params,
}
_PUBLIC = {
    f"{package.__name__}.{name}": kind
    for package in (agents, envs, models)
    for name in package.__all__
    if isinstance(kind := getattr(package, name), type)
}
CLASSES: dict[str, type] = {kind.__name__: kind for kind in (dict, list, tuple)}
CLASSES |= _PUBLIC | {f"jaxbandit.{tag}": kind for tag, kind in _INNER.items()}
_TAGS = {kind: tag for tag, kind in CLASSES.items()}


def tag_of(kind: type) -> str:
    """A class without a tag of ours has to be lent by whoever loads it."""
    if kind in _TAGS:
        return _TAGS[kind]
    if kind.__module__.startswith("jaxbandit."):
        return f"{kind.__module__}.{kind.__name__}"
    return kind.__name__  # its module may be __main__ today and another tomorrow
