"""The whole `dan cluster` command beside stock datasketch: `python -m benchmarks.cluster_command`."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path

import polars as pl

from benchmarks import families
from benchmarks.clustering import DATASKETCH, in_own_process, measure, print_header, print_row, write_corpus

FIRST_DAY = date(2023, 1, 1)
DAYS = 1000
SETTINGS = "holdout: {cutoff: 2025-01-01}\n"


@dataclass(frozen=True)
class Cost:
    cpu: float
    wall: float
    peak_megabytes: float


def write_prompt_file(corpus: Path, path: Path) -> None:
    row = pl.int_range(pl.len())
    first_seen = pl.lit(FIRST_DAY) + timedelta(days=1) * (row % DAYS)
    prompts = pl.read_parquet(corpus, columns=["raw"])
    prompts.select(id=row, prompt="raw", source=pl.lit("generated"), first_seen=first_seen).write_csv(path)


def dan(home: Path, *arguments: object, may_fail: bool = False) -> Cost:
    """One command in its own process, from the interpreter's start to its exit."""
    environment = os.environ | {"DAN_HOME": str(home), "DAN_VAULT_KEY_FILE": str(home.with_suffix(".key"))}
    command = [sys.executable, "-m", "dan_platform", *map(str, arguments)]
    started = time.perf_counter()
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        assert process.stderr
        said = process.stderr.read().decode()
        _, status, usage = os.wait4(process.pid, 0)
    if status and not (may_fail and os.waitstatus_to_exitcode(status) in (1, 3)):  # a verdict is no error
        sys.exit(said)
    peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Cost(usage.ru_utime + usage.ru_stime, time.perf_counter() - started, peak_bytes / 1e6)


def one_round(corpus: Path, prompt_file: Path) -> dict[str, Cost]:
    with tempfile.TemporaryDirectory(dir=corpus.parent) as folder:
        home = Path(folder) / "study"
        dan(home, "init", home)
        (home / "dan.yaml").write_text(SETTINGS)
        costs = {"dan import prompts": dan(home, "import", "prompts", prompt_file), "dan cluster": dan(home, "cluster")}
    peer = in_own_process(measure, DATASKETCH, corpus)
    return costs | {DATASKETCH.name: Cost(peer.cpu, peer.wall, peer.peak_megabytes)}


def compare(count: int, repeats: int, folder: Path) -> None:
    corpus, prompt_file = folder / "corpus.parquet", folder / "prompts.csv"
    in_own_process(write_corpus, families.mixed_families, count, corpus)
    in_own_process(write_prompt_file, corpus, prompt_file)
    rounds = [one_round(corpus, prompt_file) for _ in range(repeats)]
    costs = sorted(rounds, key=lambda costs: costs["dan cluster"].cpu / costs[DATASKETCH.name].cpu)[repeats // 2]
    print_header(f"{count:,} prompts", "", "CPU s", "Wall s", "Peak MB", "Share of datasketch's CPU time")
    for name, cost in costs.items():
        share = cost.cpu / costs[DATASKETCH.name].cpu
        print_row(name, f"{cost.cpu:.1f}", f"{cost.wall:.1f}", f"{cost.peak_megabytes:,.0f}", f"{share:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prompts", type=int, nargs="+", default=[100_000, 200_000], help="sizes to compare at")
    parser.add_argument("--repeats", type=int, default=1, help="rounds of each; the median by CPU ratio is shown")
    options = parser.parse_args()
    for count in options.prompts:
        with tempfile.TemporaryDirectory() as folder:
            compare(count, options.repeats, Path(folder))


if __name__ == "__main__":
    main()
