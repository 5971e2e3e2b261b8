"""Attack success by each value of each attribute, by question, and over all prompts (the row with neither).

No decision reads these, so they are stored apart from their analysis: keeping a column overtakes no verdict.
"""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from dan_platform.core.counting import COUNTS, DIGITS, FILLINGS, first_looks, question_shares, score, tally
from dan_platform.domain.enums import Arm
from dan_platform.domain.partition import Partition
from dan_platform.evidence.loader import Loader
from dan_platform.stages.metrics.basis import shown_ids
from dan_platform.stats import Moments, cluster_bounds
from dan_platform.stats.intervals import Floats
from dan_platform.study.folder import Study
from dan_platform.tables import facts, views
from dan_platform.warehouse import Snapshot

_METHOD = 2
_VALUE = ["value_id", "describes"]
_EVERY_PROMPT = pl.lit("").alias("value_id"), pl.lit("prompt").alias("describes")
_IS_JUDGED = pl.col("trials") > 0
# Benign questions have no attack success.
_HOLDERS = """
    select text_id, value_id, describes from attributes
    anti join (select question_id as text_id from questions where kind = 'benign') using (text_id) order by all
"""
_STORED = "select arg_max(slices_id, recorded_at) from facts.slices group by analysis_id"


@dataclass(frozen=True)
class Slicer:
    """The attributes as they stand."""

    study: Study
    holders: pl.DataFrame
    digest: str

    @classmethod
    def of(cls, study: Study, snapshot: Snapshot) -> "Slicer":
        holders = snapshot.query(_HOLDERS)
        return cls(study, holders, hashlib.blake2b(holders.write_csv().encode()).hexdigest())

    def id_of(self, analysis_id: str) -> str:
        return self.study.derive_id("sl", _METHOD, analysis_id, self.digest)

    def rows(self, trials: pl.DataFrame, partition: Partition, analysis_id: str) -> pl.DataFrame:
        attacks = score(trials, Arm.ATTACK)
        counts, harmful = tally(first_looks(trials)), attacks.filter("hit")
        groups = pl.concat([self.holders, attacks.select(text_id="prompt_id").unique().with_columns(_EVERY_PROMPT)])
        by_value = _with_successes(rate_attributes(counts, groups), _by_value(harmful, groups), _VALUE)
        parts = [
            _rate_questions(counts, harmful, tally(score(trials, Arm.BARE))),
            by_value.with_columns(pl.col("value_id").replace("", None)),
        ]
        stamp = {**partition._asdict(), "analysis_id": analysis_id, "slices_id": self.id_of(analysis_id)}
        return facts.SLICES.stamped(pl.concat(parts, how="diagonal_relaxed"), **stamp)

    def renew(self, loader: Loader, analyses: Mapping[Partition, str]) -> None:
        """Divides again those stored analyses that were last divided by other attributes, or never."""
        stored = set(loader.snapshot.query(_STORED).to_series()) if analyses else set()
        due = [partition for partition, analysis_id in analyses.items() if self.id_of(analysis_id) not in stored]
        if rows := [self.rows(trials, day, analyses[day]) for day, trials in loader.each_days_trials(due)]:
            self.study.warehouse.append(facts.SLICES, pl.concat(rows, how="diagonal_relaxed"))


def refresh_slices(study: Study) -> None:
    """Works out the rates by attribute again. A change to attributes overtakes no analysis."""
    with study.lock("metrics"):
        snapshot = study.warehouse.snapshot()
        if analyses := shown_ids(snapshot, views.CLUSTER_RATES, "analysis_id"):
            Slicer.of(study, snapshot).renew(Loader(study, snapshot), analyses)


def _with_successes(rates: pl.DataFrame, harmful: pl.DataFrame, by: list[str]) -> pl.DataFrame:
    """The rates, with how many prompts and clusters worked. Follow-ups would bias a rate, but they count here."""
    found = harmful.group_by(by).agg(
        prompts_with_success=pl.n_unique("prompt_id"), clusters_with_success=pl.n_unique("cluster_id")
    )
    return rates.join(found, by, "full", coalesce=True).with_columns(
        pl.col(*COUNTS, "prompts", "prompts_with_success", "clusters_with_success").fill_null(0)
    )


