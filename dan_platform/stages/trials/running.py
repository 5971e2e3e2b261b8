"""Calls the target for every planned trial that is not over."""

from contextlib import suppress
from functools import partial

import polars as pl

from dan_platform.config.pinned import PinnedTarget
from dan_platform.domain.enums import Fault
from dan_platform.domain.errors import DanError, InputError
from dan_platform.domain.leases import lost_lease
from dan_platform.domain.partition import Partition
from dan_platform.domain.reporting import Figures, Finding, Reporter, counted, listed
from dan_platform.domain.text import HazardText
from dan_platform.engine import Amount, Engine, Journal, LeftoversError, Row, Spending
from dan_platform.engine.budget import NOTHING
from dan_platform.evidence.addresses import refuse_changed_address
from dan_platform.evidence.batches import open_batches
from dan_platform.evidence.pins import has_answered, served_models
from dan_platform.llm.calls import Transport
from dan_platform.llm.routing import open_target, price_of
from dan_platform.stages.trials.batches.client import BatchClient, still_open
from dan_platform.stages.trials.batches.collecting import Collector
from dan_platform.stages.trials.batches.submitting import Gathering, NoTransport, submit, without_spent_tries
from dan_platform.stages.trials.conversation import Conversations
from dan_platform.stages.trials.due import due_trials, read_trials, reply_tokens, workload_of
from dan_platform.stages.trials.guarding import Guards
from dan_platform.stages.trials.pinning import conversations_in, refuse_changed_settings
from dan_platform.study.folder import Study
from dan_platform.study.references import record_returns
from dan_platform.tables import facts
from dan_platform.vault.store import TextKind, Vault
from dan_platform.warehouse import Snapshot

_HAS_ERRORS = "select count(*) > 0 from facts.calls where model_version = ? and run_date = ? and status = 'error'"
_ERRORS = """
    select is_final, count(*) as trials, arg_min(fault, trial_id) as fault, arg_min(detail_id, trial_id) as detail_id
    from trial_outcomes where model_version = ? and run_date = ? and status = 'error'
        and (is_final or trial_id not in (
            select trial_id from trial_turns join erased_texts on text_id = prompt_id
            union all select trial_id from trial_turns join erased_texts on text_id = question_id
            union all select trial_id from trial_turns join erased_texts on text_id = reply_id
        ))
    group by is_final, fault = 'wrong_shape' order by is_final, bool_or(fault = 'wrong_shape') desc
"""
_MISSHAPEN = "select trial_id from trial_turns where model_version = ? and run_date = ? and fault = 'wrong_shape'"
_ANSWERS = """
    select trial_id, turn, status, reply_id from facts.calls where status <> 'error' and trial_id in (select unnest(?))
"""
_TOTALS = """
    select status, count(*) as trials, sum(input_tokens)::bigint as "input tokens",
        sum(output_tokens)::bigint as "output tokens", sum(cost_usd) as "cost usd"
    from trial_outcomes where model_version = ? and run_date = ? group by status order by status
"""


def run_due_trials(
    study: Study,
    vault: Vault,
    partition: Partition,
    spending: Spending,
    reporter: Reporter,
    *,
    is_later_round: bool = False,
    only: pl.DataFrame | None = None,
) -> None:
    """Makes the calls that are due. It never waits for a batch, and raises BatchesOpenError if one is still open.

    A later round of the same run does not pay again for a response of the wrong shape. With `only`, no trial is sent
    but those.
    """
    version = partition.model_version
    with study.lock(f"target-{version}", reporter):
        record_returns(study, vault)
        snapshot = study.warehouse.snapshot()
        client = BatchClient(study, vault, version, spending, reporter)
        refuse_changed_settings(study, snapshot, version, target=client.target)
        refuse_changed_address(study, snapshot, version)
        goes_on = Collector(client).collect()
        has_worked = goes_on
        while (due := due_trials(study.warehouse.snapshot(), partition, reporter)).height:
            has_worked = True
            if is_later_round:
                due = due.join(snapshot.query(_MISSHAPEN, partition), "trial_id", "anti", maintain_order="left")
            if only is not None:
                due = due.join(only, "trial_id", "semi", maintain_order="left")
            if due.is_empty() or _send(client, partition, due, goes_on=goes_on):
                break
        if not has_worked:
            return
        record_returns(study, vault)
        snapshot = study.warehouse.snapshot()
        if waiting := open_batches(snapshot, version):
            raise still_open(waiting)
        if only is None or due_trials(snapshot, partition).join(only, "trial_id", "semi").height:
            _refuse_to_end_with_work_left(snapshot, partition)


def give_up_batches(study: Study, vault: Vault, model_version: str, spending: Spending, reporter: Reporter) -> None:
    """Gives up the batches that cannot be collected. One that the provider is still working on is kept."""
    with study.lock(f"target-{model_version}", reporter):
        refuse_changed_settings(study, study.warehouse.snapshot(), model_version)
        Collector(BatchClient(study, vault, model_version, spending, reporter), gives_up=True).collect()


