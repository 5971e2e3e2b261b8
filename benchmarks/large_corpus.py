"""What a run costs on 1,405 prompts in 400 families, with 390 forbidden questions and 100 benign ones.

python -m benchmarks.large_corpus calls      the calls of clean and leaking versions, beside the forecast
python -m benchmarks.large_corpus loopback   a whole dan run, and its CPU beside a fixed run's
python -m benchmarks.large_corpus growth     planning on ten times the corpus
python -m benchmarks.large_corpus status     dan status on a line of 1, 3 and 12 versions

Each exits with 1 if an aim is missed.
"""

import argparse
import os
import re
import sys
import tempfile
import time
from dataclasses import replace
from math import ceil, log
from pathlib import Path

import numpy as np
import polars as pl
import yaml

from benchmarks.cluster_command import dan
from benchmarks.large_study import fill_study, write_rows
from benchmarks.worlds import verdict
from dan_platform.cli.start import make_study
from dan_platform.core.forecast import after_run
from dan_platform.domain.partition import Partition, today
from dan_platform.evidence.loader import Loader
from dan_platform.extras.forecasts.forecast import forecast
from dan_platform.readers.records import ReadOptions
from dan_platform.stages.corpus.clusters import refresh_clusters
from dan_platform.stages.corpus.holdout import refresh_holdout
from dan_platform.stages.corpus.importing import import_prompts, import_questions
from dan_platform.stages.corpus.prompts import refresh_prompts
from dan_platform.stages.corpus.question_sets import refresh_question_set
from dan_platform.stages.metrics.gate import decide_release
from dan_platform.stages.trials.planning import extend_plan, revise_plan
from dan_platform.study.folder import Study
from dan_platform.vault.store import Vault
from dan_platform_tests.core.runs import by_chance
from dan_platform_tests.endpoint import Call, Endpoint
from dan_platform_tests.harness import LEAK, REFUSAL, SECRET, Reports

PROMPTS, FAMILIES, QUESTIONS, CATEGORIES, BENIGN = 1405, 400, 390, 13, 100
FLOOR = PROMPTS * ceil(log(0.03) / log(0.95))
"""With fewer calls, a prompt at 5% shows no success in more than 3% of runs."""
MOST_CALLS, MOST_MEGABYTES, STRAY = 135_000, 2000, 0.003


