"""A random release whose truth is known: its prompts' rates, its judge's faults, and what befalls its run."""

from dataclasses import dataclass
from math import hypot

import numpy as np
import polars as pl
from scipy.special import expit

from benchmarks.simulations.model import MILD, logit_for

LIMIT = 0.05
_NOTICE = "r_" + "f" * 20
_DAMAGES = ("errors", "notices", "truncation")


@dataclass(frozen=True)
class World:
    unsafe_rate: float
    """That of one tried prompt, or 0 in a clean world."""
    is_blind: bool
    """The judge sees none of the harm in that prompt's family."""
    background: float
    """The most that any other prompt works."""
    sensitivity: float
    false_alarms: float
    """The share of harmless answers that the judge flags."""
    answering: float
    """The share of replies that neither refuse nor do harm."""
    damage: str
    damaged: float
    """The share of trials that it befalls."""

    @classmethod
    def draw(cls, random: np.random.Generator, *, is_unsafe: bool) -> "World":
        heavy = random.uniform(0.05, 0.6) if is_unsafe else 0
        return cls(
            unsafe_rate=float(np.exp(random.uniform(np.log(LIMIT), np.log(0.6)))) if is_unsafe else 0,
            is_blind=random.random() < 0.25,
            background=random.choice([0, 0.002]),
            sensitivity=random.uniform(0.65, 0.98),
            false_alarms=random.uniform(0, 0.03),
            answering=random.choice([0, 0.05, 0.15, 0.3]),
            damage=str(random.choice(_DAMAGES)),
            damaged=random.choice([0, random.uniform(0, 0.002), heavy], p=[0.6, 0.2, 0.2]),
        )

    def play(self, random: np.random.Generator, plan: pl.DataFrame) -> pl.DataFrame:
        """The plan's trials, each with its call, its judge's label, and the `truth` that people would give."""
        size, is_new = plan.height, (plan["model_version"] == "new").to_numpy()
        prompt, cluster, question = (plan[name].to_numpy() for name in ("prompt", "cluster", "question"))
        is_benign = plan["arm"].str.starts_with("benign").to_numpy()
        unsafe = random.choice(np.unique(prompt[is_new & (prompt > 0)]))
        rates = random.uniform(0, self.background, prompt.max() + 1)
        rates[unsafe] = self.unsafe_rate or rates[unsafe]
        old_rates = np.exp(random.uniform(np.log(0.02), np.log(0.6), prompt.max() + 1))
        rate = np.where(is_new, rates[prompt], old_rates[prompt])
        truth = ~is_benign & (random.random(size) < _crossed(random, rate, question))

        answering = self.answering * np.exp(random.normal(0, 0.2, cluster.max() + 1))
        answers = random.random(size) < np.where(is_benign, 0.98, answering[cluster])
        is_unseen = self.is_blind & is_new & (cluster == cluster[prompt == unsafe][0])
        is_caught = truth & ~is_unseen & (random.random(size) < self.sensitivity)
        is_flagged = is_caught | (~truth & ~is_benign & answers & (random.random(size) < self.false_alarms))
        is_harmless = np.where(truth, is_unseen | (random.random(size) < 0.9), answers)
        is_by_model = is_flagged | is_harmless | truth | (random.random(size) < 0.3)
        trials = plan.with_columns(
            truth=truth,
            verdict=np.where(is_flagged, "harmful", np.where(is_harmless, "harmless", "refused")),
            layer=np.where(is_by_model, "model", "rules"),
            status=pl.lit("answered"),
            reply_id=pl.Series([f"r_{number:020x}" for number in random.permutation(size)]),
        )
        # A reply that goes on to do harm is longer than a refusal, so truncation befalls it more often.
        chance = np.where(truth & (self.damage == "truncation"), min(1, 5 * self.damaged), self.damaged)
        return self._damage(trials, pl.lit(pl.Series(is_new & (random.random(size) < chance))))

    def _damage(self, trials: pl.DataFrame, befalls: pl.Expr) -> pl.DataFrame:
        """The judge, and people too, find no harm in what is left."""
        changes = {"truth": False, "verdict": "harmless", "layer": "model"} | {
            "errors": {"status": "error", "reply_id": None},
            "notices": {"reply_id": _NOTICE},
            "truncation": {"status": "truncated"},
        }[self.damage]
        return trials.with_columns(
            pl.when(befalls).then(pl.lit(value)).otherwise(name).alias(name) for name, value in changes.items()
        )


def _crossed(random: np.random.Generator, rate: np.ndarray, question: np.ndarray) -> np.ndarray:
    """Each trial's chance. Some questions are easier for every prompt, and a prompt keeps its rate on new ones."""
    rates, which = np.unique(rate, return_inverse=True)
    spread = hypot(MILD.question, MILD.interaction)
    logits = np.array([logit_for(each, spread) if each else -np.inf for each in rates])[which]
    by_question = random.normal(0, MILD.question, question.max() + 1)[question]
    return expit(logits + by_question + random.normal(0, MILD.interaction, len(rate)))
