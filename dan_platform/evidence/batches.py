"""The batches that a study has sent to providers, and how far each has come."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime

from dan_platform.domain.batches import BatchState
from dan_platform.domain.partition import Partition
from dan_platform.warehouse import Snapshot

IN_OPEN_BATCHES = """
    select batch_id, trial_id from facts.batch_requests semi join (
        select batch_id from facts.batches group by batch_id
        having bool_and(batch_state in ('prepared', 'unseen', 'submitted'))
    ) using (batch_id)
"""
_STEPS = "select * from facts.batches where $1::varchar is null or model_version = $1 order by recorded_at"
_AWAITED = f"select distinct batch_id from ({IN_OPEN_BATCHES}) semi join standing_plan_entries using (trial_id)"


@dataclass(frozen=True)
class Batch:
    batch_id: str
    partition: Partition
    address: str
    most: tuple[int, float, float]
    """The calls, tokens and dollars that it could take."""
    reached: Mapping[BatchState, datetime]
    provider_batch: str | None = None

    @property
    def state(self) -> BatchState:
        return next(state for state in reversed(BatchState) if state in self.reached)

    @property
    def requests(self) -> int:
        return self.most[0]

    @property
    def prepared_at(self) -> datetime:
        return self.reached[BatchState.PREPARED]

    def __str__(self) -> str:
        return f"batch {self.provider_batch or self.batch_id} of {self.partition.model_version}"


def batches_of(snapshot: Snapshot, model_version: str | None = None) -> list[Batch]:
    """The study's batches, or one version's, the oldest first."""
    found: dict[str, Batch] = {}
    for row in snapshot.query(_STEPS, [model_version]).iter_rows(named=True):
        before = found.get(row["batch_id"])
        found[row["batch_id"]] = Batch(
            row["batch_id"],
            Partition(row["model_version"], row["run_date"]),
            row["address"],
            (row["budget_calls"], row["budget_tokens"], row["budget_usd"]),
            {**(before.reached if before else {}), BatchState(row["batch_state"]): row["recorded_at"]},
            row["provider_batch"] or (before.provider_batch if before else None),
        )
    return list(found.values())


def open_batches(snapshot: Snapshot, model_version: str | None = None) -> list[Batch]:
    """The batches that a measurement waits for. Nothing waits for one whose trials were all set aside."""
    if not (batches := [batch for batch in batches_of(snapshot, model_version) if batch.state.is_open]):
        return []
    awaited = set(snapshot.query(_AWAITED)["batch_id"])
    return [batch for batch in batches if batch.batch_id in awaited]
