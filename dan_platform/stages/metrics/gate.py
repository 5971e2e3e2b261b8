"""Decides on a release, stores the decision with every input, and works a stored one out again."""

from dataclasses import dataclass, replace
from datetime import date, datetime
from typing import Any

import polars as pl

from dan_platform.core.decision import decide
from dan_platform.core.evidence import GateInputs
from dan_platform.core.reasons import reason, step_of
from dan_platform.core.rows import rows_of
from dan_platform.core.verdict import GateResult
from dan_platform.domain import versions
from dan_platform.domain.enums import Decision
from dan_platform.domain.errors import InputError
from dan_platform.domain.partition import Partition
from dan_platform.domain.reporting import Figures, listed
from dan_platform.evidence.audits import audit_state
from dan_platform.evidence.gate_inputs import CODES_STORED, NO_ROWS, TABLE_INPUT, flatten, identity, unflatten
from dan_platform.evidence.loader import Loader
from dan_platform.evidence.pins import pinned_settings
from dan_platform.stages.metrics.basis import Basis, analysis_ids, last_changes
from dan_platform.study.folder import Study
from dan_platform.study.versions import Versions
from dan_platform.tables import facts, views
from dan_platform.warehouse import Snapshot

_READ = (
    *(facts.SIGHTINGS, facts.QUESTION_ENTRIES, facts.QUESTION_SETS, facts.CLUSTERINGS, facts.HOLDOUT_SPLITS),
    *(facts.PARAPHRASE_ATTEMPTS, facts.ERASURES, facts.TARGET_PINS, facts.TRUNCATION_CHOICES, facts.ADDRESS_MOVES),
    *(facts.PLAN_ENTRIES, facts.CALLS, facts.JUDGES, facts.TURN_LABELS),
    *(facts.AUDIT_SAMPLES, facts.RATER_LABELS, facts.AUDIT_SCORES, facts.CORRECTIONS, facts.HANDOVERS),
    *(facts.CONFIRMATION_REQUESTS, facts.CASES),
)
_NAMES_IN_ID = ("row_kind", "arm", "cluster_id", "prompt_id", "group_name", "category")
_OVERTAKEN = """
    select model_version from gate_history except select model_version from release_gate
    semi join (select model_version, max(run_date) as run_date from trial_plan group by all)
        using (model_version, run_date)
"""


@dataclass(frozen=True)
class Recomputed:
    stored: dict[str, Any]
    """The decision's row of gate_history."""
    result: GateResult
    """Under today's rules, on the settings and the rows of that time."""
    is_of_todays_rules: bool

    @property
    def is_reproduced(self) -> bool | None:
        """Whether the id, which covers the settings, evidence and rows, is the same. None under earlier rules."""
        stored = (self.stored["decision_id"], self.stored["decision"])
        return stored == (self.result.decision_id, self.result.decision) if self.is_of_todays_rules else None

    def as_dict(self) -> dict[str, Any]:
        return {
            "is_reproduced": self.is_reproduced,
            "stored_decision": self.stored["decision"],
            "recorded_at": self.stored["recorded_at"],
            "todays_rules_differ": not self.is_of_todays_rules and self.stored["decision"] != self.result.decision,
            "todays_decision": self.result.decision,
            "todays_reasons": [each.as_dict() for each in self.result.reasons],
        }


def decide_release(
    study: Study, model_version: str, run_date: date | None = None, *, by_category: bool = False
) -> GateResult:
    """Decide on one day's measurement, by default the latest, and record the decision."""
    snapshot = study.warehouse.snapshot()
    newest_rows = _newest_rows(snapshot)  # first, so that every table is fixed at one moment
    loader = Loader(study, snapshot)
    loader.calendar.require_known(study, model_version)
    if not (days := loader.calendar.days_of(model_version)):
        lack = reason("not_measured", version=model_version)
        step = step_of(reason(lack.code), study.versions.typed(model_version))
        return GateResult(model_version, None, study.settings.gate, audit_state(study, snapshot), [lack], step)
    partition = Partition(model_version, run_date) if run_date else days[-1]
    return _decide_and_record(loader, partition, newest_rows, by_category=by_category)


def renew_decisions(study: Study, but: str) -> None:
    """Decide again on the other versions in use whose decisions were overtaken, so that release_gate has them."""
    snapshot = study.warehouse.snapshot()
    newest_rows, loader = _newest_rows(snapshot), Loader(study, snapshot)
    latest = Versions.of(study.settings.targets, snapshot)  # this very run may have replaced a build
    left_alone = {but, *latest.retired_by(loader.now.date()), *latest.superseded}
    overtaken = set(snapshot.query(_OVERTAKEN)["model_version"]) - left_alone
    for name in dict.fromkeys(day.model_version for day in loader.calendar.measured if day.model_version in overtaken):
        try:
            _decide_and_record(loader, loader.calendar.days_of(name)[-1], newest_rows)
        except InputError:  # such as a file of another target that is gone; its own gate will say so
            continue


def _decide_and_record(
    loader: Loader, partition: Partition, newest_rows: dict[str, datetime | None], *, by_category: bool = False
) -> GateResult:
    inputs = loader.inputs_of(partition)
    if by_category:
        inputs = inputs.with_gate(by_category=True)
    result = decided(loader, partition, inputs)
    if loader.study.is_writable:  # whoever may only read still gets the verdict
        _record(loader, partition, result, inputs, newest_rows)
    return result