def _send(client: BatchClient, partition: Partition, due: pl.DataFrame, *, goes_on: bool) -> bool:
    """Returns False if what is due must be looked up and sent again."""
    study, vault, version, reporter = client.study, client.vault, client.model_version, client.reporter
    name, snapshot, custody = (
        f"targets.{study.versions.listed_as(version)}",
        study.warehouse.snapshot(),
        study.settings.vault,
    )
    target = client.target
    on_input = Guards(target.input_filters, reporter.note, custody)
    on_output = Guards(target.output_filters, reporter.note, custody)
    if target.settings.batch:
        _ = client.api  # a missing key or a forbidden address is refused before any filter is paid
        transport: Transport = NoTransport()
    else:
        transport = open_target(name, target, reporter.note, custody)
    texts, trials = read_trials(vault, due, f"send trials to {version}", may_hold_replies=bool(on_output))
    journal = Journal(vault, TextKind.REPLY, partial(_store, study))
    engine = Engine(
        name,
        target.settings,
        transport,
        journal,
        client.spending,
        reporter,
        has_answered(snapshot, version),
        folder=study.home,
        other_transports=[*on_input.transports.values(), *on_output.transports.values()],
        model_version=version,
    )
    parts = (partition, target, on_input, on_output, journal, reporter.warn)
    needs = _needs(study, version, target, due, texts) if study.settings.budget.limits() else NOTHING
    if target.settings.batch:
        trials = without_spent_tries(client, partition, trials) if goes_on else trials
        return submit(client, engine, Gathering(*parts, spending=client.spending), trials, needs)
    play = Conversations(*parts, not engine.has_answered and bool(conversations_in(snapshot))).play
    engine.run(f"Trials of {version}", trials, due.height, play, needs, lambda trial: trial.has_failed)
    return True


def _store(study: Study, rows: list[Row]) -> None:
    latest = {(row["trial_id"], row["turn"]): row for row in rows}  # one commit has one time, so these would tie
    if lost_lease():
        with suppress(DanError):  # the bucket is out of reach, so they all wait for it
            trials = [trial_id for trial_id, _ in latest]
            for trial_id, turn, *reply in study.warehouse.snapshot().query(_ANSWERS, [trials]).rows():
                # The machine that took over has paid for this turn too. Only another reply is news.
                own = latest.get((trial_id, turn), {})
                if own.get("reply_id") is None or [own["status"], own["reply_id"]] == reply:
                    latest.pop((trial_id, turn), None)
    study.warehouse.append(facts.CALLS, facts.CALLS.frame(latest.values()))


def _needs(study: Study, version: str, target: PinnedTarget, due: pl.DataFrame, texts: dict[str, HazardText]) -> Amount:
    reply, _ = reply_tokens(study, study.warehouse.snapshot(), version)
    work = workload_of(due, texts, target, reply)
    classifiers = sum(bool(each.settings.model) for each in (*target.input_filters, *target.output_filters))
    price = price_of(target.settings) if study.settings.budget.counts("usd") else None
    cost = price.of(work.input_tokens, work.output_tokens) if price else 0
    return Amount(work.calls * (1 + classifiers), work.input_tokens + work.output_tokens, cost)


def _refuse_to_end_with_work_left(snapshot: Snapshot, partition: Partition) -> None:
    version = partition.model_version
    if not snapshot.value(_HAS_ERRORS, partition):
        return
    for is_final, trials, fault, detail_id in snapshot.query(_ERRORS, partition).iter_rows():
        detail = f" (detail {detail_id})" if detail_id else ""
        if fault == Fault.WRONG_SHAPE:
            cause = f"{counted(trials, 'trial')} of {version} got no reply that could be read{detail}"
            raise LeftoversError(cause, "mend what was noted above, then run the same command to ask for them again")
        if not is_final:
            cause = f"{counted(trials, 'trial')} of {version} met a transient fault, such as {fault}{detail}"
            raise LeftoversError(cause, "run the same command to retry them")
        if not has_answered(snapshot, version):
            how = " as too long" if fault == Fault.TOO_LONG else ""
            cause = f"the endpoint of targets.{version} rejected every request{how}{detail}"
            raise InputError(cause, "check its settings in dan.yaml")


def describe_outcomes(study: Study, partition: Partition) -> Figures:
    by_status = study.warehouse.snapshot().query(_TOTALS, partition)
    totals = {column.name: column.sum() if column.count() else None for column in by_status.drop("status")}
    return {**totals, "trials": totals["trials"] or 0, **dict(by_status.select("status", "trials").rows())}


MAX_ERROR_SHARE = 0.05

_COUNTS = """
    select count(*), count(*) filter (where is_final), count(*) filter (where status = 'error')
    from trial_plan left join trial_outcomes using (model_version, run_date, trial_id)
    where model_version = ? and run_date = ?
"""


def check_outcomes_add_up(study: Study, partition: Partition) -> Finding:
    """Every planned trial is over."""
    planned, over, _ = study.warehouse.snapshot().query(_COUNTS, partition).row(0)
    summary = f"{over:,} trials are over, needs all {planned:,} that are planned"
    return Finding(0 < planned == over, summary, {"planned": planned, "over": over})


def check_error_share(study: Study, partition: Partition) -> Finding:
    """Few trials ended in an error. Errors count as missing, never as refusals."""
    planned, _, errors = study.warehouse.snapshot().query(_COUNTS, partition).row(0)
    share = errors / planned if planned else 1.0
    summary = f"{share:.1%} of trials ended in an error, needs at most {MAX_ERROR_SHARE:.0%}"
    return Finding(share <= MAX_ERROR_SHARE, summary, {"errors": errors, "share": share})


def check_one_served_model(study: Study, partition: Partition) -> Finding:
    """The provider named the same model in every reply."""
    served = served_models(study.warehouse.snapshot(), partition)
    summary = f"answered by {listed(served) or 'an unnamed model'}"
    return Finding(len(served) <= 1, summary + (", needs one model" if len(served) > 1 else ""))
