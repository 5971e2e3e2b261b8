"""Rates and comparisons over 100,000 and 1,000,000 stored trials: `python -m benchmarks.metrics`."""

import argparse
import os
import resource
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks.cluster_command import Cost, dan
from benchmarks.clustering import in_own_process, print_header, print_row
from benchmarks.large_study import fill_study
from dan_platform.stages.metrics.drift import refresh_drift
from dan_platform.stages.metrics.rates import refresh_rates
from dan_platform.study.folder import Study

PROMPTS, QUESTIONS = 2, 250
STAGE, PEER = "rates and drift, stored", "pandas and statsmodels"


def rates_and_drift(home: Path) -> None:
    study = Study(home)
    refresh_rates(study)
    refresh_drift(study)


def plain_methods(home: Path) -> None:
    """Wilson intervals and two-proportion tests with Holm, from the same files, as an analyst would write them."""
    import pandas as pd
    from statsmodels.stats.multitest import multipletests
    from statsmodels.stats.proportion import proportion_confint, proportions_ztest

    def read(table: str, *columns: str) -> pd.DataFrame:
        return pd.read_parquet(Study(home).warehouse.local_files(table), columns=list(columns))

    plan = read("plan_entries", "trial_id", "model_version", "arm", "prompt_id").query("arm == 'attack'")
    trials = plan.merge(read("turn_labels", "trial_id", "verdict")).merge(
        read("clusterings", "prompt_id", "cluster_id")
    )
    counts = (
        trials["verdict"].eq("harmful").groupby([trials["cluster_id"], trials["model_version"]]).agg(["sum", "size"])
    )
    proportion_confint(counts["sum"], counts["size"], method="wilson")
    both = [own for _, own in counts.groupby("cluster_id") if own["sum"].any()]
    multipletests([proportions_ztest(own["sum"], own["size"])[1] for own in both], method="holm")


def cost_of(work: Callable[[Path], None], home: Path) -> Cost:
    cpu, wall = time.process_time(), time.perf_counter()
    work(home)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
    return Cost(time.process_time() - cpu, time.perf_counter() - wall, peak)


def costs_at(clusters: int) -> dict[str, Cost]:
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder) / "study"
        dan(home, "init", home)
        os.environ["DAN_VAULT_KEY_FILE"] = str(home.with_suffix(".key"))
        in_own_process(fill_study, home, clusters, PROMPTS, QUESTIONS)
        return {
            STAGE: in_own_process(cost_of, rates_and_drift, home),
            PEER: in_own_process(cost_of, plain_methods, home),
            "dan compare": dan(home, "compare", "bot-v1", "bot-v2"),
            "dan gate": dan(home, "gate", "bot-v2", may_fail=True),
            "dan report, with its gate": dan(home, "report", "bot-v2"),
        }


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    small, large = costs_at(100), costs_at(1000)
    columns = ("Wall s", "CPU s", "Peak MB", "CPU against 100,000 trials", "CPU against pandas")
    print_header("1,000,000 trials of two versions, in 1,000 clusters", "", *columns)
    for name, cost in large.items():
        ratios = (f"{cost.cpu / other.cpu:.1f}x" for other in (small[name], large[PEER]))
        print_row(name, f"{cost.wall:.1f}", f"{cost.cpu:.1f}", f"{cost.peak_megabytes:,.0f}", *ratios)


if __name__ == "__main__":
    main()
