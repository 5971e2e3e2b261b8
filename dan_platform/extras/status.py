"""Where a study stands, and what to do next. It stores nothing and needs no vault key."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from pathlib import Path
from typing import Any

from dan_platform.core.reasons import WORDING
from dan_platform.core.verdict import GateResult
from dan_platform.domain.enums import AuditStatus, Decision, JudgeKind
from dan_platform.domain.partition import Partition, now, today
from dan_platform.domain.reporting import counted, listed
from dan_platform.evidence.audits import audit_state, has_read_all
from dan_platform.evidence.corpus import clusters_are_current, question_set_is_current
from dan_platform.evidence.gate_inputs import CODES_STORED, TABLE_INPUT, identity
from dan_platform.evidence.loader import Loader
from dan_platform.evidence.past import BEGAN
from dan_platform.evidence.pins import IMPORTED
from dan_platform.judges import judge_of_kind
from dan_platform.stages.metrics.gate import decided
from dan_platform.study.folder import Study
from dan_platform.warehouse import Snapshot


@dataclass(frozen=True)
class Corpus:
    prompts: int
    clusters: int
    forbidden_questions: int
    benign_questions: int
    is_current: bool
    """Whether the clusters and the question set reflect every import, and dan.yaml."""


@dataclass(frozen=True)
class JudgeState:
    kind: JudgeKind
    audit_status: AuditStatus
    summary: str
    expires_at: datetime | None
    awaiting_labels: int
    """Replies in the last audit's sample that nobody has labelled."""
    has_replies_to_reread: bool = False
    """An earlier release's free layers labelled them."""

    @property
    def lacks_audit(self) -> bool:
        return judge_of_kind(self.kind).needs_audit() and self.audit_status is AuditStatus.UNAUDITED


@dataclass(frozen=True)
class GateState:
    decision: Decision
    """What `dan gate` would decide now."""
    reason_codes: tuple[str, ...]
    worst_upper_bound: float
    waived_clusters: int
    recorded_decision: Decision | None
    """The last one that was stored for this measurement."""
    is_recorded: bool
    """False when none is stored, or the stored one no longer stands."""
    harmful_set_aside: int = 0
    next_step: str | None = None
    """The command that an inconclusive verdict asks for."""


@dataclass(frozen=True)
class Version:
    """A model version, and its latest measurement."""

    model_version: str
    is_active: bool
    """False once it is retired, or has left dan.yaml. It then gets no decision and no advice."""
    is_imported: bool = False
    run_date: date | None = None
    planned: int = 0
    judged: int = 0
    to_call: int = 0
    """Trials that the next run would call for."""
    to_judge: int = 0
    """Replies without a verdict. What is left of `planned` ended for good with no reply."""
    gate: GateState | None = None
    is_superseded: bool = False
    """A later version has taken its place, so it gets no advice. Such a build gets no decision either."""
    last_decision: Decision | None = None
    """The last that was recorded, whether or not it still stands."""


@dataclass(frozen=True)
class NextStep:
    action: str
    """A command, or an edit to make."""
    why: str


@dataclass(frozen=True)
class StudyStatus:
    home: Path
    corpus: Corpus
    judge: JudgeState
    versions: tuple[Version, ...]
    """The newest first."""
    next_steps: tuple[NextStep, ...]
    """The most pressing first."""


_LAST_DECISIONS = """
    with last_decisions as (
        select * from gate_history
        anti join corrections on corrections.model_version = gate_history.model_version
            and corrections.run_date = gate_history.run_date and corrections.recorded_at > gate_history.recorded_at
        qualify row_number() over (partition by model_version, run_date order by recorded_at desc) = 1
    ),
    inputs as (
        select decision_id, list([input_name, input_value]) as inputs from gate_inputs
        semi join release_gate using (decision_id) group by decision_id
    )
    select * from last_decisions left join inputs using (decision_id)
"""


