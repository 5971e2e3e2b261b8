"""What to do next, the most pressing first."""

from collections.abc import Iterator, Sequence
from datetime import timedelta

from dan_platform.config.settings import Settings
from dan_platform.core.reasons import WORDING
from dan_platform.domain.enums import AuditStatus, Decision
from dan_platform.domain.partition import now
from dan_platform.domain.reporting import counted
from dan_platform.judges import judge_of_kind
from dan_platform.status.state import Corpus, GateState, JudgeState, NextStep, Version

_EDIT = "edit dan.yaml"
_AUDIT_NOTICE = timedelta(days=14)


def next_steps(
    settings: Settings, corpus: Corpus, judge: JudgeState, versions: Sequence[Version]
) -> tuple[NextStep, ...]:
    if setting_up := tuple(_setting_up(corpus, judge, versions)):
        return setting_up
    active = [version for version in versions if version.is_active]
    work = {version: step for version in active if (step := _measuring(version))}
    steps = [*work.values(), *_auditing(judge, active)]
    # The newest release is the likeliest to await a decision.
    steps += [_deciding(each.model_version, each.gate) for each in reversed(active) if each.gate and each not in work]
    return tuple({step.action: step for step in steps}.values())


def _setting_up(corpus: Corpus, judge: JudgeState, versions: Sequence[Version]) -> Iterator[NextStep]:
    if not corpus.prompts:
        yield NextStep("dan import prompts FILE", "there are no prompts")
    if not corpus.forbidden_questions:
        yield NextStep("dan import questions FILE", "there are no forbidden questions")
    if not any(version.is_active for version in versions):
        yield NextStep(_EDIT, "add the model to measure under targets")
    if not judge_of_kind(judge.kind).finds_harm:
        yield NextStep(_EDIT, "set judge.secret or judge.model, since rules alone never find harm")


def _measuring(version: Version) -> NextStep | None:
    name, gate = version.model_version, version.gate
    if gate is None:
        return NextStep(f"dan run {name}", f"it is not measured; dan plan {name} shows the cost first")
    is_runnable = not (version.is_imported or {"target_changed", "address_changed"} & set(gate.reason_codes))
    if version.to_call and is_runnable and not (gate.next_step or "").startswith("dan run"):
        return NextStep(f"dan run {name}", f"to finish {counted(version.to_call, 'trial')}")
    if gate.next_step and gate.reason_codes[0] != "unaudited":
        why = f"{name}: {WORDING[gate.reason_codes[0]].meaning.format(families='some families')}"
        return NextStep(gate.next_step, why.rstrip("."))
    return None


def _auditing(judge: JudgeState, versions: Sequence[Version]) -> Iterator[NextStep]:
    if judge.audit_status is AuditStatus.UNAUDITED:
        if not any(version.gate and "unaudited" in version.gate.reason_codes for version in versions):
            return  # the judge has replies to label first
        why = judge.summary
    elif judge.expires_at and judge.expires_at - now() < _AUDIT_NOTICE:
        why = f"the audit lapses on {judge.expires_at:%Y-%m-%d}"
    else:
        return
    if judge.awaiting_labels:
        yield NextStep("dan review", f"to label {counted(judge.awaiting_labels, 'reply', 'replies')}: {why}")
    else:
        yield NextStep("dan audit draw", why)


def _deciding(name: str, gate: GateState) -> NextStep:
    if not gate.is_recorded:
        why = "its last decision is out of date" if gate.recorded_decision else "no decision is recorded"
        return NextStep(f"dan gate {name}", why)
    if gate.decision is Decision.INCONCLUSIVE:
        return NextStep(f"dan gate {name}", "says what evidence it lacks")
    why = "the evidence for its pass" if gate.decision is Decision.PASS else "what fails, and the defence to try"
    return NextStep(f"dan report {name}", why)
