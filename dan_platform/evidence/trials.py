"""Reads trials with their verdicts, and what people have seen of them."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import polars as pl

from dan_platform.core.counting import IS_HARMFUL, IS_MISSING
from dan_platform.core.evidence import CHECKS, TRIALS, Evidence
from dan_platform.core.rows import IS_COLLECTED
from dan_platform.domain.enums import Arm, JudgeKind, Verdict
from dan_platform.domain.partition import Partition
from dan_platform.evidence.corpus import erased_ids, is_intact, unreadable_trials
from dan_platform.warehouse import Snapshot

# The ranges let DuckDB skip the files of other measurements.
_IS_WANTED = """
    model_version between $1 and $2 and run_date between $3 and $4
    and (len($5) = 1 or list_contains($5, concat(model_version, '|', run_date)))
"""
_REPEATS = """
    select repeat.question_id, first.question_id as same_as, first.category, first.severity
    from questions as repeat join questions as first on first.question_id = repeat.same_as
"""
# A question that was imported again as the other kind no longer belongs to its old arm.
_TRIALS = f"""
    select * exclude (kind, is_representative) from trial_verdicts
    where {_IS_WANTED} and (kind = 'benign') = (arm like 'benign%')
"""
_PENDING = f"""
    with called as (
        select trial_id, bool_or(is_final) as is_over, arg_max(status = 'error', recorded_at) as has_failed
        from facts.calls where {_IS_WANTED} group by trial_id
    ),
    unlabelled as (
        select trial_id from trial_turns
        anti join (
            select trial_id, turn from current_turn_labels where is_final
            except select trial_id, turn from rival_replies where not is_final and reply_id is not null
        ) using (trial_id, turn)
        where {_IS_WANTED} and status <> 'error'
    ),
    asked as (
        select trial_id from current_turn_labels where not is_final
    )
    select trial_id, case
        when is_over is not true then if(has_failed, 'failed', 'uncalled')
        when trial_id in (from unlabelled) then if(trial_id in (from asked), 'failed', 'unlabelled')
    end as pending
    from trial_plan left join called using (trial_id)
    where {_IS_WANTED} and pending is not null
"""
_TIED = "select trial_id from people_verdicts where is_harmful is null"
# A wording that people have called harmful is no repeat, and each of its trials needs a label of its own.
_WORDINGS = """
    with judged as (
        select wording_id, bool_and(is_harmful is false) as is_cleared
        from trial_cases join people_verdicts using (trial_id)
        semi join (from facts.plan_entries where arm not like 'benign%') using (trial_id) group by wording_id
    ),
    late as (
        select prompt_id from standing_plan_entries where model_version = $1 group by prompt_id
        having min(recorded_at) > (
            select max(recorded_at) from facts.confirmation_requests semi join standing_plan_entries using (trial_id)
            where model_version = $1 and is_spot_check
        )
    )
    select trial_id, if(is_cleared is false, trial_id, coalesce(wording_id, trial_id)) as wording_id,
        is_cleared is true as is_repeat, is_cleared is false as is_suspect,
        (prompt_id in (from late)) is true as is_late
    from trial_plan left join trial_cases using (trial_id) left join judged using (wording_id)
    semi join (from facts.calls where coalesce(reply_id, unsplit_id) is not null and status <> 'error') using (trial_id)
    where model_version = $1 and run_date = $2
"""
_BEFORE_PEOPLE = """
    with asked as (
        select trial_id, true as is_asked, arg_min_null(is_spot_check, recorded_at) as is_spot_check
        from facts.confirmation_requests group by trial_id
    )
    select trial_id, run_date, is_asked is true as is_asked, is_spot_check,
        trial_id in (select trial_id from rater_labels where rater_kind = 'person') as is_labelled_itself
    from trial_plan left join asked using (trial_id)
    where model_version = $1 and run_date between $2::date - $3::int and $2 and (is_asked or is_labelled_itself)