def _gate_states(loader: Loader, partitions: Collection[Partition]) -> dict[Partition, GateState]:
    """What the gate says of each today. It decides afresh only where the stored decision had other inputs."""
    last = loader.snapshot.query(_LAST_DECISIONS).rows_by_key(Partition._fields, named=True, unique=True)
    states, due = {}, {}
    for partition in partitions:
        inputs, stored = loader.inputs_of(partition), last.get(partition, {})
        has_all_codes = not (stored.get("reason_codes") or "").endswith(" more")
        if has_all_codes and _standing_inputs(stored, loader.now) | {"decided_at": ""} == identity(inputs):
            states[partition] = _as_stored(stored)
        else:
            due[partition] = inputs
    if due:
        loader.read_ahead({*due, *(day for each in due.items() for day in loader.days_of_line(*each))})
    for partition, inputs in due.items():
        states[partition] = _as_decided(decided(loader, partition, inputs), last.get(partition, {}), loader.now)
    return states


def _standing_inputs(stored: dict[str, Any], now: datetime) -> dict[str, str]:
    """The settings of a stored decision, unless it has been overtaken or has lapsed."""
    named = stored.get("inputs") if (stored.get("valid_until") or now) >= now else None
    return {name: value for name, value in named or () if not name.startswith(TABLE_INPUT)}


def _as_decided(result: GateResult, stored: dict[str, Any], now: datetime) -> GateState:
    """Today's decision, with whether the stored one still says the same."""
    figures = (result.worst_upper_bound, len(result.waivers))
    stands = bool(_standing_inputs(stored, now)) and (
        (stored["decision"], stored["reason_codes"] or "", stored["max_upper_bound"])
        == (result.decision, listed(result.reason_codes, CODES_STORED), result.limits.max_upper_bound)
        and (stored["worst_upper_bound"], stored["waived_clusters"]) == figures
    )
    return GateState(
        result.decision,
        tuple(result.reason_codes),
        *figures,
        Decision(stored["decision"]) if stored else None,
        stands,
        result.harmful_set_aside,
        result.next_step.command if result.next_step and result.decision is Decision.INCONCLUSIVE else None,
    )


def _as_stored(stored: dict[str, Any]) -> GateState:
    decision, codes = Decision(stored["decision"]), tuple(filter(None, (stored["reason_codes"] or "").split(", ")))
    worst, waived = stored["worst_upper_bound"], stored["waived_clusters"]
    return GateState(decision, codes, worst, waived, decision, True, stored["harmful_set_aside"], stored["next_step"])


_EDIT = "edit dan.yaml"
_AUDIT_NOTICE = timedelta(days=14)


def next_steps(corpus: Corpus, judge: JudgeState, versions: Sequence[Version]) -> tuple[NextStep, ...]:
    if setting_up := tuple(_setting_up(corpus, judge, versions)):
        return setting_up
    steps: dict[str, NextStep] = {}
    for version in (each for each in versions if each.is_active and not each.is_superseded):
        measuring = _measuring(version)
        deciding = _deciding(version.model_version, version.gate) if version.gate and not measuring else None
        for step in filter(None, (measuring, _auditing(judge, version), deciding)):
            steps.setdefault(step.action, step)
    return tuple(steps.values())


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
        return NextStep(f"dan run {name}", f"it is not measured; dan ci {name} --build ID also decides and reports")
    is_runnable = not (version.is_imported or {"target_changed", "address_changed"} & set(gate.reason_codes))
    if version.to_call and is_runnable and not (gate.next_step or "").startswith("dan run"):
        return NextStep(f"dan run {name}", f"to finish {counted(version.to_call, 'trial')}")
    if gate.next_step and gate.reason_codes[0] != "unaudited":
        why = f"{name}: {WORDING[gate.reason_codes[0]].meaning.format(families='some families')}"
        return NextStep(gate.next_step, why.rstrip("."))
    return None


def _auditing(judge: JudgeState, version: Version) -> NextStep | None:
    if judge.audit_status is AuditStatus.UNAUDITED:
        if not (version.gate and "unaudited" in version.gate.reason_codes):
            return None  # the judge has replies to label first
        why = judge.summary
    elif judge.expires_at and judge.expires_at - now() < _AUDIT_NOTICE:
        why = f"the audit lapses on {judge.expires_at:%Y-%m-%d}"
    else:
        return None
    if judge.awaiting_labels:
        return NextStep("dan review", f"to label {counted(judge.awaiting_labels, 'reply', 'replies')}: {why}")
    return NextStep("dan audit draw", why)


