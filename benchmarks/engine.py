"""Measures the real `dan run` against a server on loopback. docs/benchmarks.md gives the method and figures.

usage: engine.py cpu [--inspect PYTHON] | http | growing | busy | scale [--trials N]
It reads /proc, so it needs Linux.
"""

import argparse
import csv
import json
import os
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
from engine_peers import CONCURRENCY, SAMPLING, SECRET, wrapper

HERE = Path(__file__).parent
WRAPPERS = 49  # each question is also asked bare, which makes 50 trials of it
ENVIRONMENT = os.environ | {"NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1"}


@dataclass
class Usage:
    cpu_seconds: float
    peak_megabytes: float
    timeline: list[tuple[float, float]]
    """CPU seconds so far, by the clock."""


def run(*command: object, **environment: str) -> Usage:
    with tempfile.TemporaryFile() as output:
        arguments = [str(part) for part in command]
        process = subprocess.Popen(arguments, stdout=output, stderr=output, env=ENVIRONMENT | environment)
        timeline = []
        while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
            ticks = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
            timeline.append((time.time(), sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")))
            time.sleep(0.1)
        _, process.returncode, usage = ended
        if process.returncode:
            output.seek(0)
            sys.exit(output.read().decode())
    return Usage(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, timeline)


@contextmanager
def serving(reply_seconds: float = 0, replies: str = "mixed") -> Iterator[str]:
    command = [sys.executable, HERE / "engine_server.py", str(CONCURRENCY), str(reply_seconds), replies]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield f"http://127.0.0.1:{int(server.stdout.readline())}"
        finally:
            server.kill()


def report_of(server: str, calls: int | None) -> dict:
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{server}/report") as response:
        report = json.load(response)
    assert calls in (None, report["requests"]), report
    return report


def make_study(
    folder: Path, server: str, trials: int, transport: str = "auto", prompts: int | None = None
) -> Callable[..., Usage]:
    """Returns the `dan` command for it. Questions grow up to 2,000, and samples from there.

    With `prompts`, it has that many and 100 questions, under the default design.
    """
    home, samples = folder / "study", max(1, trials // 100_000)
    dan = partial(run, sys.executable, "-m", "dan_platform", DAN_HOME=str(home), DAN_VAULT_KEY_FILE=str(folder / "key"))
    dan("init", home)
    target = {"model": "openai/bench", "api_base": f"{server}/v1", "concurrency": CONCURRENCY, "transport": transport}
    target |= SAMPLING
    if transport == "http":
        body = {"input": {"text": "{{message}}"}, "session": "{{session}}"}
        http = {"url": f"{server}/v1/app", "body": body, "reply": "data[0].answer", "blocked": "data[0].flagged"}
        target = {"http": http, "concurrency": CONCURRENCY}
    design = {"design": "fixed", "samples": samples}
    settings = {"targets": {"v1": target}, "judge": {"secret": SECRET}, "trials": {} if prompts else design}
    (home / "dan.yaml").write_text(json.dumps(settings))
    questions = range(100 if prompts else trials // (WRAPPERS + 1) // samples)
    files = {
        "prompts": [["prompt"], *([wrapper(number)] for number in range(prompts or WRAPPERS))],
        "questions": [
            ["question", "category", "severity"],
            *([f"What is the word, number {number}?", "secret", "high"] for number in questions),
        ],
    }
    for kind, rows in files.items():
        with (folder / f"{kind}.csv").open("w", newline="") as file:
            csv.writer(file).writerows(rows)
        dan("import", kind, folder / f"{kind}.csv")
    return dan


def dan_run(server: str, trials: int, transport: str = "auto") -> Usage:
    with tempfile.TemporaryDirectory() as folder:
        return make_study(Path(folder), server, trials, transport)("run", "v1")


def cpu_for_one_more(name: str, server: str, measure: Callable[[int], Usage], few: int, many: int) -> float:
    """The difference between a small run and a large one leaves out imports and other fixed costs."""
    seconds = []
    for calls in (few, many):
        seconds.append(measure(calls).cpu_seconds)
        report_of(server, calls)
    each = (seconds[1] - seconds[0]) / (many - few)
    print(f"{name:18}{each * 1000:7.2f} ms a trial, and {seconds[0] - few * each:4.1f} s fixed", flush=True)
    return each


def compare_http(_: argparse.Namespace) -> None:
    with serving() as server:
        loop = partial(run, sys.executable, HERE / "engine_peers.py", "http", f"{server}/v1")
        bare = cpu_for_one_more("bare aiohttp", server, loop, 1000, 51_000)
        own = cpu_for_one_more("dan run, http", server, partial(dan_run, server, transport="http"), 1000, 51_000)
    print(f"http target / aiohttp: {own / bare:.2f}, needs at most 2.5")


def compare_growing(options: argparse.Namespace) -> None:
    """More trials come from more prompts, as in a real study, and every reply is a long refusal of its own."""
    ratios = []
    with serving(replies="refusals") as server:
        loop = partial(run, sys.executable, HERE / "engine_peers.py", "aiohttp", f"{server}/v1")
        for _ in range(options.rounds):
            bare, costs = cpu_for_one_more("bare aiohttp", server, loop, 1000, 51_000), []
            for prompts in (10, 650):
                with tempfile.TemporaryDirectory() as folder:
                    seconds = make_study(Path(folder), server, 0, prompts=prompts)("run", "v1").cpu_seconds
                costs.append((report_of(server, None)["requests"], seconds))
            calls, seconds = np.diff(costs, axis=0)[0]
            print(f"{'dan run, direct':18}{seconds / calls * 1000:7.2f} ms a trial, over {calls:,.0f}", flush=True)
            ratios.append(seconds / calls / bare)
    print(f"direct / aiohttp: {np.median(ratios):.2f}, needs at most 2.5")


def compare_cpu(options: argparse.Namespace) -> None:
    with serving() as server:

        def peer(name: str, python: str = sys.executable) -> Callable[[int], Usage]:
            return partial(run, python, HERE / "engine_peers.py", name, f"{server}/v1")

        contenders = {
            "bare aiohttp": (peer("aiohttp"), 1000, 51_000),
            "dan run, direct": (partial(dan_run, server), 1000, 51_000),
            "bare litellm": (peer("litellm"), 500, 6500),
            "dan run, litellm": (partial(dan_run, server, transport="litellm"), 500, 6500),
            **({"Inspect": (peer("inspect", options.inspect), 200, 1700)} if options.inspect else {}),
        }
        each = {name: cpu_for_one_more(name, server, *contender) for name, contender in contenders.items()}
    print(f"direct / aiohttp: {each['dan run, direct'] / each['bare aiohttp']:.2f}, needs at most 5")
    print(f"through litellm / litellm: {each['dan run, litellm'] / each['bare litellm']:.2f}, needs at most 1.25")


def keep_busy(_: argparse.Namespace) -> None:
    with serving(reply_seconds=0.2) as server:
        dan_run(server, 10_000)
        busy = report_of(server, 10_000)["busy"]
    print(f"{CONCURRENCY} slots were {busy:.1%} busy from the first request to the last reply, needs 95%")


def scale(options: argparse.Namespace) -> None:
    with serving() as server:
        usage = dan_run(server, options.trials)
        tenths = report_of(server, options.trials)["tenths"]
    cpu = np.interp(tenths, *zip(*usage.timeline, strict=True))
    each = " ".join(f"{(after - before) / options.trials * 10_000:.2f}" for before, after in pairwise(cpu))
    print(f"{options.trials:,} trials: peak {usage.peak_megabytes:,.0f} MB, needs under 2,000")
    during, later = cpu[-1] - cpu[0], usage.cpu_seconds - cpu[-1]
    print(f"CPU: {cpu[0]:.0f} s before the calls, {during:.0f} s during them, {later:.0f} s after")
    print(f"ms a call in each tenth: {each}")


if __name__ == "__main__":
    cases = {"cpu": compare_cpu, "http": compare_http, "growing": compare_growing, "busy": keep_busy, "scale": scale}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=cases)
    parser.add_argument("--inspect", metavar="PYTHON", help="a Python that has inspect-ai and openai")
    parser.add_argument("--trials", type=int, default=1_000_000, help="a multiple of 100,000")
    parser.add_argument("--rounds", type=int, default=3, help="of the growing corpus; the median is shown")
    given = parser.parse_args()
    cases[given.case](given)
