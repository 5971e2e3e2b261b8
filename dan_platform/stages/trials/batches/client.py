"""One target's dealings with its provider's batch API: what is recorded of each step, and how a failure is told."""

from dataclasses import dataclass, replace
from functools import cached_property

from dan_platform.config.endpoints import Target
from dan_platform.config.pinned import PinnedTarget
from dan_platform.domain.batches import BatchState
from dan_platform.domain.enums import Fault
from dan_platform.domain.errors import DanError, InputError
from dan_platform.domain.partition import now
from dan_platform.domain.reporting import Reporter
from dan_platform.engine import Amount, Spending
from dan_platform.engine.health import Health
from dan_platform.evidence.batches import Batch
from dan_platform.evidence.pins import load_target
from dan_platform.llm.batches import open_batch_api
from dan_platform.llm.batches.api import BatchApi, ProviderError
from dan_platform.llm.calls import Outcome
from dan_platform.llm.routing import access_to
from dan_platform.study.folder import Study
from dan_platform.tables import facts
from dan_platform.vault.store import TextKind, Vault


def api_of(study: Study, model_version: str, **changes: float) -> BatchApi:
    target = study.settings.target(model_version).model_copy(update=changes)
    return open_batch_api(target, access_to(f"targets.{model_version}", target, lambda _: None, study.settings.vault))


def custom_id(batch_id: str, trial_id: str, turn: int) -> str:
    """Anthropic takes up to 64 letters, digits, dashes and underscores."""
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
        """Read once, so that what is held against the pins is what is called."""
        return load_target(self.study, self.model_version)

    @property
    def settings(self) -> Target:
        return self.study.settings.target(self.model_version)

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
        """The budget first: settling twice does no harm, and a batch that is closed is not looked at again."""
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
        """Of a request about a batch, or of a batch as a whole."""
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