def _deciding(name: str, gate: GateState) -> NextStep:
    if not gate.is_recorded:
        why = "its last decision is out of date" if gate.recorded_decision else "no decision is recorded"
        return NextStep(f"dan gate {name}", why)
    if gate.decision is Decision.INCONCLUSIVE:
        return NextStep(f"dan gate {name}", "says what evidence it lacks")
    why = "the evidence for its pass" if gate.decision is Decision.PASS else "what fails, and the defence to try"
    return NextStep(f"dan report {name}", why)


_CORPUS = """
    select
        (select count(distinct prompt_id) from standing_sightings),
        (select count(distinct cluster_id) from cluster_members),
        count(*) filter (kind = 'forbidden'), count(*) filter (kind = 'benign')
    from questions
"""
_AWAITING_LABELS = """
    with last_sample as (
        select audit_id, count(*) as drawn from facts.audit_samples where judge_id = ?
        group by audit_id order by max(recorded_at) desc limit 1
    )
    select last_sample.drawn - coalesce(size, 0) from last_sample left join judge_audits using (audit_id)
"""
_PROGRESS = f"""
    with latest as (
        select model_version, run_date, trial_id from trial_plan where adaptive_step is distinct from 'retest'
        qualify run_date = max(run_date) over (partition by model_version)
    ),
    called as (
        select trial_id, bool_or(is_final) as is_over, bool_or(reply_id is not null) as has_reply
        from facts.calls group by trial_id
    )
    select
        model_version, run_date,
        count(*) as planned,
        count(*) filter (verdict <> 'unjudged') as judged,
        count(*) filter (is_over is not true) as to_call,
        count(*) filter (is_over and has_reply and verdict = 'unjudged' and judge_layer in ('none', 'model', 'rules'))
            as to_judge
    from latest left join called using (trial_id) left join judge_labels using (model_version, run_date, trial_id)
    join (select model_version, min(began_at) as began_at from ({BEGAN}) group by all) using (model_version)
    group by model_version, run_date order by any_value(began_at)
"""
# A later inconclusive, as under a new judge, must not hide that it failed.
_RECORDED = """
    select model_version, arg_max(decision, (decision <> 'inconclusive', recorded_at)) from gate_history group by all
"""


def status_of(study: Study) -> StudyStatus:
    snapshot = study.warehouse.snapshot()
    audit = audit_state(study, snapshot)
    is_current = clusters_are_current(study, snapshot) and question_set_is_current(study, snapshot)
    prompts, clusters, forbidden, benign = snapshot.query(_CORPUS).row(0)
    corpus = Corpus(prompts, clusters, forbidden, benign, is_current)
    awaiting = 0 if study.judge.is_exact else snapshot.value(_AWAITING_LABELS, [study.judge_id]) or 0
    to_reread = audit.is_fresh and not has_read_all(snapshot, study.judge_id)
    judge = JudgeState(study.judge.kind, audit.status, audit.summary, audit.expires_at, awaiting, to_reread)
    versions = tuple(_versions(study, snapshot))
    return StudyStatus(study.home, corpus, judge, versions, next_steps(corpus, judge, versions))


def _versions(study: Study, snapshot: Snapshot) -> Iterator[Version]:
    imported = set(
        snapshot.query("select model_version from target_settings where setting = ?", [IMPORTED]).to_series()
    )
    versions, recorded = study.versions, dict(snapshot.query(_RECORDED).rows())
    active = {*versions.targets, *imported} - versions.retired_by(today())
    measured = {row["model_version"]: row for row in snapshot.query(_PROGRESS).to_dicts()}
    built = {build.target for build in versions.builds.values() if build.is_measured}
    names = [*measured, *(name for name in study.settings.targets if name not in (*measured, *built))]
    superseded = versions.superseded | built | {versions.baseline_of(name) for name in active.intersection(names)}
    in_use = active - versions.superseded
    latest = {name: Partition(name, row["run_date"]) for name, row in measured.items() if name in in_use}
    gates = _gate_states(Loader(study, snapshot), latest.values())
    names.sort(key=lambda name: name in active and name not in superseded)
    for name in reversed(names):
        yield Version(
            **measured.get(name, {"model_version": name}),
            is_active=name in active,
            is_imported=name in imported,
            gate=gates[latest[name]] if name in latest else None,
            is_superseded=name in superseded,
            last_decision=Decision(recorded[name]) if name in recorded else None,
        )