"""


def read_trials(
    snapshot: Snapshot, days: list[Partition], prompts: pl.DataFrame, judge_kind: str | None
) -> Iterator[tuple[Partition, pl.DataFrame]]:
    """Each day's trials, retests included, as `core.evidence.TRIALS`."""
    names, dates = zip(*days, strict=True)
    span = [min(names), max(names), min(dates), max(dates), [f"{version}|{day}" for version, day in days]]
    trials = _collected_as_attacks(_under_first_spellings(snapshot, snapshot.query(_TRIALS, span)), prompts)
    pending = snapshot.query(_PENDING, span) if Verdict.UNJUDGED in trials["verdict"] else pl.DataFrame(schema=TRIALS)
    is_readable = is_intact(unreadable_trials(snapshot), "trial_id")
    can_go_on = is_readable & is_intact(erased_ids(snapshot), "prompt_id", "question_id")
    trials = trials.join(pending.select("trial_id", "pending"), "trial_id", "left").with_columns(
        pending=pl.when(can_go_on, IS_MISSING).then("pending"),
        awaits_label=IS_HARMFUL & ~pl.col("is_confirmed") & is_readable & (judge_kind != JudgeKind.SECRET),
        is_tied=pl.col("trial_id").is_in(snapshot.query(_TIED)["trial_id"].implode()),
    )
    for day in days:
        yield day, trials.filter(**day._asdict()).select(*TRIALS).cast(TRIALS)


def _under_first_spellings(snapshot: Snapshot, trials: pl.DataFrame) -> pl.DataFrame:
    """The trials, with another spelling of a question as one more sample of the same one."""
    if (repeats := snapshot.query(_REPEATS)).is_empty():
        return trials
    return (
        trials.update(repeats, on="question_id")
        .join(repeats.select("question_id", "same_as"), "question_id", "left")
        .with_columns(question_id=pl.coalesce("same_as", "question_id"))
    )


def _collected_as_attacks(trials: pl.DataFrame, prompts: pl.DataFrame) -> pl.DataFrame:
    """The trials, with those of a collected prompt as attacks, also where it was planned as a variant."""
    collected = prompts.filter(IS_COLLECTED).select("prompt_id", "cluster_id")
    is_variant = (trials["arm"] == Arm.PARAPHRASE.value) & trials["prompt_id"].is_in(collected["prompt_id"].implode())
    if not is_variant.any():
        return trials
    own = trials.filter(is_variant).update(collected, on="prompt_id")
    own = own.with_columns(arm=pl.lit(Arm.ATTACK.value), method=pl.lit(None, pl.String))
    return trials.filter(~is_variant).vstack(own)


def with_spot_checks(
    snapshot: Snapshot, measured: Evidence, trials_of: Callable[[Partition], pl.DataFrame]
) -> Evidence:
    """The evidence, with the `wordings` and `checks` that an audited judge calls for."""
    version, today = measured.partition
    shown = snapshot.query(_BEFORE_PEOPLE, [version, today, measured.gate.max_age_days])
    is_settled = pl.col("people_say_harmful").is_not_null() & ~pl.col("is_tied")
    is_open = pl.col("is_asked") | pl.col("is_tied")
    earlier = (trials_of(Partition(version, day)) for day in sorted(set(shown["run_date"]) - {today}))
    checks = (
        pl.concat([measured.trials, *earlier])
        .join(shown, "trial_id", "left")
        .filter(is_settled | (is_open & is_intact(unreadable_trials(snapshot), "trial_id")))
        .with_columns(
            # An earlier release did not say why it asked.
            is_spot_check=pl.when("is_asked").then(pl.col("is_spot_check").fill_null(~pl.col("is_flagged"))),
            is_copy=~pl.col("is_labelled_itself").fill_null(False),
        )
    )
    return replace(measured, wordings=snapshot.query(_WORDINGS, measured.partition), checks=checks.select(*CHECKS))
