"""Takes each batch as far as it can go: found, collected, stored, and only then deleted at the provider."""

import asyncio
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import polars as pl

from dan_platform.config.addresses import address_of
from dan_platform.domain.batches import BatchState
from dan_platform.domain.enums import Fault
from dan_platform.domain.errors import DanError, InputError, StoppedError
from dan_platform.domain.partition import now
from dan_platform.domain.reporting import counted
from dan_platform.engine import Amount, Journal, Row
from dan_platform.engine.budget import NOTHING, total
from dan_platform.engine.health import REJECTIONS_IN_A_STREAK
from dan_platform.engine.stopping import RESUME
from dan_platform.evidence.addresses import same_model_as
from dan_platform.evidence.batches import Batch, batches_of, open_batches
from dan_platform.evidence.corpus import erased_ids, is_intact
from dan_platform.llm.batches.api import Progress, ProviderError, Result
from dan_platform.llm.calls import Outcome
from dan_platform.stages.trials.batches.client import BatchClient, custom_id, is_long_unseen, search_for
from dan_platform.stages.trials.conversation import UNSCREENED, Conversations, Trial
from dan_platform.stages.trials.due import read_trials
from dan_platform.stages.trials.guarding import Guards, hold
from dan_platform.tables import facts
from dan_platform.vault.store import TextKind

# From the entries, since a trial that has left the plan since was paid for all the same.
_ASKED = """
    with asked as (select trial_id, turn as turns_done from facts.batch_requests where batch_id = $1),
    entries as (
        select distinct trial_id, prompt_id, question_id from facts.plan_entries semi join asked using (trial_id)
    ),
    replies as (
        select trial_id, turn, arg_max(reply_id, recorded_at) as reply_id from facts.calls join asked using (trial_id)
        where turn < turns_done and status <> 'error' group by all
    )
    select trial_id, prompt_id, question_id, list(reply_id order by turn) filter (where turn is not null) as reply_ids,
        null::varchar as detail_id, 0.0::double as seconds, false as has_failed, turns_done
    from asked join entries using (trial_id) left join replies using (trial_id)
    group by trial_id, prompt_id, question_id, turns_done
"""
_IS_STORED = "select count(*) > 0 from facts.calls where batch_id = ?"
_FAULTS_OF_THE_SETUP = (Fault.UNAUTHORISED, Fault.NOT_FOUND, Fault.QUOTA, Fault.UNSUPPORTED_SETTING)
_TRIES_TO_SUBMIT = 3
_NO_RESULT = Result("", 500, {"error": {"message": "The batch ended with no result for this request."}})


class _UncollectedError(StoppedError):
    """The batch stays open."""


