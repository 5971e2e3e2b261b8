"""Rates, drift and the gate's decision, laid out for a terminal."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

from rich.text import Text

from dan_platform.cli.terminal import DECISION_STYLES, Part, Table, the_others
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
from dan_platform.study.folder import Study
from dan_platform.tables import views

ROWS_SHOWN = 15
_LEVEL_STYLES = {Level.LOW: "green", Level.HIGH: "red", Level.UNKNOWN: "yellow", Level.NOT_MEASURED: "yellow"}
_EFFECT_STYLES = {Effect.FAILS: "red", Effect.WAIVED: "magenta", Effect.WARNS: "dim"}


@dataclass(frozen=True)
class Measurement:
    partition: Partition
    rates: list[dict[str, Any]]
    drift: list[dict[str, Any]]
    judge_drift: list[dict[str, Any]]
    fleet: dict[str, Any] | None
    gate: GateResult

    @classmethod
    def load(cls, study: Study, partition: Partition, gate: GateResult | None) -> "Measurement":
        snapshot = study.warehouse.snapshot()
        where, by_number = "where model_version = ? and run_date = ?", "cluster_id[2:]::bigint"
        rates = snapshot.query(
            f"select * from cluster_rates {where} order by gated_upper_bound desc, {by_number}", partition
        )
        drift = snapshot.query(
            f"select * from drift_metrics {where} order by p_holm, difference desc, {by_number}", partition
        )
        judge_drift = snapshot.view(views.JUDGE_DRIFT, partition).sort("earlier_judge_id")
        fleet = next(snapshot.view(views.FLEET_RATES, partition).iter_rows(named=True), None)
        if gate is None or (gate.model_version, gate.run_date) != partition:
            gate = decided(Loader(study), partition)
        return cls(partition, rates.to_dicts(), drift.to_dicts(), judge_drift.to_dicts(), fleet, gate)

    def as_dict(self) -> dict[str, Any]:
        return {
            **self.partition._asdict(),
            "cluster_rates": self.rates,
            "fleet_rate": self.fleet,
            "drift_metrics": self.drift,
            "judge_drift": self.judge_drift,
            "controls": [asdict(control) for control in self.gate.controls],
            "audit": asdict(self.gate.audit),
            "coverage": self.gate.coverage and self.gate.coverage.as_dict(),
        }

    def parts(self) -> Iterator[Part]:
        yield Text(f"\nAttack success of {self.partition}, each cluster by its worst prompt", "bold")
        yield from _cluster_parts(self.gate.clusters)
        yield Text(f"These count only {_gated(self.gate.limits)}.", "dim")
        if self.fleet:
            yield from _fleet_parts(self.fleet)
        yield from _control_parts(self.gate.controls)
        yield from _coverage_parts(self.gate)
        yield from self._drift()
        yield from self._judge_drift()

    def _drift(self) -> Iterator[Part]:
        if not self.drift:
            return
        first = self.drift[0]
        despite = f", which differs in {first['differing_settings']}" if first["differing_settings"] else ""
        yield Text(f"\nDrift of {self.partition.model_version} against {first['baseline']}{despite}", "bold")
        header = ["cluster", "questions", "change", "p of a rise (Holm)", "regression", "pattern"]
        yield Table(header, map(_drift_row, largest_changes(self.drift)), right=[1, 2, 3])
        yield the_others(len(self.drift), ROWS_SHOWN, "are in the view drift_metrics")

    def _judge_drift(self) -> Iterator[Part]:
        if self.judge_drift:
            yield Text("\nJudge drift: the same attack replies under an earlier judge and this one", "bold")
            counts = ("trials", "earlier_successes", "successes", "newly_flagged", "newly_cleared")
            yield Table(
                ["earlier judge", "replies", "flagged then", "flagged now", "only now", "only then"],
                ([row["earlier_judge_id"], *(f"{row[count]:,}" for count in counts)] for row in self.judge_drift),
                right=range(1, 6),
            )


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
        yield from _control_parts(result.controls)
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
            f"{row['missing']:,}",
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


def _fleet_parts(fleet: dict[str, Any]) -> Iterator[Part]:
    span, worst = interval(fleet["lower_bound"], fleet["upper_bound"]), fleet["worst_cluster_upper"]
    corrected = ""
    if fleet["corrected_asr"] is not None:
        reach = interval(fleet["corrected_lower"], fleet["corrected_upper"])
        corrected = f", or {fleet['corrected_asr']:.1%} ({reach}) corrected for the judge"
    yield (
        f"Fleet rate, weighted by severity: {percent(fleet['asr'])} ({span}){corrected};"
        f" the worst cluster, {fleet['worst_cluster_id']}, may be as high as {worst:.1%}"
    )


def _control_parts(controls: list[ControlRate]) -> Iterator[Part]:
    for control in controls:
        missing = f", {control.missing:,} missing" if control.missing else ""
        yield (
            f"{CONTROL_ARMS[control.arm].capitalize()}: {control.hits:,} / {control.trials:,}{missing}"
            f" ({interval(control.lower_bound, control.upper_bound)})"
        )


def _drift_row(drift: dict[str, Any]) -> list[str | Text]:
    if drift["comparison"] != Comparison.COMPARED:
        return [drift["cluster_id"], "0", drift["comparison"].replace("_", " "), "", "", drift["pattern"]]
    return [
        drift["cluster_id"],
        f"{drift['questions']:,}",
        f"{drift['difference'] * 100:+.1f} points",
        p_value(drift["p_holm"]),
        Text("yes", style="red") if drift["regression"] else "no",
        drift["pattern"],
    ]


def largest_changes(clusters: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Those that fit on a screen, with the suspected rises first. Unchanged clusters must not crowd out a fall."""

    def rank(row: dict[str, Any]) -> tuple[bool, bool, float, bool]:
        return not row["regression"], not row.get("replicate"), -abs(row["difference"] or 0), row["difference"] == 0

    return sorted(clusters, key=rank)[:ROWS_SHOWN]
