"""ConversionTS's model in float64 NumPy, from docs/conversion-ts.md and the rows of a log.

Each tick is a cohort. Nothing here is summed ahead of time, and the posterior is one dense matrix.
"""

from types import SimpleNamespace

import numpy as np
from scipy.special import logsumexp, softmax

ARM, SLOPE, GRID = 0.2, 0.5, np.geomspace(1e-3, 1, 7)


def evidence(score, information, v):
    return (score**2 / (information + 1 / v) - np.log(1 + v * information)) / 2


def learned(score, information):
    return np.exp(softmax([evidence(score, information, v).sum() for v in GRID]) @ np.log(GRID))


def shrunk(observed, expected, v):
    return (observed + 1 / v) / (expected + 1 / v)


def ratio(above, below):
    above, below = np.broadcast_arrays(above, below)
    return np.divide(above, below, out=np.zeros(above.shape), where=below > 0)


def delays(log, edges):
    low, high = edges[:-1], edges[1:]
    lived = np.clip((log.clock - np.arange(log.clock)[:, None] - low) / (high - low), 0, 1)
    events, at_risk = np.zeros((2, log.arms, len(low)))
    for tick, arm, delay in zip(*(a[log.won] for a in (log.time, log.arm, log.delay)), strict=True):
        b = np.flatnonzero(low <= delay)[-1]
        events[arm, b] += 1
        at_risk[arm] += lived[tick] - (np.arange(len(low)) < b)
    at_risk = np.maximum(at_risk, events)

    oldest = high[lived[0] > 0].max()
    prior = 2 * np.log(1 + edges) / np.log(1 + oldest)
    pool = (events.sum(0) + np.diff(prior)) / (at_risk.sum(0) + prior[1:])
    last = 1 - np.prod(1 - pool[(high > oldest / 2) & (high <= oldest)])
    tail = 1 + last * (1 - oldest / np.maximum(edges, oldest))
    pool = np.minimum(np.where(high <= oldest, pool, 1 - tail[:-1] / tail[1:]), 1 - 1e-6)

    others, information = 1 - ratio(at_risk, at_risk.sum(0)), at_risk * pool * (1 - pool)
    later, earlier = events @ (1 - pool), (at_risk - events) @ pool
    v_pace = learned(later - earlier, (information * others).sum(1))
    odds = np.outer(shrunk(later, earlier, v_pace), pool / (1 - pool))
    paced = np.minimum(odds / (1 + odds), 1 - 1e-6)
    surplus = (events - at_risk * paced) / np.sqrt(np.maximum(paced * (1 - paced), 0.01))
    by_arm = np.array([evidence(surplus, at_risk * others, v).sum(1) for v in GRID]).T
    if_odd = logsumexp(by_arm, axis=1, b=0.05 / 7)[:, None]
    common = softmax(np.logaddexp(by_arm, if_odd).sum(0))
    kappa = np.exp(-softmax(by_arm + np.log(common + 0.05 / 7), axis=1) @ np.log(GRID))[:, None]
    hazard = np.minimum((kappa * paced + events) / (kappa + at_risk), 1 - 1e-6)

    law = np.array([[h[b] * np.prod(1 - h[b + 1 :]) for b in range(len(h))] for h in hazard])
    of_pace = paced * kappa / (kappa + at_risk) / np.sqrt(1 / v_pace + information.sum(1))[:, None]
    of_bin = np.minimum(hazard / (1 - hazard) / (kappa + at_risk), 1)
    matured = lived @ law.T
    return SimpleNamespace(
        law=law,
        matured=matured,
        doubt=np.sqrt(((1 - lived) @ of_pace.T) ** 2 + (1 - lived) @ of_bin.T),
        unresolved=2 * (lived * (1 - lived)) @ law.T / matured,
    )


def by_cell(log, values):
    table = np.zeros((log.clock, log.arms))
    np.add.at(table, (log.time, log.arm), values)
    return table


def expected(log, rate_of_row, matured):
    return matured * np.maximum(
        by_cell(log, rate_of_row), (1e-6 + 0.05 * abs(rate_of_row.mean())) * by_cell(log, 1)
    )


def days(observed, due):
    due, of_arm = due * observed.sum() / due.sum(), np.ones(due.shape[1])
    y, ticks = observed.sum(1), np.arange(len(due))
    near = np.exp(-abs(ticks[:, None] - ticks) / 2)
    for _ in range(3):
        usual = due @ of_arm
        v = learned(y - usual, usual)
        around = shrunk(near @ y, near @ usual, v)
        effect = (y + 1 / v) / (usual + 1 / (v * around))
        effect /= np.average(effect, weights=usual)
        of_arm = shrunk(observed.sum(0), effect @ due, ARM)
    cells = effect[:, None] * due * of_arm
    total = cells.sum(1, keepdims=True)
    useful = (cells * shrunk(total - cells, total, v)).sum(0)
    return effect, (1 / (1 + useful) - 1 / (1 + cells.sum(0))) / 2


