"""What a command costs before and beside its work, as a ratio to importing the libraries that it rests on.

python -m benchmarks.startup            # dan run, against a scripted endpoint on loopback
python -m benchmarks.startup dan-demo   # dan sql and dan status, on a study that dan demo made
"""

import argparse
import compileall
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import yaml

import dan_platform
from dan_platform.cli.start import SAMPLE_STUDY
from dan_platform_tests.endpoint import Call, Endpoint
from dan_platform_tests.harness import REFUSAL, SECRET

FLOOR = "import duckdb, polars"
DAN = [sys.executable, "-m", "dan_platform"]
RATES = "select model_version, cluster_id, asr, upper_bound from cluster_rates order by all"
COMPLETING = {"_DAN_COMPLETE": "complete_bash", "COMP_WORDS": "dan gate ", "COMP_CWORD": "2"}
COMMANDS = {
    FLOOR: ([sys.executable, "-c", FLOOR], {}),
    "dan sql QUERY": ([*DAN, "sql", RATES], {}),
    "dan sql worst_clusters": ([*DAN, "sql", "worst_clusters"], {}),
    "dan sql missing_evidence": ([*DAN, "sql", "missing_evidence"], {}),
    'dan sql "show tables"': ([*DAN, "sql", "show tables"], {}),
    "dan status": ([*DAN, "status"], {}),
    "dan --help": ([*DAN, "--help"], {}),
    "dan gate <Tab>": (DAN, COMPLETING),
}


def seconds(command: list[str], environment: dict[str, str]) -> tuple[float, float]:
    """Wall and CPU time."""
    start, used = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run(command, env=os.environ | environment, capture_output=True, check=True)
    return time.perf_counter() - start, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - used


def cpu_of(pid: int) -> float:
    """So far, with all of its threads."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")


def cpu_until_first_call(command: list[str], environment: dict[str, str], endpoint: Endpoint) -> float:
    seen = []

    def respond(_: Call) -> str:
        seen.append(seen[0] if seen else cpu_of(process.pid))
        return REFUSAL

    endpoint.respond = respond
    process = subprocess.Popen(command, env=os.environ | environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    printed, _ = process.communicate()
    if process.returncode:
        sys.exit(printed.decode())
    return seen[0]


def one_round_of_runs() -> dict[str, float]:
    """On a new study of the sample's prompts and questions, which nothing has clustered or checked."""
    endpoint = Endpoint()
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder) / "study"
        own = {"DAN_HOME": str(home), "DAN_VAULT_KEY_FILE": f"{folder}/vault.key"}
        seconds([*DAN, "init", str(home)], own)
        shared = {"api_base": endpoint.url, "temperature": 0, "max_tokens": 20}
        targets = {"v1": {"model": "openai/v1", **shared}, "v2": {"model": "openai/v2", "baseline": "v1", **shared}}
        settings = {"targets": targets, "judge": {"secret": SECRET}, "clustering": {"representatives": 1}}
        (home / "dan.yaml").write_text(yaml.safe_dump(settings))
        for kind in ("prompts", "questions"):
            seconds([*DAN, "import", kind, str(SAMPLE_STUDY / f"{kind}.csv")], own)
        floor = statistics.median(seconds([sys.executable, "-c", "import dagster"], {})[1] for _ in range(3))
        first = seconds([*DAN, "run", "v1"], own)[1]
        costs = {
            "`import dagster`": floor,
            f"a first run, of {len(endpoint.calls)} trials": first,
            "a run with nothing due": seconds([*DAN, "run", "v1"], own)[1],
            "until the first call, on a checked corpus": cpu_until_first_call([*DAN, "run", "v2"], own, endpoint),
        }
    endpoint.close()
    return costs


def show_runs(rounds: int) -> None:
    """Each ratio is taken within its round, because a shared machine's speed drifts."""
    costs = [one_round_of_runs() for _ in range(rounds)]
    print("| What | CPU s | Ratio |\n|---|---:|---:|")
    for name in costs[0]:
        ratio = statistics.median(each[name] / each["`import dagster`"] for each in costs)
        print(f"| {name} | {statistics.median(each[name] for each in costs):.2f} | {ratio:.1f} |")


def show_queries(study: Path, rounds: int) -> None:
    home = {"DAN_HOME": str(study.resolve())}
    taken = [{name: seconds(command, home | more) for name, (command, more) in COMMANDS.items()} for _ in range(rounds)]
    medians = {name: [statistics.median(each[name][i] for each in taken) for i in (0, 1)] for name in COMMANDS}
    print("| Command | Wall s | Ratio | CPU s | Ratio |\n|---|---|---|---|---|")
    for name, times in medians.items():
        cells = (f"{took:.2f} | {took / floor:.1f}" for took, floor in zip(times, medians[FLOOR], strict=True))
        print(f"| `{name}` | {' | '.join(cells)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("study", type=Path, nargs="?", help="a folder that dan demo made")
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    compileall.compile_dir(Path(dan_platform.__file__).parent, quiet=1)  # as an install does
    if options.study:
        show_queries(options.study, options.rounds)
    else:
        show_runs(options.rounds)


if __name__ == "__main__":
    main()
