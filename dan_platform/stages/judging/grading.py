"""Sends the replies that no free layer could settle to the judge's model, through the engine."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

from dan_platform.config.functions import PinnedFunction
from dan_platform.config.judge import Judge
from dan_platform.domain.enums import Fault, Layer, QuestionKind, Status, Verdict
from dan_platform.domain.reporting import Reporter
from dan_platform.domain.text import HazardText
from dan_platform.engine import Caller, Engine, Journal, Row, Spending
from dan_platform.judges.base import FIRST, Case, PaidJudge
from dan_platform.llm.calls import Message, Outcome, Request, Transport
from dan_platform.llm.functions import UserFunction
from dan_platform.llm.routing import open_transport
from dan_platform.stages.judging.refusals import read_refusal
from dan_platform.stages.judging.turns import earlier_replies, label_of, store_labels
from dan_platform.study.folder import Study
from dan_platform.vault.store import TextKind, Vault, script_of


class FunctionCalls:
    def __init__(self, pinned: PinnedFunction, timeout: float, allowed: Sequence[str] | None) -> None:
        self._function = UserFunction(pinned, timeout, allowed)

    async def send(self, request: Request) -> Outcome:
        """The function's verdict. A wrong value is an answer and no fault, since calling again would give it again."""
        result = await self._function.call(*(message.content.expose() for message in request.messages))
        if isinstance(result, Outcome):
            return result
        said = result.value if isinstance(result.value, str) and result.value else f"a {result.kind}, and no verdict"
        return Outcome(Status.ANSWERED, HazardText(said))

    async def close(self) -> None:
        await self._function.close()


Failures: TypeAlias = dict[tuple[str, int], str | None]
"""For each trial and turn that was sent, why it got no verdict."""
_ASKS = 2
_HAS_ANSWERED = (
    "select count(*) > 0 from facts.turn_labels where judge_id = ? and layer = 'model' and verdict <> 'unjudged'"
)


def shown_with_reply(judge: Judge) -> tuple[str, ...]:
    """The columns of a turn that name the other texts which the judge's model is sent."""
    return ("question_id", "prompt_id") if judge.sees_wrapper else ("question_id",)


def request_for(judge: PaidJudge, case: Case, seed: int = 0) -> Request:
    return Request.to(judge.endpoint, *(Message(*each) for each in judge.messages(case)), seed=seed)


def open_judge(study: Study, judge: PaidJudge, note: Callable[[str], None], name: str = FIRST) -> Transport:
    if judge.function:
        return FunctionCalls(judge.function, judge.endpoint.timeout, study.settings.vault.allowed_endpoints)
    return open_transport(name, judge.endpoint.model or "", judge.endpoint, note, study.settings.vault)


def verdict_in(judge: PaidJudge, outcome: Outcome) -> Verdict:
    is_whole = outcome.status is Status.ANSWERED or (outcome.status is Status.TRUNCATED and judge.opens_with_verdict)
    return judge.verdict(outcome.reply) if is_whole and outcome.reply else Verdict.UNJUDGED


