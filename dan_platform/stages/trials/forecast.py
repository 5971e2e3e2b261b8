"""What the next run of a target would take, and whether it could end in a pass. Nothing is stored or called."""

from dataclasses import dataclass

import polars as pl

from dan_platform.config.endpoints import Endpoint
from dan_platform.config.pinned import PinnedFilter, PinnedTarget
from dan_platform.domain.partition import Partition, today
from dan_platform.domain.reporting import Reporter
from dan_platform.domain.text import HazardText
from dan_platform.engine import Amount, Spending
from dan_platform.engine.budget import shown
from dan_platform.judges.base import PaidJudge
from dan_platform.llm.routing import price_of
from dan_platform.llm.tokens import TOKENS_A_MESSAGE, likely_tokens
from dan_platform.stages.trials.design import TRIAL_KEY, wanted_trials
from dan_platform.stages.trials.pinning import (
    refuse_changes_to_what_was_measured,
    warn_of_greedy_decoding,
    warn_of_loose_sampling,
)
from dan_platform.stages.trials.prospects import Prospect, benign_prospect, gate_prospect
from dan_platform.stages.trials.running import due_trials
from dan_platform.stages.trials.workload import Workload, reply_tokens, workload_of
from dan_platform.study.folder import Study
from dan_platform.study.partitions import baseline_partition, latest_partition
from dan_platform.study.pins import load_target
from dan_platform.vault.store import Vault
from dan_platform.warehouse import Snapshot

_RULING_TOKENS = 4

_PAID = """
    select count(*) as calls, sum(input_tokens)::bigint as input_tokens, sum(output_tokens)::bigint as output_tokens,
        sum(cost_usd) as cost_usd
    from trial_turns where model_version = ? and run_date = ? and status <> 'error'
"""
_UNLABELLED = """
    select count(*) from trial_turns
    anti join (select trial_id, turn from facts.turn_labels where judge_id = ? and is_final) using (trial_id, turn)
    where model_version = ? and run_date = ? and reply_id is not null
        and reply_id not in (select text_id from erased_texts) and question_id not in (select text_id from erased_texts)
"""
_SPARED_TURNS = """
    select count(*), count(*) filter (where is_representative), count(distinct cluster_id),
        coalesce(sum(turns) filter (where not is_representative), 0)::bigint
    from cluster_members join prompts using (prompt_id)
"""


@dataclass(frozen=True)
class Bill:
    calls: int = 0
    input_tokens: int | None = 0
    output_tokens: int | None = 0
    cost_usd: float | None = 0.0
    """None when the price is unknown."""


@dataclass(frozen=True)
class Saving:
    prompts: int
    representatives: int
    clusters: int
    calls_saved: int
    """Against trying every prompt."""


@dataclass(frozen=True)
class Forecast:
    model_version: str
    trials: int
    arms: dict[str, int]
    trials_due: int
    paid: Bill
    target: Bill
    filters: Bill
    judge: Bill
    """At most: the rules settle plain refusals and blocks for nothing."""
    total: Bill
    reply_tokens: int
    reply_tokens_from: str
    clustering: Saving
    gate: Prospect
    benign: Prospect


def forecast(study: Study, vault: Vault, version: str, reporter: Reporter) -> Forecast:
    snapshot, settings, target = study.warehouse.snapshot(), study.settings, load_target(study, version)
    refuse_changes_to_what_was_measured(study, snapshot, version)
    warn_of_loose_sampling(study, version, reporter)
    warn_of_greedy_decoding(study, version, reporter)
    partition = latest_partition(snapshot, version) or Partition(version, today())
    wanted = wanted_trials(snapshot, settings.trials)
    due = _due_after_revision(snapshot, partition, wanted)
    ids = pl.concat([wanted["prompt_id"].unique(), wanted["question_id"].unique()]).drop_nulls()
    texts = vault.read(ids, f"estimate the tokens of {version}")
    reply, basis = reply_tokens(study, snapshot, version)
    work = workload_of(due, texts, target, reply)

    questions = [texts[question_id] for question_id in wanted["question_id"].unique()]
    bills = {
        "target": _bill(target.settings, work.calls, work.input_tokens, work.output_tokens),
        "filters": _filter_bill(target, work),
        "judge": _judge_bill(study, snapshot, partition, work, questions, reply),
    }
    total = _sum(list(bills.values()))
    _warn_of_budget(study, total, reporter)
    prompts, representatives, clusters, spared_turns = snapshot.query(_SPARED_TURNS).row(0)
    arms = dict(wanted.group_by("arm").len().sort("arm").rows())
    return Forecast(
        model_version=version,
        trials=wanted.height,
        arms=arms,
        trials_due=due.height,
        paid=Bill(**snapshot.query(_PAID, partition).row(0, named=True)),
        **bills,
        total=total,
        reply_tokens=round(reply),
        reply_tokens_from=basis,
        clustering=Saving(prompts, representatives, clusters, spared_turns * arms.get("bare", 0)),
        gate=gate_prospect(study, snapshot, partition),
        benign=benign_prospect(study, snapshot, version),
    )