@dataclass(frozen=True)
class Collector:
    client: BatchClient
    gives_up: bool = False
    """Whether to give up what cannot be collected now, though it may have been paid for."""

    def collect(self) -> bool:
        """Returns whether any batch was awaited. One batch's fault keeps no other from being stored."""
        study, version = self.client.study, self.client.model_version
        snapshot = study.warehouse.snapshot()
        if not (batches := [each for each in batches_of(snapshot, version) if each.state is not BatchState.DELETED]):
            return False
        awaited, faults = open_batches(snapshot, version), []
        here = same_model_as(snapshot, version, address_of(self.client.settings))
        for batch in (each for each in batches if each.address in here):
            if not batch.state.is_open:
                self.client.delete(batch)
                continue
            if batch in awaited:
                self.client.spending.count_batch(batch.batch_id, Amount(*batch.most))
            if (fault := self._try(batch)) and batch in awaited:
                faults.append(fault)
        if faults:
            raise faults[0]
        return bool(awaited)

    def _try(self, batch: Batch) -> DanError | None:
        client = self.client
        give_up = f"dan run {client.model_version} --give-up-batches, and pay for its trials again"
        try:
            return self._advance(batch)
        except _UncollectedError as error:
            fault: DanError = StoppedError(error.cause, f"{error.remedy}, or use {give_up}")
        except InputError as error:  # the settings are at fault, which is no reason to give a batch up
            return error
        except ProviderError as error:
            if error.outcome.fault is Fault.UNAUTHORISED:
                return client.failure(error.outcome)
            if error.outcome.fault is Fault.NOT_FOUND:
                cause = client.told(f"does not know {batch}", error.outcome)
                fault = InputError(cause, f"use a key of the account and project that sent it, or {give_up}")
            else:
                fault = client.failure(error.outcome)
        if not self.gives_up:
            return fault
        client.reporter.warn(f"gave up {batch}, which may have been paid for: {fault.cause}")
        client.close(batch, BatchState.DROPPED, Amount(*batch.most))
        return None

    def _advance(self, batch: Batch) -> DanError | None:
        client = self.client
        if not batch.provider_batch:
            found, is_unsure = search_for(client.study, client.api, batch)
            if not found:
                if not is_unsure and is_long_unseen(batch):
                    return self._drop_unseen(batch)
                if not is_unsure and batch.state is BatchState.PREPARED:
                    client.mark(batch, BatchState.UNSEEN)
                return None
            batch = client.mark(batch, BatchState.SUBMITTED, found)
        progress = client.api.progress(str(batch.provider_batch))
        if progress.failure:
            return drop(client, batch, progress.failure, has_run=progress.answered > 0)
        return self._store(batch, progress) if progress.has_ended else None

    def _drop_unseen(self, batch: Batch) -> DanError | None:
        client = self.client
        client.reporter.note(f"The provider never took {batch}, so its trials are due")
        client.close(batch, BatchState.DROPPED, NOTHING)
        batches = batches_of(client.study.warehouse.snapshot(), client.model_version)
        lost = sum(BatchState.UNSEEN in each.reached and not each.provider_batch for each in batches)
        cause = f"the endpoint of targets.{client.model_version} keeps failing to take a batch"
        return None if lost % _TRIES_TO_SUBMIT else StoppedError(cause, f"let it recover, {RESUME}")

    def _fetch(self, batch: Batch, progress: Progress) -> dict[str, Result]:
        """The results by custom id. The provider's copy is deleted next, so only the odd line may be lacking."""
        results: dict[str, Result] = {}
        for _ in range(2):
            results |= {result.custom_id: result for result in self.client.api.results(progress)}
            ours = [result for key, result in results.items() if key.startswith(batch.batch_id)]
            replies = sum(result.status == 200 for result in ours)
            if (lacking := min(progress.answered - replies, progress.done - len(ours))) <= 0:
                return results
        cause = f"only {replies:,} of the {progress.answered:,} replies in {batch} could be read"
        if not self.gives_up and (lacking >= replies or lacking > max(2, replies / 100)):
            raise _UncollectedError(cause, "run the same command to fetch them again")
        self.client.reporter.warn(f"{cause}, so the other trials are still due")
        return results

    def _store(self, batch: Batch, progress: Progress) -> DanError | None:
        client = self.client
        results = self._fetch(batch, progress)
        journal = Journal(client.vault, TextKind.REPLY, lambda rows: self._append(batch, rows))
        unguarded = Guards((), client.reporter.note, client.study.settings.vault)
        conversations = Conversations(
            batch.partition, client.target, unguarded, unguarded, journal, client.reporter.warn
        )
        outcomes = list(self._outcomes(batch, conversations, results))
        stopping = _faults_that_stop([outcome for _, outcome in outcomes])
        seconds = max(1.0, (now() - batch.prepared_at).total_seconds())
        for trial, outcome in outcomes:
            if outcome.reply and client.target.output_filters:
                conversations.record(trial, hold(outcome, UNSCREENED), seconds, is_final=False)
            elif outcome.fault not in stopping:
                conversations.record(trial, outcome, seconds, is_final=conversations.ends(trial, outcome))
        asyncio.run(journal.commit())
        answered = sum(outcome.fault is None for _, outcome in outcomes)
        client.reporter.note(f"Collected {batch}: {answered:,} of {counted(batch.requests, 'request')} were answered")
        client.close(batch, BatchState.COLLECTED, _taken(batch, [outcome for _, outcome in outcomes]))
        if progress.was_cancelled:
            return StoppedError(f"{batch} was cancelled at the provider", "run the same command to send the rest again")
        return next((client.failure(outcome) for _, outcome in outcomes if outcome.fault in stopping), None)

    def _outcomes(
        self, batch: Batch, conversations: Conversations, results: Mapping[str, Result]
    ) -> Iterator[tuple[Trial, Outcome]]:
        """Each trial with its outcome. A reply to a text that was erased meanwhile could quote it, and is left out."""
        client = self.client
        snapshot = client.study.warehouse.snapshot()
        asked = snapshot.query(_ASKED, [batch.batch_id])
        if erased := erased_ids(snapshot):
            cut_off = asked.explode("reply_ids").filter(~is_intact(erased, "prompt_id", "question_id", "reply_ids"))
            asked = asked.join(cut_off, on="trial_id", how="anti")
        _, trials = read_trials(client.vault, asked, f"collect a batch of {client.model_version}")
        for trial in trials:
            turn = len(trial.replies)
            result = results.get(custom_id(batch.batch_id, trial.trial_id, turn), _NO_RESULT)
            request = conversations.request(trial, trial.script[: turn + 1])
            yield trial, conversations.as_played(trial, client.api.outcome_of(result, request))

    def _append(self, batch: Batch, rows: list[Row]) -> None:
        """Stores a batch's calls in one commit and only once, even if a run was killed just after that commit."""
        warehouse = self.client.study.warehouse
        if not warehouse.snapshot().value(_IS_STORED, [batch.batch_id]):
            warehouse.append(facts.CALLS, facts.CALLS.frame(rows).with_columns(batch_id=pl.lit(batch.batch_id)))


