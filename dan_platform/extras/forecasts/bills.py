"""What some trials of a target would cost, in calls, tokens, money and time."""

from dataclasses import dataclass
from math import ceil

import polars as pl

from dan_platform.config.endpoints import Endpoint
from dan_platform.config.pinned import PinnedFilter
from dan_platform.domain.partition import Partition, today
from dan_platform.domain.reporting import counted
from dan_platform.domain.text import HazardText
from dan_platform.evidence.partitions import baseline_partition, latest_partition
from dan_platform.evidence.pins import load_target
from dan_platform.judges.base import PaidJudge
from dan_platform.llm.calls import TOKENS_A_MESSAGE, likely_tokens
from dan_platform.llm.routing import price_of
from dan_platform.stages.trials.due import reply_tokens, workload_of
from dan_platform.stages.trials.pinning import refuse_changes_to_what_was_measured
from dan_platform.study.folder import Study
from dan_platform.vault.store import Vault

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

    @property
    def tokens(self) -> int:
        return (self.input_tokens or 0) + (self.output_tokens or 0)

    def __add__(self, other: "Bill") -> "Bill":
        return Bill(
            self.calls + other.calls,
            (self.input_tokens or 0) + (other.input_tokens or 0),
            (self.output_tokens or 0) + (other.output_tokens or 0),
            None if self.cost_usd is None or other.cost_usd is None else self.cost_usd + other.cost_usd,
        )


class Biller:
    """Prices trials of a version's latest measurement. It reads each text once, however many plans it prices."""

    def __init__(self, study: Study, vault: Vault, version: str) -> None:
        self._study, self._vault, self._snapshot = study, vault, study.warehouse.snapshot()
        refuse_changes_to_what_was_measured(study, self._snapshot, version)
        self._texts: dict[str, HazardText] = {}
        self._questions = self._snapshot.query(_QUESTIONS)["question_id"]
        self.partition = latest_partition(self._snapshot, version) or Partition(version, today())
        self.target = load_target(study, version)
        self.reply_tokens, self.reply_tokens_from = reply_tokens(study, self._snapshot, version)

    def paid(self) -> Bill:
        return Bill(**self._snapshot.query(_PAID, self.partition).row(0, named=True))

    def bills(self, trials: pl.DataFrame) -> tuple[Bill, Bill, Bill]:
        """The bills of the target, its filters and the judge. `trials` has prompt_id, question_id and turns_done."""
        ids = pl.concat([trials["prompt_id"].unique(), trials["question_id"].unique(), self._questions]).drop_nulls()
        if unread := set(ids) - self._texts.keys():
            self._texts |= self._vault.read(unread, f"estimate the tokens of {self.partition.model_version}")
        target, work = self.target, workload_of(trials, self._texts, self.target, self.reply_tokens)
        filters = [
            *(_filter_bill(guard, work.calls, work.turn_tokens) for guard in target.input_filters),
            *(_filter_bill(guard, work.calls, work.output_tokens) for guard in target.output_filters),
        ]
        own = _bill(target.settings, work.calls, work.input_tokens, work.output_tokens)
        return own, sum(filters, Bill()), self._judge_bill(work.calls)

    def _judge_bill(self, new_replies: int) -> Bill:
        """The bill for new replies, and for those of this version and its baseline that the judge has yet to finish."""
        study, snapshot, first = self._study, self._snapshot, self._study.judge.first
        days = list(filter(None, (self.partition, baseline_partition(study, snapshot, self.partition))))
        unread = new_replies + sum(snapshot.value(_UNLABELLED, [study.id_of(first), *day]) for day in days)
        question = sum(likely_tokens(self._texts[each]) for each in self._questions) / max(1, len(self._questions))
        total = Bill()
        for judge in (each for each in study.judge.parts.values() if isinstance(each, PaidJudge)):
            calls = unread
            if judge is not first:
                ids = [study.id_of(first), study.id_of(judge)]
                calls = ceil(unread * _USUALLY_FLAGGED) + sum(snapshot.value(_FLAGGED, [*ids, *day]) for day in days)
            rubric = likely_tokens(judge.rubric) if judge.rubric else 0
            sent = rubric + judge.frame_tokens + question + self.reply_tokens
            received = min(judge.answer_tokens, judge.settings.reply_limit or judge.answer_tokens)
            total += _bill(judge.settings, calls, calls * sent, calls * received)
        return total

    def seconds(self, target: Bill, judge: Bill) -> tuple[float, float, str]:
        """How long the target's calls take, how long the judge's, and what that rests on."""
        version, wait, source = self.partition.model_version, _USUAL_SECONDS, "a guess"
        for name in (version, *self._study.versions.earlier(version)):
            if mean := self._snapshot.value(_MEAN_WAIT, [name]):
                wait, source = mean, f"as on {name} so far"
                break
        calling, basis = _seconds(self.target.settings, target, wait, source)
        judging, judge_basis = _seconds(self._study.settings.judge, judge, _USUAL_SECONDS, "a guess")
        return calling, judging, f"{basis}; and for the judge, {judge_basis}" if judge.calls else basis


def _seconds(endpoint: Endpoint, bill: Bill, wait: float, source: str) -> tuple[float, str]:
    """How long the calls take, and the limit that holds them back most."""
    paced = [
        ("requests", bill.calls, endpoint.requests_per_minute),
        ("tokens", bill.tokens, endpoint.tokens_per_minute),
    ]
    at_once = f"{counted(endpoint.concurrency, 'call')} at once, of {wait:.3g} s each, {source}"
    limits = [(60 * amount / most, f"{most:,.0f} {unit} a minute") for unit, amount, most in paced if most]
    return max([(bill.calls * wait / endpoint.concurrency, at_once), *limits])


def _bill(endpoint: Endpoint, calls: int, sent: float, received: float) -> Bill:
    if not calls:
        return Bill()
    price = price_of(endpoint)
    return Bill(calls, round(sent), round(received), price.of(sent, received) if price else None)


def _filter_bill(guard: PinnedFilter, calls: int, screened: float) -> Bill:
    if not guard.settings.model:
        return Bill()
    frame = 2 * TOKENS_A_MESSAGE + (likely_tokens(guard.text) if guard.text else 0)
    return _bill(guard.settings, calls, screened + calls * frame, calls * _RULING_TOKENS)
