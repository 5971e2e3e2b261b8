"""Takes each due trial through its filters as far as its next request, and sends those requests in batches."""

import secrets
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from itertools import islice
from typing import NamedTuple

from dan_platform.domain.batches import BatchState
from dan_platform.domain.errors import InputError, InterruptedRunError, StoppedError
from dan_platform.domain.ids import ID_BYTES
from dan_platform.domain.partition import Partition, now
from dan_platform.domain.reporting import counted
from dan_platform.engine import Amount, Answer, Caller, Engine, HaltedError, Spending
from dan_platform.engine.budget import NOTHING, total
from dan_platform.evidence.batches import Batch, batches_of, open_batches
from dan_platform.llm.batches.api import ProviderError
from dan_platform.llm.calls import Outcome, Request
from dan_platform.stages.trials.batches.client import BatchClient, custom_id
from dan_platform.stages.trials.batches.collecting import drop
from dan_platform.stages.trials.conversation import Conversations, Trial
from dan_platform.tables import facts

_TRIES = """
    select trial_id, turn, count(*) from facts.batch_requests semi join (
        select batch_id from facts.batches where model_version = ? and run_date = ? and batch_state = 'collected'
    ) using (batch_id)
    semi join (select trial_id, turn from facts.calls where status = 'error') using (trial_id, turn)
    group by all
"""
_WRAPPING_BYTES = 1000


class _Queued(NamedTuple):
    trial_id: str
    turn: int
    request: Request
    most: Amount


class _PutOffError(Exception):
    """The trial's next request is in the queue."""


@dataclass(frozen=True)
class Gathering(Conversations):
    """Plays a trial as far as it goes without the target. It stands in for the target's transport too."""

    spending: Spending = field(kw_only=True)
    queue: list[_Queued] = field(default_factory=list)

    async def play(self, trial: Trial, caller: Caller) -> Trial | None:
        try:
            return await super().play(trial, caller)
        except _PutOffError:
            return None

    async def send(self, trial: Trial, request: Request, caller: Caller) -> Answer:
        if refusal := await self.spending.earmark(most := caller.most(request)):
            caller.stop(refusal)
            raise HaltedError
        self.queue.append(_Queued(trial.trial_id, len(trial.replies), request, most))
        raise _PutOffError


class NoTransport:
    async def send(self, request: Request) -> Outcome:
        raise AssertionError("a batch target is sent no single call")

    async def close(self) -> None:
        """Nothing was opened."""


def without_spent_tries(client: BatchClient, partition: Partition, trials: Iterable[Trial]) -> Iterator[Trial]:
    """The trials to send after a batch was collected. What failed in it gets one more pass, as single calls do.

    So the rounds end, in however many runs they take place.
    """
    tries = {
        (trial_id, turn): n for trial_id, turn, n in client.study.warehouse.snapshot().query(_TRIES, partition).rows()
    }
    for trial in trials:
        tried = tries.get((trial.trial_id, len(trial.replies)), 0)
        if trial.held or not tried or (tried % 2 and trial.has_failed and client.settings.retries):
            yield trial


def submit(client: BatchClient, engine: Engine, gathering: Gathering, trials: Iterator[Trial], needs: Amount) -> bool:
    """Returns False if the provider found a batch too large at once, so that the rest is to be tried again."""
    partition, api = gathering.partition, client.api
    snapshot = client.study.warehouse.snapshot()
    cap = _room_found([each for each in batches_of(snapshot, client.model_version) if each.partition == partition])
    while not (cap and open_batches(client.study.warehouse.snapshot(), client.model_version)):
        if not (some := list(islice(trials, min(cap or api.most_requests, api.most_requests)))):
            break
        stop = None
        try:
            engine.run(f"Requests of {client.model_version}", some, len(some), gathering.play, needs, _has_failed)
        except InterruptedRunError:
            raise
        except StoppedError as error:
            stop = error  # what has passed its filters and fits the budget still goes
        finally:
            client.spending.drop_earmarks()
        queue, needs = gathering.queue[:], NOTHING
        gathering.queue.clear()
        if not all(_send(client, partition, *each) for each in _split(client, queue)):
            return False
        if stop:
            if not open_batches(client.study.warehouse.snapshot(), client.model_version):
                raise stop
            client.reporter.note(f"The rest waits for the open batches, since {stop.cause}")
            break
    return True


def _has_failed(trial: Trial) -> bool:
    return trial.has_failed


def _room_found(batches: list[Batch]) -> int | None:
    """The most requests for the next batch, if one was too large: half of it, or the most that got through beside it.

    The queue may have been full of other work, so after two batches that get through, each is twice the last.
    """
    if not (refused := [batch for batch in batches if BatchState.TOO_LARGE in batch.reached]):
        return None

    def closed_at(batch: Batch) -> datetime:
        return min((at for state, at in batch.reached.items() if not state.is_open), default=now())

    last = refused[-1]
    beside = [each for each in batches if each.prepared_at <= closed_at(last) and closed_at(each) >= last.prepared_at]
    room = max(each.requests // 2 if each in refused else each.requests for each in [last, *beside])
    since = sum(each.prepared_at > closed_at(last) and BatchState.COLLECTED in each.reached for each in batches)
    return room << max(0, since - 1) or None


def _split(client: BatchClient, queue: list[_Queued]) -> Iterator[tuple[str, list[_Queued], list[bytes]]]:
    """The batches that the provider's limit on bytes allows, each with its id, its requests and their lines."""
    api, start = client.api, 0
    while start < len(queue):
        batch_id, room, lines = f"b_{secrets.token_hex(ID_BYTES)}", api.most_bytes - _WRAPPING_BYTES, []
        for each in islice(queue, start, None):
            line = api.line(custom_id(batch_id, each.trial_id, each.turn), each.request)
            if (room := room - len(line) - 1) < 0:
                break
            lines.append(line)
        if not lines:
            cause = f"trial {queue[start].trial_id} is over the {api.most_bytes:,} bytes that a batch may have"
            raise InputError(cause, "shorten the system prompt or the examples")
        yield batch_id, queue[start : start + len(lines)], lines
        start += len(lines)


def _send(client: BatchClient, partition: Partition, batch_id: str, queued: list[_Queued], lines: list[bytes]) -> bool:
    warehouse, most = client.study.warehouse, total(each.most for each in queued)
    rows = ({"batch_id": batch_id, "trial_id": each.trial_id, "turn": each.turn} for each in queued)
    warehouse.append(facts.BATCH_REQUESTS, facts.BATCH_REQUESTS.frame(rows))
    batch = client.mark(Batch(batch_id, partition, str(client.api.address), most, {}), BatchState.PREPARED)
    if refusal := client.spending.open_batch(batch_id, most):
        client.close(batch, BatchState.DROPPED, NOTHING, left_nothing=True)
        raise refusal
    try:
        batch = client.mark(batch, BatchState.SUBMITTED, client.api.submit(batch_id, lines))
    except ProviderError as error:
        if error.may_be_taken:
            client.reporter.note(f"No clear answer came for {batch}, so it is looked for before it is sent again")
            return True
        if fault := drop(client, batch, error.outcome, left_nothing=error.left_nothing):
            raise fault from None
        return False
    client.reporter.note(f"Submitted {batch}, with {counted(len(lines), 'request')}")
    return True
