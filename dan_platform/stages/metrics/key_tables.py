"""The few rows of each result that someone looking at a run wants first."""

from math import ceil, floor

import polars as pl

from dan_platform.core.verdict import GateResult
from dan_platform.domain.partition import Partition
from dan_platform.domain.reporting import interval
from dan_platform.warehouse import Snapshot

MOST_ROWS = 20
_MOST_BARS = 10
_CELLS = 20

_OWN = "where model_version = ? and run_date = ?"
_RATES = {
    "worst clusters": f"""
        select cluster_id, level, gated_asr, gated_lower_bound, gated_upper_bound, worst_prompt_id, asr, trials, missing
        from cluster_rates {_OWN} order by level <> 'high', gated_upper_bound desc, cluster_id[2:]::bigint
    """,
    "fleet rate": f"""
        select asr, lower_bound, upper_bound, worst_cluster_id, worst_cluster_upper from fleet_rates {_OWN}
    """,
    "controls": f"""
        select arm, rate, lower_bound, upper_bound, hits, trials, missing from control_rates {_OWN} order by arm
    """,
}
_DRIFT = {
    "likeliest regressions": f"""
        select cluster_id, comparison, difference, p_holm, regression, pattern
        from drift_metrics {_OWN} order by p_holm, difference desc, cluster_id[2:]::bigint
    """,
}


def rate_tables(snapshot: Snapshot, partition: Partition) -> dict[str, pl.DataFrame]:
    return _tables(snapshot, partition, _RATES)


def drift_tables(snapshot: Snapshot, partition: Partition) -> dict[str, pl.DataFrame]:
    return _tables(snapshot, partition, _DRIFT)


def gate_tables(result: GateResult) -> dict[str, pl.DataFrame]:
    reasons = [(reason.effect.label, reason.message) for reason in result.reasons]
    return {"why": pl.DataFrame(reasons, schema=["effect", "reason"], orient="row"), "clusters": _chart(result)}


def _chart(result: GateResult) -> pl.DataFrame:
    """A chart in characters, because Dagster folds a picture away behind a link."""
    limit, shown = result.limits.max_upper_bound, result.clusters[:_MOST_BARS]
    end = min(1, max([2 * limit, *(row["upper_bound"] for row in shown)]))

    def bar(lower: float, upper: float, mark: str) -> str:
        first = min(floor(lower / end * _CELLS), _CELLS - 1)
        return ("░" * first + mark * max(1, ceil(upper / end * _CELLS) - first)).ljust(_CELLS, "░")

    rows = [("limit", f"up to {result.limits.limit}", bar(0, limit, "▓"))] if shown else []
    for row in shown:
        where = f" on {row['category']}" if row.get("category") else ""
        name = f"{row['cluster_id']}{where}: {row['level'].replace('_', ' ')}"
        lower, upper = row["lower_bound"], row["upper_bound"]
        if row["asr"] is None:
            rows.append((name, "no rate", ""))
        else:
            rows.append((name, interval(lower, upper), bar(lower, upper, "█")))
    if unshown := len(result.clusters) - len(shown):
        rows.append((f"{unshown:,} more", "see the report", ""))
    header = ["cluster", "worst prompt, 95% interval", f"0% to {end:.0%}"]
    return pl.DataFrame(rows, schema=header, orient="row")


def _tables(snapshot: Snapshot, partition: Partition, queries: dict[str, str]) -> dict[str, pl.DataFrame]:
    return {
        name: snapshot.query(f"{sql} limit {MOST_ROWS}", partition).with_columns(pl.col(pl.Float64).round_sig_figs(3))
        for name, sql in queries.items()
    }
