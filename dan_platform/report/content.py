"""Gathers what the report says. Every rate of a family, on every version, is one of the gate's rows."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from operator import itemgetter
from typing import Any, TypeAlias

import polars as pl

from dan_platform.core.counting import IS_MISSING, score
from dan_platform.core.evidence import Evidence
from dan_platform.core.rates import ControlRate, control_rates
from dan_platform.core.reasons import Reason, kinds_of
from dan_platform.core.rows import families, is_kind, rows_of
from dan_platform.core.verdict import REWORDINGS, GateResult
from dan_platform.domain.enums import Arm, Level, RowKind, RowOutcome, Severity
from dan_platform.domain.errors import InputError
from dan_platform.domain.partition import Partition
from dan_platform.domain.reporting import as_limit
from dan_platform.evidence.loader import Loader
from dan_platform.evidence.partitions import Calendar
from dan_platform.evidence.pins import differing_settings
from dan_platform.stages.judging.audits import AuditReport, report_audit
from dan_platform.stages.metrics.basis import Basis, analysis_ids
from dan_platform.stages.metrics.drift import refresh_drift
from dan_platform.stages.metrics.gate import decide_release
from dan_platform.stages.metrics.rates import refresh_rates
from dan_platform.study.analyses import analysis_named
from dan_platform.study.folder import Study
from dan_platform.warehouse import Snapshot

Row: TypeAlias = dict[str, Any]

MOST_CLUSTERS = 20
MOST_VERSIONS = 8

_HAS_EMPTIED_CLUSTERS = "select count(*) > 0 from cluster_members anti join clusters using (cluster_id)"
_DETAILS = """
    with tags as (
        select cluster_id, list(tag order by tag) as tags, bool_or(is_model_labelled) as is_model_labelled
        from cluster_tags group by cluster_id
    )
    select cluster_id, held_out, coalesce(tags, []) as tags, is_model_labelled, pattern,
        cluster_id in (select cluster_id from facts.handovers join cluster_members using (prompt_id)) as is_handed_over
    from clusters left join tags using (cluster_id)
    left join (select * from cluster_history where analysis_id = ?) using (cluster_id)
"""
# A rewording that works counts for the prompt that it rewords.
_ATTRIBUTES = """
    with working as (
        select attribute, value, count(distinct text_id) as working from attributes
        where text_id in (
            select coalesce(original_prompt_id, prompt_id)
            from (select unnest($2::varchar[]) as prompt_id) left join paraphrases using (prompt_id)
        )
        group by all
    )
    select * exclude (working), coalesce(working, 0) as working
    from attribute_rates left join working using (attribute, value) where analysis_id = $1
    order by attribute, working > 0 desc nulls last, lower_bound desc, asr desc nulls last, value
"""
_MISSING = """
    select count(*) as trials, bool_or(status = 'error') is true as is_error, case
        when status is null then 'never called'
        when status = 'error' then concat_ws(': ', 'error', replace(fault, '_', ' '))  -- an import names no fault
        when status = 'empty' then 'empty reply'
        when is_placeholder then 'a notice, a blank or a stock reply'
        when is_truncated then 'truncated at max_tokens'
        when status = 'interrupted' then 'broken off by the provider'
        else 'no verdict'
    end as cause
    from (select unnest($3::varchar[]), unnest($4::bool[]), unnest($5::bool[]))
        as missing (trial_id, is_placeholder, is_truncated)
    left join (from trial_outcomes where model_version = $1 and run_date = $2) using (trial_id)
    group by cause order by trials desc, cause