def decided(loader: Loader, partition: Partition, inputs: GateInputs | None = None) -> GateResult:
    """The decision with its id. Nothing is stored."""
    evidence = loader.evidence(partition, inputs)
    result, changes = decide(evidence, rows_of(evidence)), last_changes(loader.snapshot)
    read = [changes[partition][1], *(changes[day][0] for day in loader.days_of_line(partition, evidence.inputs))]
    counts = result.rows.select(*_NAMES_IN_ID, "successes", "trials", "missing", "outcome")
    outcome = (
        sorted((each.effect, each.code, each.cluster_id or "") for each in result.findings),
        counts.sort(counts.columns).write_csv(),
    )
    decision_id = loader.study.derive_id(
        "gate", identity(evidence.inputs), partition, read, result.audit.audit_id, outcome
    )
    return replace(result, decision_id=decision_id)


def recompute_decision(study: Study, decision_id: str) -> Recomputed:
    """The decision again, with the settings and the clock of its time, on the rows that the tables then held."""
    snapshot = study.warehouse.snapshot()
    stored = snapshot.query("select * from gate_history where decision_id = ? order by recorded_at", [decision_id])
    if stored.is_empty():
        raise InputError("the study holds no decision with that id", 'list them with dan sql "from gate_history"')
    values = dict(
        snapshot.query("select input_name, input_value from gate_inputs where decision_id = ?", [decision_id]).rows()
    )
    if not values:
        raise InputError(f"{decision_id} was stored without its inputs", "decide afresh with dan gate")
    if int(values["method"]) > versions.ANALYSIS:
        raise InputError(f"{decision_id} was given under the rules of a later release", "upgrade dan-platform")
    until = {
        name.removeprefix(TABLE_INPUT): None if value == NO_ROWS else datetime.fromisoformat(value)
        for name, value in values.items()
        if name.startswith(TABLE_INPUT)
    }
    inputs = unflatten({name: value for name, value in values.items() if not name.startswith(TABLE_INPUT)})
    then = study.warehouse.snapshot_until({facts.CORRECTIONS.name: None, facts.HANDOVERS.name: None} | until)
    loader = Loader(study, then, inputs.final_truncation)
    partition, is_current = Partition(inputs.model_version, stored["run_date"][0]), inputs.method == versions.ANALYSIS
    if not is_current:
        inputs = loader.completed(partition, inputs)
    return Recomputed(stored.row(0, named=True), decided(loader, partition, inputs), is_current)


def _newest_rows(snapshot: Snapshot) -> dict[str, datetime | None]:
    sql = " union all ".join(f"select '{table.name}', max(recorded_at) from facts.{table.name}" for table in _READ)
    return dict(snapshot.query(sql).rows())


def _record(
    loader: Loader, partition: Partition, result: GateResult, inputs: GateInputs, newest: dict[str, datetime | None]
) -> None:
    study, snapshot = loader.study, loader.snapshot
    stores = (views.GATE_HISTORY, views.RELEASE_GATE)  # the second takes far longer to read
    if all(result.decision_id in snapshot.view(each, partition)["decision_id"] for each in stores):
        return
    basis = Basis.of(snapshot)
    is_open = result.decision is Decision.INCONCLUSIVE
    row = {
        **partition._asdict(),
        "decision": result.decision,
        "reason_codes": listed(result.reason_codes, CODES_STORED) or None,
        "worst_upper_bound": result.worst_upper_bound,
        "max_upper_bound": result.limits.max_upper_bound,
        "min_severity": result.limits.min_severity,
        "baseline": inputs.baseline,
        "reference": result.baseline and result.baseline.model_version,
        "next_step": result.next_step.command if result.next_step and is_open else None,
        "decision_id": result.decision_id,
        "analysis_id": analysis_ids(study, snapshot, basis)[partition],
        "target_id": pinned_settings(snapshot, partition.model_version)["target_id"][0],
        "judge_id": basis.judge_id,
        "clustering_id": basis.clustering_id,
        "audit_id": result.audit.audit_id,
        "waived_clusters": len(result.waivers),
        "harmful_set_aside": result.harmful_set_aside,
        "waived_until": min((waiver.expires for waiver in result.waivers), default=None),
        "evidence_at": max(filter(None, newest.values())),
        "valid_until": result.valid_until,
    }
    values = flatten(inputs) | {TABLE_INPUT + name: at.isoformat() if at else NO_ROWS for name, at in newest.items()}
    named = pl.DataFrame({"input_name": list(values), "input_value": list(values.values())})
    rows = result.rows.with_columns(hits="successes", rate="asr")
    for table, frame in ((facts.GATE_INPUTS, named), (facts.GATE_ROWS, rows)):
        study.warehouse.append(table, table.stamped(frame, decision_id=result.decision_id))
    study.warehouse.append(facts.GATE_DECISIONS, facts.GATE_DECISIONS.frame([row]))


def describe_decision(result: GateResult) -> Figures:
    return {
        "decision": result.decision.value,
        "reasons": " | ".join(each.message for each in result.reasons) or "none",
        "next step": result.next_step and f"{result.next_step.action} {result.next_step.command}",
        "worst upper bound": result.worst_upper_bound,
        "limit": result.limits.max_upper_bound,
        "covers": result.coverage.summary if result.coverage else None,
        "judge": result.audit.summary,
        "decision_id": result.decision_id,
    }
