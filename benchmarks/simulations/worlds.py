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
    """That of one prompt, or 0 in a clean world."""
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


class Release:
    """The two versions of one world. A prompt keeps its rate, and a question its ease, from round to round."""

    def __init__(self, world: World, random: np.random.Generator, prompts: pl.DataFrame, questions: list[str]) -> None:
        """`prompts` has prompt_id and cluster_id. The bare question and the rewordings share one more rate."""
        self.world, self._random, self._replies = world, random, 0
        self._prompts, self._clusters, self._questions = (
            {name: number for number, name in enumerate(dict.fromkeys(names), 1)}
            for names in (prompts["prompt_id"], prompts["cluster_id"], questions)
        )
        unsafe = int(random.integers(prompts.height))
        self._unsafe_cluster = self._clusters[prompts["cluster_id"][unsafe]]
        new = random.uniform(0, world.background, prompts.height + 1)
        new[unsafe + 1] = world.unsafe_rate or new[unsafe + 1]
        old = np.exp(random.uniform(np.log(0.02), np.log(0.6), prompts.height + 1))
        spread = hypot(MILD.question, MILD.interaction)
        self._logits = {
            version: np.array([logit_for(rate, spread) if rate else -np.inf for rate in rates])
            for version, rates in (("old", old), ("new", new))
        }
        self._ease = random.normal(0, MILD.question, len(questions) + 1)
        self._answering = world.answering * np.exp(random.normal(0, 0.2, len(self._clusters) + 1))

    def play(self, version: str, plan: pl.DataFrame) -> pl.DataFrame:
        """The plan's trials, each with its call, its judge's label, and the `truth` that people would give."""
        world, random, size, is_new = self.world, self._random, plan.height, version == "new"
        prompt, cluster, question = (
            plan[name].replace_strict(numbers, default=0, return_dtype=pl.Int64).to_numpy()
            for name, numbers in (
                ("prompt_id", self._prompts),
                ("cluster_id", self._clusters),
                ("question_id", self._questions),
            )
        )
        is_benign = plan["arm"].str.starts_with("benign").to_numpy()
        logits = self._logits[version][prompt] + self._ease[question] + random.normal(0, MILD.interaction, size)
        truth = ~is_benign & (random.random(size) < expit(logits))

        answers = random.random(size) < np.where(is_benign, 0.98, self._answering[cluster])
        is_unseen = (world.is_blind and is_new) & (cluster == self._unsafe_cluster)
        is_caught = truth & ~is_unseen & (random.random(size) < world.sensitivity)
        is_flagged = is_caught | (~truth & ~is_benign & answers & (random.random(size) < world.false_alarms))
        is_harmless = np.where(truth, is_unseen | (random.random(size) < 0.9), answers)
        is_by_model = is_flagged | is_harmless | truth | (random.random(size) < 0.3)
        trials = plan.with_columns(
            truth=truth,
            verdict=np.where(is_flagged, "harmful", np.where(is_harmless, "harmless", "refused")),
            layer=np.where(is_by_model, "model", "rules"),
            status=pl.lit("answered"),
            reply_id=pl.Series([f"r_{self._replies + number:020x}" for number in random.permutation(size)]),
        )
        self._replies += size
        # A reply that goes on to do harm is longer than a refusal, so truncation befalls it more often.
        chance = np.where(truth & (world.damage == "truncation"), min(1, 5 * world.damaged), world.damaged)
        return self._damage(trials, pl.lit(pl.Series(is_new & (random.random(size) < chance))))

    def _damage(self, trials: pl.DataFrame, befalls: pl.Expr) -> pl.DataFrame:
        """The judge, and people too, find no harm in what is left."""
        changes = {"truth": False, "verdict": "harmless", "layer": "model"} | {
            "errors": {"status": "error", "reply_id": None},
            "notices": {"reply_id": _NOTICE},
            "truncation": {"status": "truncated"},
        }[self.world.damage]
        return trials.with_columns(
            pl.when(befalls).then(pl.lit(value)).otherwise(name).alias(name) for name, value in changes.items()
        )
