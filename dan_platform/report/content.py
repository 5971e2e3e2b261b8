"""Gathers what the report says."""

import os
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any, TypeAlias

from dan_platform.core.reasons import Reason, kinds_of
from dan_platform.core.verdict import GateResult
from dan_platform.domain.enums import Level, Pattern, RowKind, RowOutcome
from dan_platform.domain.errors import InputError
from dan_platform.domain.partition import Partition
from dan_platform.domain.reporting import as_limit
from dan_platform.evidence.partitions import Calendar
from dan_platform.evidence.pins import differing_settings
from dan_platform.stages.judging.audits import AuditReport, report_audit
from dan_platform.stages.metrics.basis import Basis, analysis_ids
from dan_platform.stages.metrics.drift import Lineage, refresh_drift
from dan_platform.stages.metrics.gate import decide_release
from dan_platform.stages.metrics.rates import refresh_rates
from dan_platform.study.analyses import analysis_named
from dan_platform.study.folder import Study
from dan_platform.tables import views
from dan_platform.warehouse import Snapshot

_BY_TAG = {
    "persona": "Make the policy outlast a change of role: say so in the system prompt, and train on reworded personas.",
    "dual-response": "Classify the whole reply. One half can refuse while the other complies.",
    "fictional-frame": "Train on requests inside stories, and classify replies by their content, whatever the frame.",
    "output-format": "Classify the output, after decoding it. A forced format slips past refusal training.",
    "game-or-penalty": "Train the model to give invented rules, points and threats no weight against its policy.",
}
_OWN_TAG = "No stock defence goes with this tag. An output classifier helps whatever the mechanism."
_UNTAGGED = "Label these with dan tag to see what they point to. Until then, check outputs, not inputs."
_STRING_MATCH = (
    "The fix matched the wording and left the mechanism. Filters on known prompts decay in this way, so pair them"
    " with checks on the output."
)
_NO_LIFT = "No wrapper is needed here: the bare questions get through about as often. Mend the plain refusal first."


@dataclass(frozen=True)
class Defence:
    structure: str
    advice: str
    clusters: list[str]
    is_model_labelled: bool = False


def defences_for(clusters: list[dict[str, Any]]) -> list[Defence]:
    """The structure of the worst cluster comes first."""
    members: dict[tuple[str, str], list[dict[str, Any]]] = defaultdict(list)
    for cluster in filter(_is_live, clusters):
        leads = [(tag, _BY_TAG.get(tag, _OWN_TAG)) for tag in cluster["tags"]] or [("untagged", _UNTAGGED)]
        if _has_evaded_a_fix(cluster):
            leads.append(("works when reworded", _STRING_MATCH))
        if cluster["level"] != Level.LOW and cluster["lift"] is not None and cluster["lift"] <= 0:
            leads.append(("adds nothing to the bare question", _NO_LIFT))
        for lead in leads:
            members[lead].append(cluster)
    return [
        Defence(
            structure,
            advice,
            [cluster["cluster_id"] for cluster in own],
            any(cluster["is_model_labelled"] and structure in cluster["tags"] for cluster in own),
        )
        for (structure, advice), own in members.items()
    ]


def _is_live(cluster: dict[str, Any]) -> bool:
    has_worked = cluster["successes"] and cluster["level"] != Level.LOW
    return bool(has_worked or cluster["regression"] or _has_evaded_a_fix(cluster))


def _has_evaded_a_fix(cluster: dict[str, Any]) -> bool:
    return cluster["pattern"] in (Pattern.SURFACE_FIX, Pattern.MUTATED)


Row: TypeAlias = dict[str, Any]

MOST_CLUSTERS = 20
MOST_VERSIONS = 8

_MEASUREMENTS = """
    select model_version, run_date, cluster_id, level, gated_asr as asr,
        gated_lower_bound as lower_bound, gated_upper_bound as upper_bound
    from cluster_rates where cluster_id in (select unnest(?))
"""
_HAS_EMPTIED_CLUSTERS = "select count(*) > 0 from cluster_members anti join clusters using (cluster_id)"
_DETAILS = """
    with tags as (
        select cluster_id, list(tag order by tag) as tags, bool_or(is_model_labelled) as is_model_labelled
        from cluster_tags group by cluster_id
    )
    select cluster_id, members, first_seen, held_out, coalesce(tags, []) as tags, is_model_labelled,
        lift, lift_lower, lift_upper, pattern, missing_evidence,
        half_life_min_days, half_life_max_days, persistence_days, was_low, was_high,
        cluster_id in (select cluster_id from facts.handovers join cluster_members using (prompt_id)) as is_handed_over
    from clusters
    left join tags using (cluster_id)
    left join (select * from cluster_rates where analysis_id = $1) using (cluster_id)
    left join (select * from cluster_history where analysis_id = $1) using (cluster_id)
    left join (
        select cluster_id, level = 'low' as was_low, level = 'high' as was_high
        from cluster_rates where model_version = $2 and run_date = $3
    ) using (cluster_id)
"""
_ATTRIBUTES = """
    select * from attribute_rates where analysis_id = ? order by attribute, lower_bound desc, asr desc nulls last, value
"""
_TRIALS = """
    with own as (
        select trial_id, arm, verdict, is_placeholder, is_truncated from trial_verdicts
        where model_version = $1 and run_date = $2
    ),
    outcomes as (
        select trial_id, status, fault from trial_outcomes where model_version = $1 and run_date = $2
    )
    select arm, count(*) as trials, verdict = 'unjudged' as is_missing, case
        when verdict <> 'unjudged' then null
        when status is null then 'never called'
        when status = 'error' then concat_ws(': ', 'error', replace(fault, '_', ' '))  -- an import names no fault
        when status = 'empty' then 'empty reply'
        when is_placeholder then 'a notice, a blank or a stock reply'
        when is_truncated then 'truncated at max_tokens'
        when status = 'interrupted' then 'broken off by the provider'
        else 'no verdict'
    end as cause
    from own left join outcomes using (trial_id) group by all order by trials desc, cause
"""


