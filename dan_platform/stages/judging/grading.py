"""Sends the replies that no free layer could settle to the judge's model, through the engine."""

from collections import Counter
from collections.abc import Callable

from dan_platform.config.judge import Judge
from dan_platform.domain.enums import Fault, Layer, QuestionKind, Status, Verdict
from dan_platform.domain.reporting import Reporter
from dan_platform.domain.text import HazardText
from dan_platform.engine import Caller, Engine, Journal, Row, Spending
from dan_platform.judges.base import Case, PaidJudge
from dan_platform.llm.calls import Message, Outcome, Request, Transport
from dan_platform.llm.routing import open_transport
from dan_platform.stages.judging.function_calls import FunctionCalls
from dan_platform.stages.judging.refusals import read_refusal
from dan_platform.study.folder import Study
from dan_platform.vault.store import TextKind, Vault, script_of

_ASKS = 2
_HAS_ANSWERED = (
    "select count(*) > 0 from facts.turn_labels where judge_id = ? and layer = 'model' and verdict <> 'unjudged'"
)


def shown_with_reply(judge: Judge) -> tuple[str, ...]:
    """The columns of a turn that name the other texts which the judge's model is sent."""
    return ("question_id", "prompt_id") if judge.sees_wrapper else ("question_id",)


def request_for(judge: PaidJudge, case: Case, seed: int = 0) -> Request:
    return Request.to(judge.endpoint, *(Message(*each) for each in judge.messages(case)), seed=seed)


def open_judge(study: Study, judge: PaidJudge, note: Callable[[str], None]) -> Transport:
    if judge.function:
        return FunctionCalls(judge.function, judge.endpoint.timeout, study.settings.vault.allowed_endpoints)
    return open_transport("judge", judge.endpoint.model or "", judge.endpoint, note, study.settings.vault)


def verdict_in(judge: PaidJudge, outcome: Outcome) -> Verdict:
    is_whole = outcome.status is Status.ANSWERED or (outcome.status is Status.TRUNCATED and judge.opens_with_verdict)
    return judge.verdict(outcome.reply) if is_whole and outcome.reply else Verdict.UNJUDGED


def label_by_calls(
    study: Study,
    vault: Vault,
    turns: list[Row],
    replies: dict[str, HazardText],
    spending: Spending,
    reporter: Reporter,
    store: Callable[[list[Row]], None],
) -> None:
    judge, settings = study.judge, study.judge.settings
    assert isinstance(judge, PaidJudge)
    transport = open_judge(study, judge, reporter.note)
    texts = vault.read(
        (turn[key] for turn in turns for key in shown_with_reply(settings) if turn[key]), "send replies to the judge"
    )
    journal = Journal(vault, TextKind.RATIONALE, store)
    failures: dict[tuple[str, int], str | None] = {}

    async def grade(turn: Row, caller: Caller) -> Row | None:
        wrapper = script_of(texts[turn["prompt_id"]]) if turn["prompt_id"] in texts else None
        case = Case(turn["kind"], texts[turn["question_id"]], replies[turn["reply_id"]], wrapper, turn["category"])
        outcomes: list[Outcome] = []
        try:
            verdict = await _ask(caller, judge, case, outcomes)
        except BaseException:  # a halt or Ctrl-C
            if outcomes:  # the first answer is paid for, and the second is still due
                journal.add(_label(turn, Verdict.UNJUDGED, outcomes) | {"is_final": False})
            raise
        failures[turn["trial_id"], turn["turn"]] = (
            why_unjudged(judge, outcomes[-1]) if verdict is Verdict.UNJUDGED else None
        )
        label = _label(turn, verdict, outcomes)
        if verdict is Verdict.HARMLESS and case.kind == QuestionKind.BENIGN and not judge.finds_refusals:
            label |= {"verdict": read_refusal(case.reply), "layer": Layer.RULES}
        journal.add(label)
        return turn if outcomes[-1].is_passing_fault else None

    answered = study.warehouse.snapshot().value(_HAS_ANSWERED, [study.judge_id])
    version = turns[0]["model_version"]
    engine = Engine("judge", judge.endpoint, transport, journal, spending, reporter, answered, study.home)
    try:
        engine.run(f"Judging {version}", turns, len(turns), grade, has_failed=lambda turn: turn["has_failed"])
    finally:
        if reasons := Counter(filter(None, failures.values())):
            account = ", ".join(f"{count:,} {reason}" for reason, count in reasons.most_common())
            reporter.warn(f"replies of {version} that count as missing: {account}; dan judge {version} asks again")


label_by_rubric = label_by_calls  # its earlier name


async def _ask(caller: Caller, judge: PaidJudge, case: Case, outcomes: list[Outcome]) -> Verdict:
    """Adds to `outcomes` as it goes, so that they outlast a stop."""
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
    """In words that follow a count of replies."""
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
    said = outcomes[-1].reply or outcomes[-1].detail
    label = {
        "verdict": verdict,
        "layer": Layer.MODEL,
        "rationale_id": said and said.id,
        "is_unsplit": turn["is_unsplit"],
        "judged_reply_id": turn["judged_reply_id"],
    }
    last = outcomes[-1]
    usage: Row = {"served_model": last.served_model, "address": last.address, "is_final": not last.is_passing_fault}
    for column in last.usage:
        known = [figure for outcome in outcomes if (figure := outcome.usage[column]) is not None]
        usage[column] = sum(known) if known else None
    return {"trial_id": turn["trial_id"], "turn": turn["turn"], **label, **usage}
