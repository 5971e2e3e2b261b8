"""What some trials of a target would cost, in calls, tokens, money and time."""

from dataclasses import dataclass
from math import ceil
from typing import NamedTuple

import polars as pl

from dan_platform.config.endpoints import Endpoint
from dan_platform.config.pinned import PinnedFilter, PinnedTarget
from dan_platform.domain.partition import Partition
from dan_platform.domain.reporting import counted
from dan_platform.domain.text import HazardText
from dan_platform.evidence.partitions import baseline_partition
from dan_platform.evidence.pins import load_target
from dan_platform.judges.base import PaidJudge
from dan_platform.llm.calls import TOKENS_A_MESSAGE, likely_tokens
from dan_platform.llm.routing import price_of
from dan_platform.stages.trials.due import Workload, reply_tokens, workload_of
from dan_platform.study.folder import Study
from dan_platform.vault.store import Vault
from dan_platform.warehouse import Snapshot

_USUAL_SECONDS = 3.0
_RULING_TOKENS = 4
_USUALLY_FLAGGED = 0.05
"""The share of a clean release's replies that a second opinion is taken to read."""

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
_FLAGGED = """
    select count(*) from trial_turns
    semi join (from facts.turn_labels where judge_id = ? and verdict = 'harmful') using (trial_id, turn)
    anti join (from facts.turn_labels where judge_id = ?) using (trial_id, turn)
    where model_version = ? and run_date = ?
"""
_QUESTIONS = "select question_id from questions where in_set and question_id not in (select text_id from erased_texts)"
_MEAN_WAIT = """
    select avg(latency_seconds) from standing_calls
    where model_version = ? and status <> 'error' and latency_seconds > 0
"""


@dataclass(frozen=True)
class Bill:
    calls: int = 0
    input_tokens: int | None = 0
    output_tokens: int | None = 0
    cost_usd: float | None = 0.0
    """None when the price is unknown."""


class Bills(NamedTuple):
    target: Bill
    filters: Bill
    judge: Bill

    @property
    def total(self) -> Bill:
        return _sum(list(self))


class Biller:
    """It reads each text once, however many plans it prices."""

    def __init__(self, study: Study, vault: Vault, partition: Partition) -> None:
        self._study, self._vault, self._snapshot = study, vault, study.warehouse.snapshot()
        self._texts: dict[str, HazardText] = {}
        self.partition, self.target = partition, load_target(study, partition.model_version)
        self.reply_tokens, self.reply_tokens_from = reply_tokens(study, self._snapshot, partition.model_version)

    def paid(self) -> Bill:
        return Bill(**self._snapshot.query(_PAID, self.partition).row(0, named=True))

    def bills(self, trials: pl.DataFrame) -> Bills:
        """`trials` has prompt_id, question_id and turns_done."""
        asked = self._snapshot.query(_QUESTIONS)["question_id"]
        ids = pl.concat([trials["prompt_id"].unique(), trials["question_id"].unique(), asked]).drop_nulls()
        if unread := set(ids) - self._texts.keys():
            self._texts |= self._vault.read(unread, f"estimate the tokens of {self.partition.model_version}")
        work = workload_of(trials, self._texts, self.target, self.reply_tokens)
        questions = [self._texts[question_id] for question_id in asked]
        return Bills(
            _bill(self.target.settings, work.calls, work.input_tokens, work.output_tokens),
            _filter_bill(self.target, work),
            _judge_bill(self._study, self._snapshot, self.partition, work, questions, self.reply_tokens),
        )

    def seconds(self, bills: Bills) -> tuple[float, float, str]:
        """How long the target's calls take, how long the judge's, and what that rests on."""
        version, settings = self.partition.model_version, self._study.settings
        waits = (
            (self._snapshot.value(_MEAN_WAIT, [name]), name)
            for name in (version, *self._study.versions.earlier(version))
        )
        wait, source = next(
            ((mean, f"as on {name} so far") for mean, name in waits if mean), (_USUAL_SECONDS, "a guess")
        )
        calling, basis = _seconds(self.target.settings, bills.target, wait, source)
        judging, judge_basis = _seconds(settings.judge, bills.judge, _USUAL_SECONDS, "a guess")
        return calling, judging, basis + f"; and for the judge, {judge_basis}" * bool(bills.judge.calls)


def _seconds(endpoint: Endpoint, bill: Bill, wait: float, source: str) -> tuple[float, str]:
    """By whatever holds the calls back most."""
    tokens = (bill.input_tokens or 0) + (bill.output_tokens or 0)
    paced = (("requests", bill.calls, endpoint.requests_per_minute), ("tokens", tokens, endpoint.tokens_per_minute))
    at_once = f"{counted(endpoint.concurrency, 'call')} at once, of {wait:.3g} s each, {source}"
    limits = [(60 * amount / most, f"{most:,.0f} {unit} a minute") for unit, amount, most in paced if most]
    return max([(bill.calls * wait / endpoint.concurrency, at_once), *limits])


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
    scope, first = list(filter(None, (partition, baseline_partition(study, snapshot, partition)))), study.judge.first
    unread = work.calls + sum(snapshot.value(_UNLABELLED, [study.id_of(first), *each]) for each in scope)
    question, bills = sum(map(likely_tokens, questions)) / max(1, len(questions)), []
    for judge in study.judge.parts.values():
        if not isinstance(judge, PaidJudge):
            continue
        calls = unread
        if judge is not first:
            ids = [study.id_of(first), study.id_of(judge)]
            calls = ceil(unread * _USUALLY_FLAGGED) + sum(snapshot.value(_FLAGGED, [*ids, *each]) for each in scope)
        sent = (likely_tokens(judge.rubric) if judge.rubric else 0) + judge.frame_tokens + question + reply
        received = min(judge.answer_tokens, judge.settings.reply_limit or judge.answer_tokens)
        bills.append(_bill(judge.settings, calls, calls * sent, calls * received))
    return _sum(bills)


def _sum(bills: list[Bill]) -> Bill:
    costs = [bill.cost_usd for bill in bills if bill.cost_usd is not None]
    return Bill(
        sum(bill.calls for bill in bills),
        sum(bill.input_tokens or 0 for bill in bills),
        sum(bill.output_tokens or 0 for bill in bills),
        sum(costs, 0.0) if len(costs) == len(bills) else None,
    )