def drop(
    client: BatchClient, batch: Batch, why: Outcome, *, has_run: bool = False, left_nothing: bool = False
) -> DanError | None:
    """Closes a batch that gave no results. Returns the reason to stop, unless smaller batches may get through."""
    is_too_large = why.fault is Fault.TOO_LONG
    taken = Amount(*batch.most) if has_run else NOTHING
    client.close(batch, BatchState.TOO_LARGE if is_too_large else BatchState.DROPPED, taken, left_nothing=left_nothing)
    if not is_too_large:
        return client.failure(why)
    if batch.requests == 1:
        cause = client.told("has no room for a batch of one request", why)
        return StoppedError(cause, "let the account's other batches end, then run the same command")
    client.reporter.note(f"The provider has no room for {batch.requests:,} requests, so smaller batches go one by one")
    return None


def _faults_that_stop(outcomes: list[Outcome]) -> tuple[Fault, ...]:
    """The faults that stop the run and leave their trials due. Many rejections and no reply point to the client."""
    is_all_rejected = all(outcome.fault is Fault.REJECTED for outcome in outcomes)
    return (Fault.REJECTED,) if is_all_rejected and len(outcomes) >= REJECTIONS_IN_A_STREAK else _FAULTS_OF_THE_SETUP


def _taken(batch: Batch, outcomes: list[Outcome]) -> Amount:
    """What the batch cost. Only replies are billed, and one with no figures takes its share of what was set aside."""
    requests, tokens, usd = batch.most
    share = Amount(1, tokens / requests, usd / requests)

    def of(outcome: Outcome) -> Amount:
        if outcome.input_tokens is None or outcome.output_tokens is None:
            return share if outcome.fault in (None, Fault.BAD_RESPONSE) else Amount()
        return Amount(1, outcome.input_tokens + outcome.output_tokens, outcome.cost_usd or share.usd)

    return total([*map(of, outcomes), *[share] * (requests - len(outcomes))])
