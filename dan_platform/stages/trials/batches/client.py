"""One version's batches at its provider: opening the API, and waiting for news."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import cached_property

from dan_platform.config.endpoints import Target
from dan_platform.config.pinned import PinnedTarget
from dan_platform.domain.batches import BatchesOpenError, BatchState
from dan_platform.domain.enums import Fault
from dan_platform.domain.errors import DanError, InputError
from dan_platform.domain.partition import now
from dan_platform.domain.reporting import Reporter, counted
from dan_platform.engine import Amount, Spending
from dan_platform.engine.health import Health
from dan_platform.evidence.batches import Batch, batches_of, open_batches
from dan_platform.evidence.pins import load_target
from dan_platform.llm.access import access_to
from dan_platform.llm.batches.api import BatchApi, ProviderError, Search
from dan_platform.llm.batches.providers import open_batch_api
from dan_platform.llm.calls import Outcome
from dan_platform.study.folder import Study
from dan_platform.tables import facts
from dan_platform.vault.store import TextKind, Vault

FIRST_PAUSE_SECONDS = 1.0
SETTLING_SECONDS = 15.0
"""How long a provider may take to list a small batch that it has been sent."""

_LONGEST_PAUSE = 60  # in first pauses
_REQUESTS_LISTED_A_SECOND = 500
_CLOCKS_MAY_DIFFER = timedelta(days=1)
_USUAL_PATIENCE = 600
_SECONDS_TO_ANSWER = 20  # a sensor has a minute, and the next look is the retry
_OUTAGES = (Fault.UNREACHABLE, Fault.TIMEOUT, Fault.THROTTLED, Fault.SERVER_ERROR, Fault.BAD_RESPONSE)


def api_of(study: Study, model_version: str, **changes: float) -> BatchApi:
    target = study.versions.target(model_version).model_copy(update=changes)
    return open_batch_api(target, access_to(f"targets.{model_version}", target, lambda _: None, study.settings.vault))


def custom_id(batch_id: str, trial_id: str, turn: int) -> str:
    """The id of one request. Anthropic takes up to 64 letters, digits, dashes and underscores."""
    return f"{batch_id}-{trial_id}-{turn}"


@dataclass(frozen=True)
class BatchClient:
    study: Study
    vault: Vault
    model_version: str
    spending: Spending
    reporter: Reporter

    @cached_property
    def api(self) -> BatchApi:
        return api_of(self.study, self.model_version)

    @cached_property
    def target(self) -> PinnedTarget:
        """The target, read once so that what is held against the pins is what is called."""
        return load_target(self.study, self.model_version)

    @property
    def settings(self) -> Target:
        return self.study.versions.target(self.model_version)

    def mark(self, batch: Batch, state: BatchState, provider_batch: str | None = None) -> Batch:
        batch = replace(
            batch, reached={**batch.reached, state: now()}, provider_batch=provider_batch or batch.provider_batch
        )
        row = {
            "batch_id": batch.batch_id,
            **batch.partition._asdict(),
            "batch_state": state.value,
            "provider_batch": batch.provider_batch,
            "address": batch.address,
            **Amount(*batch.most).as_row(),
        }
        self.study.warehouse.append(facts.BATCHES, facts.BATCHES.frame([row]))
        return batch

    def close(self, batch: Batch, state: BatchState, taken: Amount, *, left_nothing: bool = False) -> None:
        """Settles the budget first: settling twice does no harm, and a closed batch is not looked at again."""
        self.spending.close_batch(batch.batch_id, taken)
        if left_nothing:
            self.mark(self.mark(batch, state), BatchState.DELETED)
        else:
            self.delete(self.mark(batch, state))

    def delete(self, batch: Batch) -> None:
        try:
            self.api.delete(batch.batch_id, batch.provider_batch)
        except (ProviderError, InputError):
            self.reporter.warn(f"the provider may still hold the texts of {batch}; the next run tries to delete them")
        else:
            self.mark(batch, BatchState.DELETED)

    def failure(self, outcome: Outcome) -> DanError:
        """The error for a failed request about a batch, or for a batch that failed as a whole."""
        health = Health(0, has_answered=False, endpoint=self.settings)
        diagnosis = health.diagnose(outcome, is_down=True, is_out_of_retries=True, is_oldest=True)
        if diagnosis is None or outcome.fault in (Fault.REJECTED, Fault.TOO_LONG):
            return InputError(self.told("rejected a batch", outcome), "check its settings in dan.yaml")
        if outcome.fault is Fault.NOT_FOUND:
            cause = self.told("has no such model, or no batch API at that address", outcome)
            return InputError(cause, "check model and api_base, or remove batch")
        return diagnosis.error(self.told(diagnosis.cause, outcome), diagnosis.remedy)

    def told(self, cause: str, outcome: Outcome) -> str:
        cause = f"the endpoint of targets.{self.model_version} {cause}"
        if outcome.detail is None:
            return cause
        self.vault.put([detail := self.vault.identify(TextKind.DETAIL, outcome.detail)])
        return f"{cause} (detail {detail})"


def still_open(batches: list[Batch]) -> BatchesOpenError:
    version, requests = batches[0].partition.model_version, sum(batch.requests for batch in batches)
    cause = (
        f"the provider has {counted(requests, 'request')} of {version} in {counted(len(batches), 'batch', 'batches')}"
    )
    return BatchesOpenError(f"{cause}, which can take up to 24 hours", f"collect them later with dan run {version}")


def search_for(study: Study, api: BatchApi, batch: Batch) -> Search:
    known = {each.provider_batch for each in batches_of(study.warehouse.snapshot()) if each.provider_batch}
    return api.search(batch.batch_id, batch.requests, batch.prepared_at - _CLOCKS_MAY_DIFFER, known)


def is_long_unseen(batch: Batch) -> bool:
    """Whether it has been missing for long. One search proves nothing, as the provider may still be reading it."""
    settling = timedelta(seconds=SETTLING_SECONDS + batch.requests / _REQUESTS_LISTED_A_SECOND)
    return batch.state is BatchState.UNSEEN and now() - batch.reached[BatchState.UNSEEN] >= settling


def has_news(study: Study, batches: list[Batch]) -> bool:
    """Whether any has ended, turned up or been lost. A lasting fault is news too, so that a run reports it."""
    try:
        return any(news for news, _ in _look_at(study, batches))
    except ProviderError as error:
        return error.outcome.fault not in _OUTAGES
    except InputError:  # such as a key that only the workers have
        return True


def wait_for_news(study: Study, model_version: str, reporter: Reporter) -> None:
    """Returns at the first news, or when an outage has outlasted the target's patience, for the run to report."""
    waited_for = open_batches(study.warehouse.snapshot(), model_version)
    patience, pause, heard_at = study.versions.target(model_version).patience, 1.0, time.monotonic()
    while waited_for and open_batches(study.warehouse.snapshot(), model_version) == waited_for:
        time.sleep(FIRST_PAUSE_SECONDS * pause)
        pause = min(1.5 * pause, _LONGEST_PAUSE)
        try:
            news, done = zip(*_look_at(study, waited_for), strict=True)
        except ProviderError as error:
            is_too_long = time.monotonic() - heard_at > (_USUAL_PATIENCE if patience is None else patience)
            if is_too_long or error.outcome.fault not in _OUTAGES:
                return
            continue
        heard_at, total = time.monotonic(), sum(batch.requests for batch in waited_for)
        reporter.progress(f"Batches of {model_version}", min(sum(done), total), total)
        if any(news):
            return


def _look_at(study: Study, batches: list[Batch]) -> Iterator[tuple[bool, int]]:
    """For each batch, whether it has news, and how many of its requests are done."""
    api = api_of(study, batches[0].partition.model_version, retries=0, timeout=_SECONDS_TO_ANSWER)
    for batch in batches:
        if batch.provider_batch:
            progress = api.progress(batch.provider_batch)
            yield progress.has_ended, progress.done
        else:
            found, is_unsure = search_for(study, api, batch)
            is_lost = not is_unsure and (batch.state is BatchState.PREPARED or is_long_unseen(batch))
            yield bool(found) or is_lost, 0