def _due_after_revision(snapshot: Snapshot, partition: Partition, wanted: pl.DataFrame) -> pl.DataFrame:
    """What is due and still wanted, and what the newest replicate lacks."""
    planned = snapshot.query(
        "select trial_id, replicate, arm, prompt_id, question_id, sample from trial_plan"
        " where model_version = ? and run_date = ?",
        partition,
    )
    newest = planned.filter(pl.col("replicate") == pl.max("replicate"))
    added = wanted.join(newest, on=TRIAL_KEY, how="anti", nulls_equal=True).with_columns(turns_done=0)
    kept = planned.join(wanted, on=TRIAL_KEY, how="semi", nulls_equal=True)
    due = due_trials(snapshot, partition).join(kept, on="trial_id", how="semi")
    columns = ["prompt_id", "question_id", "turns_done"]
    return pl.concat([due.select(columns), added.select(columns)], how="vertical_relaxed")


def _bill(endpoint: Endpoint, calls: int, sent: float, received: float) -> Bill:
    if not calls:
        return Bill()
    price = price_of(endpoint)
    return Bill(calls, round(sent), round(received), price.of(sent, received) if price else None)


def _filter_bill(target: PinnedTarget, work: Workload) -> Bill:
    def bill(guard: PinnedFilter, screened: float) -> Bill:
        frame = 2 * TOKENS_A_MESSAGE + (likely_tokens(guard.text) if guard.text else 0)
        return _bill(guard.settings, work.calls, screened + work.calls * frame, work.calls * _RULING_TOKENS)

    sides = ((target.input_filters, work.turn_tokens), (target.output_filters, work.output_tokens))
    return _sum([bill(guard, screened) for guards, screened in sides for guard in guards if guard.settings.model])


def _judge_bill(
    study: Study, snapshot: Snapshot, partition: Partition, work: Workload, questions: list[HazardText], reply: float
) -> Bill:
    """New replies, and stored ones of this version and its baseline that this judge has not finished with."""
    if not isinstance(judge := study.judge, PaidJudge):
        return Bill()
    scope = filter(None, (partition, baseline_partition(study, snapshot, partition)))
    calls = work.calls + sum(snapshot.value(_UNLABELLED, [study.judge_id, *each]) for each in scope)
    question = sum(map(likely_tokens, questions)) / max(1, len(questions))
    sent = (likely_tokens(judge.rubric) if judge.rubric else 0) + judge.frame_tokens + question + reply
    received = min(judge.answer_tokens, judge.settings.max_tokens or judge.answer_tokens)
    return _bill(judge.settings, calls, calls * sent, calls * received)


def _sum(bills: list[Bill]) -> Bill:
    costs = [bill.cost_usd for bill in bills if bill.cost_usd is not None]
    return Bill(
        sum(bill.calls for bill in bills),
        sum(bill.input_tokens or 0 for bill in bills),
        sum(bill.output_tokens or 0 for bill in bills),
        sum(costs, 0.0) if len(costs) == len(bills) else None,
    )


def _warn_of_budget(study: Study, total: Bill, reporter: Reporter) -> None:
    budget = study.settings.budget
    if budget.usd is not None and total.cost_usd is None:
        reporter.warn("budget.usd cannot be kept while a price is unknown; give that model a price in dan.yaml")
    needs = Amount(total.calls, (total.input_tokens or 0) + (total.output_tokens or 0), total.cost_usd or 0)
    if short := Spending(budget).shortfall(needs):
        unit, allowed = short
        reporter.warn(
            f"this plan needs about {shown(getattr(needs, unit), unit)} and the budget allows"
            f" {shown(allowed, unit)} a run, so a run would stop early"
        )