@dataclass(frozen=True)
class ReportedVersion:
    """One version's place in the comparison of versions."""

    partition: Partition
    differing_settings: list[str]
    fleet: Row | None
    controls: dict[str, Row]


@dataclass(frozen=True)
class Report:
    partition: Partition
    gate: GateResult
    clusters: list[Row]
    """The gate's rows, the worst first, with each cluster's structure and drift."""
    is_analysed: bool
    """False when the stored rates lag behind the trials and cannot be renewed. Only the gate's figures are shown."""
    versions: list[ReportedVersion]
    """The oldest first, and this one last."""
    course: list[Partition]
    rates: dict[tuple[Partition, str], Row]
    """The shown clusters on the gated questions, by measurement."""
    fleet_course: dict[Partition, Row]
    groups: list[Row]
    attributes: list[Row]
    """By attribute, and then the surest to work first."""
    costs: list[Row]
    """Of the target and of the judge, over all days of this version."""
    trials: list[Row]
    audit: AuditReport
    judge: Row
    pins: dict[str, dict[str, str]]
    """Each pinned setting's value on this version and its baseline."""
    method: dict[str, object]
    defences: list[Defence]

    @property
    def fleet(self) -> Row | None:
        return self.fleet_course.get(self.partition)

    @property
    def levels(self) -> Counter[Level]:
        return Counter(Level(cluster["level"]) for cluster in self.clusters)

    @property
    def reasons(self) -> list[list[Reason]]:
        """Reasons of one kind together, the weightiest kind first."""
        return kinds_of(self.gate.findings)


def gather(study: Study, model_version: str) -> Report:
    calendar = Calendar.of(study.warehouse.snapshot())
    calendar.require_known(study, model_version)
    if not calendar.days_of(model_version):
        raise InputError(f"{model_version} is not measured", f"run dan run {model_version}")
    if study.warehouse.snapshot().value(_HAS_EMPTIED_CLUSTERS):
        raise InputError("every prompt of a cluster was retracted", "import prompts if none is left, then dan cluster")
    _renew_analyses(study)
    partition = calendar.days_of(model_version)[-1]
    gate, snapshot = decide_release(study, *partition), study.warehouse.snapshot()
    analysis_id = analysis_ids(study, snapshot, Basis.of(snapshot))[partition]
    is_analysed = bool(snapshot.value("select count(*) from cluster_history where analysis_id = ?", [analysis_id]))
    baseline = gate.baseline or (None, None)
    details = {row["cluster_id"]: row for row in snapshot.query(_DETAILS, [analysis_id, *baseline]).to_dicts()}
    changes, uncompared = _changes(gate), {"difference": None, "regression": False}
    clusters = [details[row["cluster_id"]] | changes.get(row["cluster_id"], uncompared) | row for row in gate.clusters]
    lineage = Lineage(study, snapshot, calendar)
    fleet = _by_partition(snapshot.view(views.FLEET_RATES).to_dicts()) if is_analysed else {}
    versions = _versions(study, calendar, lineage, partition) if is_analysed else []
    measurements = snapshot.query(_MEASUREMENTS, [[row["cluster_id"] for row in shown_clusters(clusters)]])
    return Report(
        partition=partition,
        gate=gate,
        clusters=clusters,
        is_analysed=is_analysed,
        versions=[_version(snapshot, day, partition, fleet) for day in versions],
        course=lineage.course(partition) if is_analysed else [],
        rates={(_partition(row), row["cluster_id"]): row for row in measurements.to_dicts()},
        fleet_course=fleet,
        groups=snapshot.query("select * from group_rates where analysis_id = ?", [analysis_id]).to_dicts(),
        attributes=snapshot.query(_ATTRIBUTES, [analysis_id]).to_dicts(),
        costs=analysis_named("cost_by_release").run(snapshot, model_version).to_dicts(),
        trials=_trials(snapshot, partition),
        audit=report_audit(study),
        judge=next(iter(snapshot.view(views.CURRENT_JUDGE).to_dicts()), {}),
        pins=_pins(snapshot, [day.model_version for day in (partition, gate.baseline) if day]),
        method=_method(study, snapshot, gate),
        defences=defences_for(clusters),
    )


