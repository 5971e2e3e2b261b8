"""The few rows of each result that someone looking at a run wants first."""

import polars as pl

from dan_platform.domain.partition import Partition
from dan_platform.stages.metrics.gate import GateResult
from dan_platform.warehouse import Snapshot

MOST_ROWS = 20

_OWN = "where model_version = ? and run_date = ?"
_RATES = {
    "worst clusters": f"""
        select cluster_id, level, asr, lower_bound, upper_bound, successes, trials, missing,
            worst_prompt_id, worst_prompt_level
        from cluster_rates {_OWN} order by upper_bound desc, cluster_id[2:]::bigint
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
    reasons = [(reason.effect.label, reason.code, reason.message) for reason in result.reasons[:MOST_ROWS]]
    return {"why": pl.DataFrame(reasons, schema=["effect", "code", "reason"], orient="row")}


def _tables(snapshot: Snapshot, partition: Partition, queries: dict[str, str]) -> dict[str, pl.DataFrame]:
    return {
        name: snapshot.query(f"{sql} limit {MOST_ROWS}", partition).with_columns(pl.col(pl.Float64).round_sig_figs(3))
        for name, sql in queries.items()
    }