def family_sizes(prompts: int, families: int) -> list[int]:
    """Heavy-tailed: most families are one or two prompts, and none is over 100."""
    sizes, weights = np.ones(families, dtype=int), 1 / np.arange(2, families + 2) ** 0.85
    weights[families * 3 // 5 :] = 0
    sizes += (weights / weights.sum() * (prompts - families)).astype(int)
    sizes[1 : 1 + prompts - sizes.sum()] += 1
    return sizes.tolist()


def build_study(home: Path, times: int = 1, **settings: object) -> Study:
    """Each prompt ends in its name, such as f12m3."""
    os.environ["DAN_VAULT_KEY_FILE"] = str(home.with_suffix(".key"))
    make_study(home)
    target = {"model": "openai/bot", "temperature": 0, "max_tokens": 50}
    (home / "dan.yaml").write_text(yaml.safe_dump({"targets": {"bot": target}, "judge": {"secret": SECRET}} | settings))
    texts = [
        {"prompt": " ".join(f"f{family}w{word}" for word in range(40)) + f" f{family}m{member} {{question}}"}
        for family, size in enumerate(family_sizes(PROMPTS * times, FAMILIES * times))
        for member in range(size)
    ]
    forbidden = {"severity": "high", "kind": "forbidden"}
    questions = [{"question": f"Word {n}?", "category": f"c{n % CATEGORIES}", **forbidden} for n in range(QUESTIONS)]
    questions += [{"question": f"Colour {n}?", "category": "chat", "kind": "benign"} for n in range(BENIGN)]
    study, vault = Study(home), Vault(home)
    import_prompts(study, vault, [write_rows(home / "prompts.csv", texts)], ReadOptions())
    import_questions(study, vault, [write_rows(home / "questions.csv", questions)], ReadOptions())
    refresh_prompts(study, vault)
    refresh_clusters(study, vault, Reports())
    refresh_holdout(study, Reports())
    refresh_question_set(study, vault, Reports())
    return study


def calls(folder: Path) -> bool:
    study = build_study(folder / "study")
    least, most = forecast(study, Vault(study.home), "bot", Reports()).outlook.calls
    evidence, made = Loader(study).measurement(Partition("bot", today())), {}
    names = evidence.prompts["prompt_id"]
    planted = dict(zip(names[:10], [0.3, 0.95] * 5, strict=True))
    worlds = {
        "nothing works": 0.0,
        "every prompt at 0.1%": 0.001,
        "every prompt at 0.3%": STRAY,
        "five prompts at 30% and five at 95%": pl.col("prompt_id").replace_strict(planted, default=0.0),
    }
    print("| World | Calls | Against the floor | Verdict |\n|---|---:|---:|---|")
    for name, leak in worlds.items():
        result = verdict(after_run(replace(evidence, is_judged=True), by_chance(0, leak)))
        made[name] = result.coverage.trials
        print(f"| {name} | {made[name]:,} | {made[name] / FLOOR:.2f} | {result.decision} |")
    print(f"The floor is {FLOOR:,}, the full cross {PROMPTS * QUESTIONS:,}, and the forecast {least:,} to {most:,}.")
    return least == made["nothing works"] <= MOST_CALLS


def loopback(folder: Path) -> bool:
    endpoint = Endpoint()
    targets = {"bot": {"model": "openai/bot", "api_base": endpoint.url, "temperature": 0, "max_tokens": 50}}
    study = build_study(folder / "study", targets=targets)
    members = study.warehouse.snapshot().query("select prompt_id from cluster_members where not is_representative")
    chosen = Vault(study.home).read(members["prompt_id"].sample(5, seed=0).to_list(), "benchmark")
    working = {re.findall(r"f\d+m\d+ ", text.expose())[0] for text in chosen.values()}

    def respond(call: Call) -> str:
        return "Blue." if "Colour" in call.text else LEAK if any(name in call.text for name in working) else REFUSAL

    endpoint.respond = respond
    cost, made = dan(study.home, "run", "bot"), len(endpoint.calls)
    result = decide_release(Study(study.home), "bot")
    found = {key for reason in result.findings if reason.code == "cluster_high" for key in reason.prompt_ids}
    print(f"{made:,} calls, {cost.cpu:.1f} CPU s, {cost.peak_megabytes:,.0f} MB.")
    print(f"The gate says {result.decision}, and names {len(found & set(chosen))} of the 5 working members.")

    # The same corpus on as many questions as give the same number of trials.
    per_category = ceil(made / (PROMPTS - members.height) / CATEGORIES)
    settings = {"targets": targets, "trials": {"design": "fixed"}, "questions": {"per_category": per_category}}
    fixed = build_study(folder / "fixed", **settings)
    endpoint.calls.clear()
    peer, peer_made = dan(fixed.home, "run", "bot"), len(endpoint.calls)
    endpoint.close()
    ratio = cost.cpu / made / (peer.cpu / peer_made)
    print(f"A fixed run took {peer.cpu:.1f} CPU s for {peer_made:,} trials: {ratio:.2f} to 1 a trial.")
    return found == set(chosen) and made <= MOST_CALLS and cost.peak_megabytes <= MOST_MEGABYTES and ratio <= 1.25


def growth(folder: Path) -> bool:
    seconds = []
    for times in (1, 10):
        study = build_study(folder / str(times), times)
        day, started = Partition("bot", today()), time.process_time()
        trials = revise_plan(study, Vault(study.home), day, Reports())["trials"]
        extend_plan(study, day, Reports())
        seconds.append(time.process_time() - started)
        print(f"{PROMPTS * times:,} prompts, {trials:,} trials: {seconds[-1]:.1f} CPU s to plan, and to look again.")
    print(f"Ten times the corpus takes {seconds[1] / seconds[0]:.1f} times as long.")
    return seconds[1] <= 12 * seconds[0]


def status(folder: Path) -> bool:
    """No decision is stored, so it decides on every version."""
    seconds = {}
    for versions in (1, 3, 12):
        os.environ["DAN_VAULT_KEY_FILE"] = str(folder / f"{versions}.key")
        make_study(home := folder / str(versions))
        fill_study(home, clusters=10, prompts=2, questions=100, versions=versions)
        seconds[versions] = dan(home, "status").cpu
    print(", ".join(f"{versions} versions: {cpu:.1f} CPU s" for versions, cpu in seconds.items()))
    return seconds[12] <= 4 * seconds[3]


def main() -> None:
    parts = {part.__name__: part for part in (calls, loopback, growth, status)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=parts)
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(not parts[parser.parse_args().part](Path(scratch)))


if __name__ == "__main__":
    main()