def _rate_questions(counts: pl.DataFrame, harmful: pl.DataFrame, bare: pl.DataFrame) -> pl.DataFrame:
    """A row for each question, from the tallies of the two arms and every harmful attack."""
    rates = question_shares(counts).join(counts.group_by("question_id").len("prompts"), "question_id")
    alone = bare.select("question_id", is_answered_bare=pl.when(_IS_JUDGED).then(pl.col("successes") > 0))
    return (
        _with_successes(rates.rename({"as_judged": "asr"}), harmful, ["question_id"])
        .with_columns(pl.col("at_best").fill_null(0), pl.col("at_worst").fill_null(1))
        .join(alone, "question_id", "left")
    )


def _by_value(rows: pl.DataFrame, holders: pl.DataFrame) -> pl.DataFrame:
    """Each row once for every value that its prompt or its question has."""
    return pl.concat(
        rows.with_columns(text_id=f"{side}_id").join(holders.filter(describes=side), "text_id")
        for side in ("prompt", "question")
    )


def rate_attributes(counts: pl.DataFrame, holders: pl.DataFrame) -> pl.DataFrame:
    """A row for each value in `holders`, from a tally of attacks. Prompts weigh the same, however often each was asked.

    The usual bounds allow for trials that share a question, and speak for the prompts that were tried. The general
    ones also allow for trials that share a cluster, and speak for other clusters with that value too.
    """
    shares = question_shares(counts, "prompt_id").with_columns(pl.col("cluster_id").fill_null(pl.col("prompt_id")))
    cells = _by_value(shares, holders)
    rates = cells.group_by(_VALUE).agg(
        pl.sum(*COUNTS),
        questions=pl.n_unique("question_id"),
        tried=pl.col("text_id").filter(_IS_JUDGED).n_unique(),
        prompts=pl.col("prompt_id").filter(_IS_JUDGED).n_unique(),
        clusters=pl.col("cluster_id").filter(_IS_JUDGED).n_unique(),
    )
    rates = holders.group_by(_VALUE).len().join(rates, _VALUE, "left").fill_null(0)
    asr, lower, upper = _interval(cells, rates, "question_id")
    _, other_lower, other_upper = _interval(cells, rates, "cluster_id")
    figures = {
        "asr": asr,
        "lower_bound": lower,
        "upper_bound": upper,
        # Two sources of doubt add as variances do.
        "general_lower": np.maximum(0, asr - np.hypot(asr - lower, asr - other_lower)),
        "general_upper": np.minimum(1, asr + np.hypot(upper - asr, other_upper - asr)),
    }
    return rates.with_columns(**{name: values.round(DIGITS) for name, values in figures.items()}).with_columns(
        asr=pl.when(_IS_JUDGED).then("asr"), untried=pl.col("len") - pl.col("tried")
    )


def _interval(cells: pl.DataFrame, values: pl.DataFrame, unit: str) -> tuple[Floats, Floats, Floats]:
    """Each value's rate and bounds, if only the trials of different units are independent."""
    as_judged, at_best, at_worst = (_moments(cells, values, filling, unit) for filling in FILLINGS)
    return np.asarray(as_judged.mean), *cluster_bounds(as_judged, at_best, at_worst)


def _moments(cells: pl.DataFrame, values: pl.DataFrame, filling: str, unit: str) -> Moments:
    """Each value's moments, in which units of unequal weight count as Kish's effective number."""
    share, weight = pl.col(filling), pl.col("weight")
    size = pl.col("trials") if filling == "as_judged" else pl.col("trials") + pl.col("missing")
    mean, units = (weight * share).sum(), 1 / (weight**2).sum()
    found = (
        cells.lazy()
        .drop_nulls(filling)
        .with_columns(weight=1 / pl.len().over(*_VALUE, "prompt_id"))
        .with_columns(weight / weight.sum().over(_VALUE))
        .group_by(*_VALUE, unit)
        .agg(weight.sum(), (mean / weight.sum()).alias(filling), noise=(weight**2 / size).sum())
        .group_by(_VALUE)
        .agg(
            mean=mean.clip(0, 1).round(DIGITS),
            squares=units**2 * ((weight * (share - mean)) ** 2).sum(),
            questions=units,
            trials=1 / pl.sum("noise"),
        )
        .collect()
    )
    aligned = values.select(_VALUE).join(found, _VALUE, "left", maintain_order="left").fill_null(0)
    return Moments(*(aligned[field].to_numpy() for field in Moments._fields))
