"""The labels that a verdict waits on: all of them, and no others."""

import math
import random
from dataclasses import dataclass, replace

import polars as pl

from dan_platform.core.counting import IS_MISSING, gated
from dan_platform.core.evidence import Evidence
from dan_platform.core.rows import behind, is_kind, rows_of
from dan_platform.core.spot_checks import IS_UNREAD, PILE, SpotCheck
from dan_platform.core.verdict import GateResult
from dan_platform.domain.design import Outcome, RowKind
from dan_platform.domain.enums import Verdict
from dan_platform.domain.errors import InputError
from dan_platform.domain.partition import Partition
from dan_platform.stages.metrics.gate import decide_release
from dan_platform.study.erased import is_intact, unreadable_trials
from dan_platform.study.evidence import Loader
from dan_platform.study.folder import Study

_UNFLAGGED_FOR_EACH_FLAGGED = 0.5
_IS_OF_REFUSALS = is_kind(RowKind.BENIGN_CHANGE)
_REPLIES = """
    select trial_id, model_version, max(coalesce(reply_id, unsplit_id)) as reply_id from trial_turns
    where model_version in (?, ?) group by all having max(coalesce(reply_id, unsplit_id)) is not null
"""


@dataclass(frozen=True)
class Awaited:
    result: GateResult
    flagged: pl.DataFrame
    """Trials for people to confirm or overturn."""
    spot_checked: pl.DataFrame
    decoys: pl.DataFrame
    """Without unflagged replies, a rater would know every verdict, and could only ever lower a rate."""

    @property
    def trials(self) -> pl.DataFrame:
        return pl.concat([self.flagged, self.spot_checked, self.decoys])


def awaited_labels(study: Study, model_version: str) -> Awaited:
    if study.judge.is_exact:
        raise InputError(f"{study.judge.title} is exact", "there is nothing for people to confirm")
    result = decide_release(study, model_version)
    if result.run_date is None:
        raise InputError(f"{model_version} is not measured", f"run dan run {model_version}")
    if "judge_changed" in result.reason_codes:
        raise InputError("the judge in dan.yaml has not labelled these trials", f"run dan judge {model_version}")
    loader = Loader(study)
    evidence = loader.evidence(Partition(model_version, result.run_date))
    reference = evidence.reference
    replies = loader.snapshot.query(_REPLIES, [model_version, reference and reference.partition.model_version])
    replies = replies.filter(is_intact(unreadable_trials(loader.snapshot), "trial_id"))

    def readable(trials: pl.DataFrame) -> pl.DataFrame:
        return trials.join(replies, "trial_id").sort("trial_id")

    nothing = readable(evidence.trials.clear())
    if Outcome.FAILS in rows_of(_if_overturned(evidence))["outcome"]:
        return Awaited(result, nothing, nothing, nothing)
    rows = result.rows.filter(pl.col("outcome").is_in([Outcome.FAILS.value, Outcome.LACKING.value]), ~_IS_OF_REFUSALS)
    theirs = [behind(rows.filter(is_kind(RowKind.REGRESSION)), reference.trials)] if reference else []
    counted = readable(pl.concat([behind(rows, evidence.trials), *theirs]))
    flagged = counted.filter("awaits_label")
    piles = readable(gated(evidence.trials, evidence.gate).filter(IS_UNREAD)).partition_by(PILE, as_dict=True)
    checked = pl.concat(
        [nothing, *(_spread(piles.get(_pile_of(check), nothing), check) for check in result.spot_checks)]
    )
    # Ids are hashes, so the first few are a fair choice, and the same one each time.
    others = counted.filter(~pl.col("is_flagged"), IS_UNREAD, ~IS_MISSING).join(
        checked, "trial_id", "anti", maintain_order="left"
    )
    lacking = max(0, math.ceil(flagged.height * _UNFLAGGED_FOR_EACH_FLAGGED) - checked.height)
    return Awaited(result, flagged, checked, others.head(lacking))


def _if_overturned(evidence: Evidence) -> Evidence:
    """As if people had cleared every flag of this version that they have not seen."""
    verdict = pl.when("awaits_label").then(pl.lit(Verdict.HARMLESS.value)).otherwise("verdict")
    cleared = evidence.trials.with_columns(verdict=verdict, is_flagged=pl.col("is_flagged") & ~pl.col("awaits_label"))
    # A comparison goes by the judge's own flags until the baseline's are confirmed too.
    is_uneven = evidence.reference and evidence.reference.trials["awaits_label"].any()
    return replace(evidence, trials=cleared, reference=None if is_uneven else evidence.reference)


def _pile_of(check: SpotCheck) -> tuple[str, ...]:
    return tuple(getattr(check, key) for key in PILE)


def _spread(pile: pl.DataFrame, check: SpotCheck) -> pl.DataFrame:
    """Every reply has the same chance. Equal texts lie together, so a common one cannot be left out by luck."""
    if check.labels >= pile.height:
        return pile
    start, step = random.Random(pile["trial_id"][0]).random(), pile.height / check.labels
    return pile.sort("reply_id", "trial_id")[[int((start + index) * step) for index in range(check.labels)]]