def rates(log, law, effect, day_doubt):
    """Each row's rate, and the mean and deviation of each arm's for the average request."""
    shown, seen = effect[:, None] * law.matured, by_cell(log, log.won).sum(0)
    exposed = shown * by_cell(log, 1)
    trials = exposed.sum(0)
    overall = (seen.sum() + 0.5) / (trials.sum() + 1)
    say = 1 / (1 + ARM * overall * trials)
    unit = (say @ seen + 0.5) / (say @ trials + 1)
    level = shrunk(seen, unit * trials, ARM)
    weight = 1 / np.maximum(1 - unit * level * shown, 0.1)
    weight /= 1 + unit * level * exposed * law.unresolved**2
    weight, shown = weight[log.time, log.arm], shown[log.time, log.arm]

    mean = np.average(log.x, axis=0, weights=weight * shown)
    spread = np.sqrt(np.average((log.x - mean) ** 2, axis=0, weights=weight * shown))
    x, dim, arm = np.c_[np.ones(len(log.x)), (log.x - mean) / spread], len(mean), np.eye(log.arms)

    def terms(x, arms):
        """The pool's coefficients, each arm's departures, and its two errors."""
        own = (arm[arms][:, :, None] * x[:, None]).reshape(len(x), -1)
        return np.c_[x, own, np.zeros((len(x), 2 * log.arms))]

    offset = (mean / spread).sum() / max(dim, 1)
    offset *= 2 * offset**4 / (1 + 2 * offset**4)
    unexplained, each = 1 / (1 + dim * offset**2), np.ones(dim) / max(dim, 1)
    errors = np.r_[np.ones(log.arms), day_doubt + 1e-12]
    own = np.tile(ARM * np.r_[1, each], log.arms)
    variance = np.r_[1, SLOPE * max(unexplained, 0.08) * each, own, errors]
    prior = np.r_[1, np.full(dim, offset * unexplained), 0 * own, 0 * errors]

    design = terms(x, log.arm)
    of_delays = arm[log.arm] * law.doubt[log.time, log.arm][:, None]
    design[:, -len(errors) :] = np.c_[of_delays, arm[log.arm]]
    information = unit * design.T * (weight * shown) @ design
    covariance = np.linalg.inv(np.diag(1 / variance) + information)
    theta = covariance @ (prior / variance + design.T @ (weight * log.won))
    typical = terms(np.tile(np.eye(1 + dim)[0], (log.arms, 1)), np.arange(log.arms))
    deviation = np.sqrt(np.diag(typical @ covariance @ typical.T) * level)
    return unit * terms(x, log.arm) @ theta, unit * typical @ theta, unit * deviation


def step(at, residual, information, variance, errors):
    """The score and information of a step, as a contrast between the cohorts on either side."""
    later = ratio(information[at:].sum(0), information.sum(0))
    sides = [(slice(at, None), 1 - later), (slice(at), -later)]
    score = sum(weight * residual[side].sum(0) for side, weight in sides)
    slope = (1 - later) * information[at:].sum(0)
    noise = sum(
        weight**2 * (variance[side].sum(0) + sum(error[side].sum(0) ** 2 for error in errors))
        for side, weight in sides
    )
    trust = ratio(slope, np.maximum(noise, slope))
    return trust * score, trust * slope


def chance_of_change(log, law, effect, due, alarm=4):
    y, errors = by_cell(log, log.won), [law.doubt]
    if log.x.size:
        flat = law.matured * by_cell(log, 1)
        flat *= due.sum(0) / flat.sum(0)
        errors.append(ratio(2 * abs(due - flat), due + flat))
    distance = abs(law.law - y.sum(0) @ law.law / y.sum()).sum(1) / 2
    loose = law.unresolved + np.outer(abs(1 / effect - 1), distance)
    total, share = y.sum(1, keepdims=True), due / due.sum(1, keepdims=True)
    information = total * share * (1 - share)

    def moved(error):
        of_others = (share * error) @ (1 - np.eye(log.arms))
        return total * share * ((1 - share) * error + of_others)

    usual, doubted = due.sum(1) * y.sum() / due.sum(), [*errors, law.unresolved]
    surplus, doubted = y.sum(1) - usual, [(due * error).sum(1) for error in doubted]
    squares = (surplus**2 / (1 + usual + sum(error**2 for error in doubted))).sum()
    own, shared = [], []
    for at in range(1, log.clock):
        noise = information + moved(loose) ** 2
        score, info = step(at, y - total * share, information, noise, list(map(moved, errors)))
        each = evidence(score, info, 3 * ARM)
        together = each.sum() * (1 - ((info / info.sum()) ** 2).sum())
        contrast = logsumexp([together, logsumexp(each, b=1 / log.arms)], b=1 / 2)

        score, info = step(at, surplus, usual, usual, [])
        freedom = max((usual / (1 + usual)).sum() - 2, 0)
        dispersion = max((1 + squares - score**2 / (1 + info)) / (1 + freedom), 1)
        score, info = step(at, surplus, usual, usual, doubted)
        fall = evidence(min(score, 0) / dispersion, info / dispersion, ARM)
        own.append(fall + contrast)
        shared.append(fall + np.log(4))
    rare = -(alarm**2) / 2 - np.log(48)
    return softmax([logsumexp(own) + rare, logsumexp(shared) + rare, 0])[0]


def fit(log, edges):
    """A first fit, with the prior's first guesses and no earlier rates."""
    law = delays(log, edges)
    effect, doubt = days(by_cell(log, log.won), expected(log, 0.0 * log.time, law.matured))
    rate_of_row, rate, deviation = rates(log, law, effect, doubt)
    due = expected(log, rate_of_row, law.matured)
    chance = chance_of_change(log, law, effect, due)
    return SimpleNamespace(law=law.law, effect=effect, rate=rate, sd=deviation, chance=chance)
