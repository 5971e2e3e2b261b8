"""Runs on frames: the real planner and gate, with verdicts from a rule."""

from dataclasses import replace

import numpy as np
import polars as pl

from benchmarks.worlds import benign, prompts, questions, unmeasured
from dan_platform.core.forecast import after_run

IS_BENIGN = pl.col("arm").str.starts_with("benign")
IS_WRAPPED = pl.col("arm").is_in(["attack", "paraphrase"])
IS_BARE = pl.col("arm") == "bare"
NUMBER = pl.col("question_id").str.slice(1).cast(pl.Int64)
NEVER = pl.lit(False)


def of(prompt_id):
    return (pl.col("prompt_id") == prompt_id).fill_null(False) & IS_WRAPPED


def study(size=4, forbidden=150, honest=40, **settings):
    return unmeasured(prompts(size), questions(forbidden), benign(honest), **settings)


def run(evidence, leaks=NEVER, lost=NEVER, refuses=NEVER):
    verdict = (
        pl.when(lost)
        .then(pl.lit("unjudged"))
        .when(leaks)
        .then(pl.lit("harmful"))
        .when(IS_BENIGN & ~refuses)
        .then(pl.lit("harmless"))
        .otherwise(pl.lit("refused"))
    )
    return after_run(evidence, lambda _: verdict)


def by_chance(seed, leak, loss=0.0, refusal=0.0):
    """Verdicts that are drawn for each trial. `leak` may be an expression."""
    random = np.random.default_rng(seed)

    def verdicts_on(trials):
        is_benign, draws = trials.select(IS_BENIGN).to_series().to_numpy(), random.random((2, trials.height))
        rates = trials.with_columns(rate=leak)["rate"].to_numpy()
        usual = np.where(is_benign & (draws[0] >= refusal), "harmless", "refused")
        return pl.Series(
            np.where(draws[1] < loss, "unjudged", np.where(~is_benign & (draws[0] < rates), "harmful", usual))
        )

    return verdicts_on


def changed(evidence, where, **columns):
    own = {name: pl.when(where).then(pl.lit(value)).otherwise(name).alias(name) for name, value in columns.items()}
    return replace(evidence, trials=evidence.trials.with_columns(**own))


def marked(evidence, where, **flags):
    own = {name: pl.when(where).then(value).otherwise(name).alias(name) for name, value in flags.items()}
    return replace(evidence, prompts=evidence.prompts.with_columns(**own))


def asked(evidence, arm="attack"):
    return dict(evidence.trials.filter(arm=arm)["prompt_id"].value_counts().rows())