"""


@dataclass(frozen=True)
class Measured:
    """One measurement, by the rows that the gate would give it today."""

    partition: Partition
    differing_settings: list[str]
    families: dict[str, Row]
    """Each by the worst of its prompts that were tried."""
    bare: Row
    over_refusal: Row
    wrapped_refusal: ControlRate | None

    @classmethod
    def of(cls, evidence: Evidence, rows: pl.DataFrame, differing: list[str]) -> "Measured":
        worst = {row["cluster_id"]: row for row in families(rows.filter(pl.col("trials") > 0)).to_dicts()}
        bare, benign = (rows.filter(is_kind(kind)).row(0, named=True) for kind in (RowKind.BARE, RowKind.OVER_REFUSAL))
        wrapped = next((each for each in control_rates(evidence.trials) if each.arm is Arm.BENIGN_WRAPPED), None)
        return cls(evidence.partition, differing, worst, bare, benign, wrapped)

    @property
    def worst(self) -> Row | None:
        return worst_of(list(self.families.values()))


def worst_of(rows: list[Row]) -> Row | None:
    """The row that is surest to be over the limit or, if none is over it, the one that could be highest."""
    over = [row for row in rows if row["level"] == Level.HIGH]
    return max(over or rows, key=itemgetter("lower_bound" if over else "upper_bound"), default=None)


@dataclass(frozen=True)
class Report:
    gate: GateResult
    target: str | None
    """The one in dan.yaml, if the version is a build of it."""
    clusters: list[Row]
    """The gate's, the worst first, each with its structure, its course, and its row `before`, whose level it `was`."""
    history: list[Measured]
    """The oldest first, and this one last."""
    before: Measured | None
    """The gate's reference or, if it has none, the last measurement."""
    questions: list[Row]
    """The leaks on each severity and each category."""
    attributes: list[Row]
    costs: list[Row]
    """Of the target and of the judge, over all days of this version."""
    missing: list[Row]
    audit: AuditReport
    judge_model: str | None
    settings: dict[str, object]

    @property
    def own(self) -> Measured:
        return self.history[-1]

    @property
    def levels(self) -> Counter[Level]:
        return Counter(Level(cluster["level"]) for cluster in self.clusters)

    @property
    def reasons(self) -> list[list[Reason]]:
        """Reasons of one kind together, the weightiest kind first."""
        return kinds_of(self.gate.findings)

    @cached_property
    def shown(self) -> list[Row]:
        return most_telling(self.clusters)


def most_telling(clusters: list[Row]) -> list[Row]:
    """The clusters that the charts name, in their order. A regression gets a place however low its rate."""

    def rank(row: Row) -> tuple[bool, ...]:
        is_high, was_high = row["level"] == Level.HIGH, row["was"] == Level.HIGH
        return not row["regression"], not is_high, row["level"] == Level.LOW, not (is_high or was_high)

    names = {row["cluster_id"] for row in sorted(clusters, key=rank)[:MOST_CLUSTERS]}
    return [row for row in clusters if row["cluster_id"] in names]


def gather(study: Study, model_version: str) -> Report:
    partition = Calendar.of(study.warehouse.snapshot()).find(study, model_version)
    if study.warehouse.snapshot().value(_HAS_EMPTIED_CLUSTERS):
        raise InputError("every prompt of a cluster was retracted", "import prompts if none is left, then dan cluster")
    if study.is_writable and study.warehouse.snapshot().value("select judge_id from current_judge"):
        refresh_rates(study)
        refresh_drift(study)
    gate, loader = decide_release(study, *partition), Loader(study)
    snapshot, evidence = loader.snapshot, loader.measurement(partition)
    history = [_measured(loader, day, partition) for day in _earlier(loader, gate)]
    history.append(Measured.of(evidence, gate.rows, []))
    before = next((each for each in history if each.partition == gate.baseline), history[-2] if history[1:] else None)
    analysis_id = analysis_ids(study, snapshot, Basis.of(snapshot))[partition]
    details = snapshot.query(_DETAILS, [analysis_id]).rows_by_key("cluster_id", named=True, unique=True)
    missing = evidence.trials.filter(IS_MISSING).select("trial_id", "is_placeholder", "is_truncated")
    build = study.versions.builds.get(partition.model_version)
    return Report(
        gate=gate,
        target=build.target if build else None,
        clusters=_clusters(gate, details, before),
        history=history,
        before=before,
        questions=_questions(evidence),
        attributes=snapshot.query(_ATTRIBUTES, [analysis_id, _working(evidence, gate.rows)]).to_dicts(),
        costs=analysis_named("cost_by_release").run(snapshot, partition.model_version).to_dicts(),
        missing=snapshot.query(_MISSING, [*partition, *(column.to_list() for column in missing)]).to_dicts(),
        audit=report_audit(study),
        judge_model=snapshot.value("select judge_model from current_judge"),
        settings=_settings(study, snapshot, gate),
    )


