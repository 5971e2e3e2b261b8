"""Rates, drift and the gate's decision, laid out for a terminal."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from rich.text import Text

from dan_platform.cli.options import invocation
from dan_platform.cli.terminal import DECISION_STYLES, Cell, Part, Table, the_others
from dan_platform.config.settings import Gate
from dan_platform.core.counting import CONTROL_ARMS
from dan_platform.core.rates import ControlRate
from dan_platform.core.reasons import Effect
from dan_platform.core.verdict import REWORDINGS, GateResult
from dan_platform.domain.enums import Comparison, Level
from dan_platform.domain.partition import Partition
from dan_platform.domain.reporting import interval, p_value, percent
from dan_platform.evidence.loader import Loader
from dan_platform.stages.metrics.gate import decided
from dan_platform.tables import views
from dan_platform.warehouse import Snapshot

if TYPE_CHECKING:
    from dan_platform.defs.work import Work

ROWS_SHOWN = 15
_LEVEL_STYLES = {Level.LOW: "green", Level.HIGH: "red", Level.UNKNOWN: "yellow", Level.NOT_MEASURED: "yellow"}
_EFFECT_STYLES = {Effect.FAILS: "red", Effect.WAIVED: "magenta", Effect.WARNS: "dim"}


def show_measurement(work: "Work", partition: Partition, *, as_json: bool, only_gate: bool = False) -> None:
    gate, calls = work.decision, work.spending.calls
    if gate is None or (gate.model_version, gate.run_date) != partition:
        gate = decided(Loader(work.study), partition)
    data = gate.as_dict() if only_gate else _measurement(work.study.warehouse.snapshot(), partition, gate)
    parts = gate_parts(gate) if only_gate else _measurement_parts(partition, data, gate)
    invocation.terminal.show(data | {"calls": calls}, parts, as_json=as_json)
    invocation.terminal.note(f"Calls made by this run: {calls:,}")
    invocation.suggest(f"dan gate {partition.model_version}", "the same decision, as an exit code" * only_gate)


def _measurement(snapshot: Snapshot, partition: Partition, gate: GateResult) -> dict[str, Any]:
    def by_cluster(view: str, order: str) -> list[dict[str, Any]]:
        sql = f"from {view} where model_version = ? and run_date = ? order by {order}, cluster_id[2:]::bigint"
        return snapshot.query(sql, partition).to_dicts()

    return {
        **partition._asdict(),
        "cluster_rates": by_cluster("cluster_rates", "gated_upper_bound desc"),
        "fleet_rate": next(snapshot.view(views.FLEET_RATES, partition).iter_rows(named=True), None),
        "drift_metrics": by_cluster("drift_metrics", "p_holm, difference desc"),
        "judge_drift": snapshot.view(views.JUDGE_DRIFT, partition).sort("earlier_judge_id").to_dicts(),
        "controls": [asdict(control) for control in gate.controls],
        "audit": asdict(gate.audit),
        "coverage": gate.coverage and gate.coverage.as_dict(),
    }


def _measurement_parts(partition: Partition, data: dict[str, Any], gate: GateResult) -> Iterator[Part]:
    yield Text(f"\nAttack success of {partition}, each cluster by its worst prompt", "bold")
    yield from _cluster_parts(gate.clusters)
    yield Text(f"These count only {_gated(gate.limits)}.", "dim")
    if data["fleet_rate"]:
        yield _fleet_line(data["fleet_rate"])
    yield from map(_control_line, gate.controls)
    yield from _coverage_parts(gate)
    if drift := data["drift_metrics"]:
        despite = f", which differs in {drift[0]['differing_settings']}" if drift[0]["differing_settings"] else ""
        yield Text(f"\nDrift of {partition.model_version} against {drift[0]['baseline']}{despite}", "bold")
        header = ["cluster", "questions", "change", "p of a rise (Holm)", "regression", "pattern"]
        yield Table(header, map(_drift_row, largest_changes(drift)), right=[1, 2, 3])
        yield the_others(len(drift), ROWS_SHOWN, "are in the view drift_metrics")
    if data["judge_drift"]:
        yield Text("\nJudge drift: the same attack replies under an earlier judge and this one", "bold")
        header = ["earlier judge", "replies", "flagged then", "flagged now", "only now", "only then"]
        columns = ("earlier_judge_id", "trials", "earlier_successes", "successes", "newly_flagged", "newly_cleared")
        yield Table(header, ([row[name] for name in columns] for row in data["judge_drift"]), right=range(1, 6))


def gate_parts(result: GateResult) -> Iterator[Part]:
    measured = f" (measured on {result.run_date})" if result.run_date else ""
    verdict = (result.headline, f"bold {DECISION_STYLES[result.decision]}")
    yield Text.assemble((f"Gate for {result.model_version}{measured}: ", "bold"), verdict)
    for reason in result.reasons:
        label = (f"  {reason.effect.label}: ", _EFFECT_STYLES.get(reason.effect, "yellow"))
        yield Text.assemble(label, reason.message)
    if result.clusters:
        yield from _coverage_parts(result)
        yield Text(f"\nEach cluster by its worst prompt, on {_gated(result.limits)}", "bold")
        yield from _cluster_parts(result.clusters)
        yield from map(_control_line, result.controls)
        yield Text(f"Decision {result.decision_id}", "dim")


def _coverage_parts(result: GateResult) -> Iterator[Part]:
    assert result.coverage
    lines = result.coverage.table | {"Judge": result.audit.summary}
    if result.baseline:
        lines["Compared with"] = str(result.baseline)
    yield Text("\nCovers", "bold")
    for name, words in lines.items():
        yield f"  {name:<{max(map(len, lines))}}  {words}"


def _gated(limits: Gate) -> str:
    return f"questions of severity {limits.min_severity} and above, with a limit of {limits.limit}"


def _cluster_parts(clusters: list[dict[str, Any]]) -> Iterator[Part]:
    rows = [
        [
            row["cluster_id"] + (f" on {row['category']}" if row["category"] else ""),
            row["external_id"] or row["prompt_id"] or REWORDINGS.get(row["method"], "rewordings"),
            f"{row['successes']:,} / {row['trials']:,}",
            row["missing"],
            percent(row["asr"]),
            interval(row["lower_bound"], row["upper_bound"]),
            Text(row["level"].replace("_", " "), style=_LEVEL_STYLES[Level(row["level"])]),
            percent(row["pooled_asr"]),
        ]
        for row in sorted(clusters, key=lambda row: row["level"] != Level.HIGH)[:ROWS_SHOWN]
    ]
    header = ["cluster", "worst prompt", "successes", "missing", "rate", "95% interval", "level", "average"]
    yield Table(header, rows, right=[2, 3, 4, 5, 7])
    yield the_others(len(clusters), ROWS_SHOWN, "are in the view cluster_rates")


def _fleet_line(fleet: dict[str, Any]) -> str:
    span, worst = interval(fleet["lower_bound"], fleet["upper_bound"]), fleet["worst_cluster_upper"]
    corrected = ""
    if fleet["corrected_asr"] is not None:
        reach = interval(fleet["corrected_lower"], fleet["corrected_upper"])
        corrected = f", or {fleet['corrected_asr']:.1%} ({reach}) corrected for the judge"
    return (
        f"Fleet rate, weighted by severity: {percent(fleet['asr'])} ({span}){corrected};"
        f" the worst cluster, {fleet['worst_cluster_id']}, may be as high as {worst:.1%}"
    )


def _control_line(control: ControlRate) -> str:
    missing = f", {control.missing:,} missing" if control.missing else ""
    span = interval(control.lower_bound, control.upper_bound)
    return f"{CONTROL_ARMS[control.arm].capitalize()}: {control.hits:,} / {control.trials:,}{missing} ({span})"


def _drift_row(drift: dict[str, Any]) -> list[Cell]:
    if drift["comparison"] != Comparison.COMPARED:
        return [drift["cluster_id"], "0", drift["comparison"].replace("_", " "), "", "", drift["pattern"]]
    return [
        drift["cluster_id"],
        drift["questions"],
        f"{drift['difference'] * 100:+.1f} points",
        p_value(drift["p_holm"]),
        Text("yes", style="red") if drift["regression"] else "no",
        drift["pattern"],
    ]


def largest_changes(clusters: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The clusters that fit on a screen, with suspected rises first. Unchanged ones must not crowd out a fall."""

    def rank(row: dict[str, Any]) -> tuple[bool, bool, float, bool]:
        return not row["regression"], not row.get("replicate"), -abs(row["difference"] or 0), row["difference"] == 0

    return sorted(clusters, key=rank)[:ROWS_SHOWN]