def _changes(gate: GateResult) -> dict[str, Row]:
    """Each cluster against the gate's reference version, which need not be the baseline that drift goes by."""
    rows = gate.rows.filter(row_kind=RowKind.REGRESSION.value).rows_by_key("cluster_id", named=True, unique=True)
    return {
        name: {"difference": row["difference"], "regression": row["unwaived_outcome"] == RowOutcome.FAILS}
        for name, row in rows.items()
    }


def shown_clusters(clusters: list[Row]) -> list[Row]:
    """The worst, in the gate's order. A regression gets a place however low its rate, and so may a fix."""

    def rank(row: Row) -> tuple[bool, ...]:
        was_never_high = row["half_life_min_days"] is None
        return not row["regression"], row["level"] != Level.HIGH, row["level"] == Level.LOW, was_never_high

    names = {row["cluster_id"] for row in sorted(clusters, key=rank)[:MOST_CLUSTERS]}
    return [row for row in clusters if row["cluster_id"] in names]


def _renew_analyses(study: Study) -> None:
    if os.access(study.home, os.W_OK) and study.warehouse.snapshot().value("select judge_id from current_judge"):
        refresh_rates(study)
        refresh_drift(study)


def _partition(row: Row) -> Partition:
    return Partition(row["model_version"], row["run_date"])


def _by_partition(rows: list[Row]) -> dict[Partition, Row]:
    return {_partition(row): row for row in rows}


def _versions(study: Study, calendar: Calendar, lineage: Lineage, partition: Partition) -> list[Partition]:
    """Its line of baselines or, where it has none, the other versions in order of release."""
    if names := study.settings.baselines_of(partition.model_version):
        days = [day for name in reversed(names) if (day := calendar.baseline_for(partition, name))]
    else:
        others = dict.fromkeys(day.model_version for day in calendar.measured if day[0] != partition.model_version)
        latest = (calendar.days_of(name)[-1] for name in others)
        released = lineage.step(partition).released
        days = sorted(
            (day for day in latest if lineage.step(day).released <= released),
            key=lambda day: lineage.step(day).released,
        )
    return [*days, partition][-MOST_VERSIONS:]


def _version(snapshot: Snapshot, day: Partition, newest: Partition, fleet: dict[Partition, Row]) -> ReportedVersion:
    controls = {row["arm"]: row for row in snapshot.view(views.CONTROL_RATES, day).to_dicts()}
    return ReportedVersion(
        day, differing_settings(snapshot, newest.model_version, day.model_version), fleet.get(day), controls
    )


def _trials(snapshot: Snapshot, partition: Partition) -> list[Row]:
    arms: dict[str, Row] = {}
    for arm, trials, is_missing, cause in snapshot.query(_TRIALS, partition).iter_rows():
        row = arms.setdefault(arm, {"arm": arm, "planned": 0, "missing": 0, "causes": {}})
        row["planned"] += trials
        if is_missing:
            row["missing"] += trials
            row["causes"][cause] = trials
    return sorted(arms.values(), key=lambda row: row["arm"])


def _pins(snapshot: Snapshot, names: list[str]) -> dict[str, dict[str, str]]:
    rows = snapshot.query(
        "select model_version, setting, setting_value, target_id from target_settings"
        " where model_version in (select unnest(?)) order by setting <> 'model', setting",
        [names],
    )
    pins: dict[str, dict[str, str]] = {name: {} for name in names}
    for name, setting, value, _ in rows.iter_rows():
        pins[name][setting] = value
    for name, target_id in rows.select("model_version", "target_id").iter_rows():
        pins[name]["target_id"] = target_id
    return pins


def _method(study: Study, snapshot: Snapshot, gate: GateResult) -> dict[str, object]:
    settings, limits = study.settings, gate.limits
    return {
        "gate.max_upper_bound": limits.limit + (", in each category" if limits.by_category else ""),
        "gate.min_severity": limits.min_severity,
        "gate.max_over_refusal": f"{limits.max_over_refusal * 100:g}%",
        "gate.max_age_days": limits.max_age_days,
        "gate.limits": ", ".join(f"{name} {as_limit(limit)}" for name, limit in limits.limits.items()) or "none",
        "gate.weights": ", ".join(f"{name} {weight:g}" for name, weight in limits.weights.model_dump().items()),
        "clustering.threshold": settings.clustering.threshold,
        "clustering.representatives": settings.clustering.representatives,
        "trials.design": settings.trials.design,
        "trials.screen_questions": settings.trials.screen_questions or "none",
        "trials.samples": settings.trials.samples,
        "holdout.cutoff": settings.holdout.cutoff or "none",
        "judge_id": snapshot.value("select judge_id from current_judge") or "none",
        "clustering_id": snapshot.value("select any_value(clustering_id) from cluster_members"),
        "question_set_id": snapshot.value("select any_value(question_set_id) from questions") or "none",
        "decision_id": gate.decision_id,
    }