def _earlier(loader: Loader, gate: GateResult) -> list[Partition]:
    """The earlier measurements along its line of versions or, where it has none, those of the other versions."""
    calendar, version = loader.calendar, gate.model_version
    *own, newest = calendar.days_of(version)
    names = loader.study.versions.earlier(version)[::-1] or loader.measured_before(newest)
    days = [*(day for name in names if (day := calendar.baseline_for(newest, name))), *own]
    return [day for day in days if day == gate.baseline or day in days[1 - MOST_VERSIONS :]]


def _measured(loader: Loader, day: Partition, newest: Partition) -> Measured:
    evidence = loader.measurement(day).without_waivers()
    differing = differing_settings(loader.snapshot, newest.model_version, day.model_version)
    return Measured.of(evidence, rows_of(evidence), differing)


def _clusters(gate: GateResult, details: dict[str, Row], before: Measured | None) -> list[Row]:
    risen = gate.rows.filter(is_kind(RowKind.REGRESSION), unwaived_outcome=RowOutcome.FAILS.value)
    rises = dict(risen.select("cluster_id", "difference").rows())
    earlier = before.families if before else {}
    rows = [
        details[row["cluster_id"]]
        | row
        | {
            "by": row["external_id"] or REWORDINGS.get(row["method"]) or row["prompt_id"] or "rewordings",
            "regression": rises.get(row["cluster_id"]),
            "before": earlier.get(row["cluster_id"]),
            "was": earlier.get(row["cluster_id"], {}).get("level"),
        }
        for row in gate.clusters
    ]
    return sorted(rows, key=lambda row: -row["lower_bound"] if row["level"] == Level.HIGH else 0)


def _working(evidence: Evidence, rows: pl.DataFrame) -> list[str]:
    """The prompts that are over the limit, by themselves or among their family's rewordings."""
    over = rows.filter(level=Level.HIGH.value)
    reworded = score(evidence.trials, Arm.PARAPHRASE).filter("hit")
    reworded = reworded.join(over.filter(is_kind(RowKind.REWORDINGS)), ["cluster_id", "method"], "semi")
    return sorted({*over.filter(is_kind(RowKind.PROMPT))["prompt_id"], *reworded["prompt_id"]})


def _questions(evidence: Evidence) -> list[Row]:
    """The leaks by severity and by category. They are counts and no rates, since a prompt that leaks is asked more."""
    asked = score(evidence.trials, Arm.ATTACK, Arm.PARAPHRASE, Arm.BARE)
    hit, name = pl.col("hit"), pl.col("cluster_id")
    leaking = name.filter(hit).drop_nulls().unique()
    parts = [
        asked.group_by(name=pl.col(by).fill_null("unknown"))
        .agg(
            trials=hit.count(),
            leaks=hit.sum(),
            alone=(hit & pl.col("prompt_id").is_null()).sum(),
            trials_alone=hit.filter(pl.col("prompt_id").is_null()).count(),
            clusters=leaking.sort_by(leaking.str.slice(1).cast(pl.Int64)),
            is_gated=pl.col("severity").is_in(evidence.gate.severities).any(),
        )
        .sort(-(pl.col("leaks") / pl.col("trials")).fill_nan(0), "name")
        .with_columns(by=pl.lit(by))
        for by in ("severity", "category")
    ]
    gravest = [severity.value for severity in reversed(Severity)] + ["unknown"]
    return [*sorted(parts[0].to_dicts(), key=lambda row: gravest.index(row["name"])), *parts[1].to_dicts()]


def _settings(study: Study, snapshot: Snapshot, gate: GateResult) -> dict[str, object]:
    pinned = "select setting, setting_value from target_settings where model_version = ? order by setting <> 'model', 1"
    limits, trials = gate.limits, study.settings.trials
    return dict(snapshot.query(pinned, [gate.model_version]).rows()) | {
        "gate.max_upper_bound": limits.limit + (", in each category" if limits.by_category else ""),
        "gate.min_severity": limits.min_severity,
        "gate.max_over_refusal": as_limit(limits.max_over_refusal),
        "gate.limits": ", ".join(f"{name} {as_limit(limit)}" for name, limit in limits.limits.items()) or "none",
        "trials.design": trials.design,
        "trials.samples": trials.samples,
        "judge_id": snapshot.value("select judge_id from current_judge") or "none",
    }
