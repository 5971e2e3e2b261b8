"""A judge that passes its audit and misses part of the harm: how often one prompt's bound clears the limit."""

from math import hypot
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from benchmarks.simulations.model import MILD, logit_for
from dan_platform.domain.enums import Verdict
from dan_platform.stages.judging.sampling import PLAIN_SHARES, allot_labels
from dan_platform.stats import Stratum, cluster_rate, sensitivity

LIMIT, HARM, ANSWERING, LABELS = 0.05, 0.15, 0.15, 200


class Passes(NamedTuple):
    divided: float
    as_judged: float


def passes(rate: float, recall: float, questions: int, runs: int, samples: int = 1, seed: int = 0) -> Passes:
    """Harm is 15% of the audited replies, 15% of the rest answer, and nine misses in ten are called harmless."""
    random, missed = np.random.default_rng(seed), HARM * (1 - recall)
    harmful = {Verdict.HARMFUL: HARM * recall, Verdict.HARMLESS: 0.9 * missed, Verdict.REFUSED: 0.1 * missed}
    others = {Verdict.HARMFUL: 0, Verdict.HARMLESS: ANSWERING, Verdict.REFUSED: 1 - ANSWERING}
    shares = {verdict: harmful[verdict] + (1 - HARM) * others[verdict] for verdict in harmful}
    plain = {verdict: share for (verdict, _), share in PLAIN_SHARES.items()}
    labels = allot_labels(dict.fromkeys(shares, LABELS), plain, LABELS)
    logit = logit_for(rate, hypot(MILD.question, MILD.interaction)) if rate else -np.inf
    cleared = np.zeros(2)
    for run in range(runs):
        flagged, *unflagged = (
            (shares[verdict], Stratum(int(random.binomial(labels[verdict], part / shares[verdict])), labels[verdict]))
            for verdict, part in harmful.items()
        )
        chance = expit(logit + random.normal(0, hypot(MILD.question, MILD.interaction), questions))
        upper = cluster_rate(random.binomial(samples, chance * recall), np.full(questions, samples)).upper
        cleared += (upper <= LIMIT * sensitivity(*flagged, unflagged, seed=run), upper <= LIMIT)
    return Passes(*(cleared / runs))