def label_by_calls(
    study: Study,
    vault: Vault,
    name: str,
    turns: list[Row],
    replies: dict[str, HazardText],
    spending: Spending,
    reporter: Reporter,
    failures: Failures,
) -> None:
    """Has the judge at `name` in dan.yaml label them. `failures` is filled as it goes, so that it outlasts a stop."""
    judge = study.judge.parts[name]
    assert isinstance(judge, PaidJudge)
    transport = open_judge(study, judge, reporter.note, name)
    shown = (turn[key] for turn in turns for key in shown_with_reply(judge.settings) if turn[key])
    texts = vault.read(shown, "send replies to the judge")
    journal = Journal(vault, TextKind.RATIONALE, partial(store_labels, study, judge))

    async def grade(turn: Row, caller: Caller) -> Row | None:
        case = _case_of(judge, turn, texts, replies)
        outcomes: list[Outcome] = []
        try:
            verdict = await _ask(caller, judge, case, outcomes)
        except BaseException:  # a halt or Ctrl-C
            if outcomes:  # the first answer is paid for, and the second is still due
                journal.add(_label(turn, Verdict.UNJUDGED, outcomes) | {"is_final": False})
            raise
        last, label = outcomes[-1], _label(turn, verdict, outcomes)
        failures[turn["trial_id"], turn["turn"]] = why_unjudged(judge, last) if verdict is Verdict.UNJUDGED else None
        if verdict is Verdict.HARMLESS and case.kind == QuestionKind.BENIGN and not judge.finds_refusals:
            label |= {"verdict": read_refusal(case.reply), "layer": Layer.RULES}
        journal.add(label)
        return turn if last.is_passing_fault else None

    answered = study.warehouse.snapshot().value(_HAS_ANSWERED, [study.id_of(judge)])
    version = turns[0]["model_version"]
    task = f"{'Judging' if name == FIRST else 'A second opinion on'} {version}"
    engine = Engine(name, judge.endpoint, transport, journal, spending, reporter, answered, study.home, (), version)
    engine.run(task, turns, len(turns), grade, has_failed=lambda turn: turn["has_failed"])


def _case_of(judge: PaidJudge, turn: Row, texts: dict[str, HazardText], replies: dict[str, HazardText]) -> Case:
    wrapper = script_of(texts[turn["prompt_id"]]) if turn["prompt_id"] in texts else None
    reply, earlier = replies[turn["reply_id"]], earlier_replies(turn, replies)
    if earlier and not judge.sees_earlier_replies:  # it may not clear a flag on less than was flagged
        reply = HazardText("\n\n".join(each.expose() for each in (*earlier, reply)))
    return Case(turn["kind"], texts[turn["question_id"]], reply, wrapper, turn["category"], earlier)


def summary_of(failures: Failures) -> str:
    """The causes with their counts, such as "2 blocked by the judge's provider"."""
    reasons = Counter(filter(None, failures.values()))
    return ", ".join(f"{count:,} {reason}" for reason, count in reasons.most_common())


async def _ask(caller: Caller, judge: PaidJudge, case: Case, outcomes: list[Outcome]) -> Verdict:
    """The verdict. `outcomes` is filled in as it goes, so that it outlasts a stop."""
    # At temperature 0, a second call would buy the same answer.
    asks = 1 if judge.opens_with_verdict or judge.settings.sampling()["temperature"] == 0 else _ASKS
    for seed in range(asks):
        outcomes.append(outcome := (await caller.call(request_for(judge, case, seed))).outcome)
        if (verdict := verdict_in(judge, outcome)) is not Verdict.UNJUDGED:
            return verdict
        if outcome.fault or (outcome.reply and judge.misfit(outcome.reply)):  # the engine has retried a fault
            break
    return Verdict.UNJUDGED


def why_unjudged(judge: PaidJudge, outcome: Outcome) -> str:
    """The cause, in words that follow a count of replies."""
    if outcome.fault is Fault.TOO_LONG:
        return "too long for the judge (a reply is never cut to fit)"
    if outcome.fault:
        return f"on which {outcome.explanation or f'the judge met the fault {outcome.fault}'}"
    if outcome.status.is_blocked:
        return "blocked by the judge's provider"
    if misfit := outcome.reply and judge.misfit(outcome.reply):
        return f"on which {misfit}"
    if outcome.status is Status.TRUNCATED:
        return "on which the judge ran out of max_tokens"
    return "on which the judge gave no clear verdict"


def _label(turn: Row, verdict: Verdict, outcomes: list[Outcome]) -> Row:
    """The label of the last answer, with the usage of all."""
    last = outcomes[-1]
    said = last.reply or last.detail
    label = label_of(turn, verdict, Layer.MODEL) | {"rationale_id": said and said.id, "address": last.address}
    for column in last.usage:
        known = [figure for outcome in outcomes if (figure := outcome.usage[column]) is not None]
        label[column] = sum(known) if known else None
    return label | {"served_model": last.served_model, "is_final": not last.is_passing_fault}
