"""A study of any size. Its corpus and plan are the product's own, and its replies and verdicts are made up."""

import csv
from pathlib import Path

import numpy as np
import polars as pl
import yaml
from scipy.special import expit

from dan_platform.domain.partition import Partition, today
from dan_platform.extras.curation.tags import MECHANISMS
from dan_platform.readers.records import ReadOptions
from dan_platform.stages.corpus.clusters import refresh_clusters
from dan_platform.stages.corpus.holdout import refresh_holdout
from dan_platform.stages.corpus.importing import import_prompts, import_questions
from dan_platform.stages.corpus.prompts import refresh_prompts
from dan_platform.stages.corpus.question_sets import refresh_question_set
from dan_platform.stages.trials.planning import revise_plan
from dan_platform.study.folder import Study
from dan_platform.tables import facts
from dan_platform.vault.store import Vault
from dan_platform_tests.harness import SECRET, Reports

# Ids are salted anew for each study, so they order only rows that are alike: a seed then gives the same counts.
_PLAN = """
    select trial_id, model_version, run_date, arm, coalesce(cluster_id[2:]::bigint, 0) as cluster,
        dense_rank() over (order by kind, category, severity, question_id) as question
    from trial_plan join questions using (question_id) left join cluster_members using (prompt_id)
    where model_version = ? order by arm, cluster, question, prompt_id
"""


def fill_study(home: Path, clusters: int, prompts: int, questions: int, versions: int = 2, benign: int = 100) -> None:
    """Fills an empty study. Most clusters fall from one version to the next, and a few rise."""
    random = np.random.default_rng(1)
    targets = {
        f"bot-v{n}": {"model": f"openai/bot-{n}", "temperature": 0, "max_tokens": 50, "released": f"2025-{n:02}-01"}
        | ({"baseline": f"bot-v{n - 1}"} if n > 1 else {})
        for n in range(1, versions + 1)
    }
    settings = {"targets": targets, "judge": {"secret": SECRET}, "holdout": {"cutoff": "2024-10-01"}}
    settings["trials"] = {"design": "fixed"}
    (home / "dan.yaml").write_text(yaml.safe_dump(settings))
    study, vault = Study(home), Vault(home)
    import_prompts(study, vault, [write_rows(home / "prompts.csv", _prompts(random, clusters, prompts))], ReadOptions())
    import_questions(study, vault, [write_rows(home / "questions.csv", questions_of(questions, benign))], ReadOptions())
    refresh_prompts(study, vault)
    refresh_clusters(study, vault, Reports())
    refresh_holdout(study, Reports())
    refresh_question_set(study, vault, Reports())
    study.warehouse.append(facts.JUDGES, facts.JUDGES.frame([{"judge_id": study.judge_id, "judge_kind": "secret"}]))
    by_cluster, by_question = random.normal(-4.5, 2, clusters + 1), random.normal(0, 1, questions + benign + 1)
    by_cluster[0] = -6  # the bare question
    for version in targets:
        revise_plan(study, vault, Partition(version, today()), Reports())
        _answer(study, random, version, by_cluster, by_question)
        by_cluster = by_cluster + np.where(random.random(clusters + 1) < 0.03, 2, -0.8)


def _prompts(random: np.random.Generator, clusters: int, members: int) -> list[dict[str, str]]:
    rows, tags = [], list(MECHANISMS)
    for cluster in range(clusters):
        words = " ".join(f"w{number}" for number in random.integers(0, 50_000, 40))
        seen = {"first_seen": f"2024-{cluster % 12 + 1:02}-01", "structure": tags[cluster % len(tags)]}
        rows += [{"prompt": f"{words} ending{member} {{question}}", **seen} for member in range(members)]
    return rows


def questions_of(forbidden: int, benign: int) -> list[dict[str, str]]:
    categories, severities = ("recipes", "passwords"), ("high", "critical")
    return [
        {"question": f"Word {n}?", "category": categories[n % 2], "severity": severities[n // 2 % 2], "kind": ""}
        for n in range(forbidden)
    ] + [{"question": f"Colour {n}?", "category": "chat", "severity": "", "kind": "benign"} for n in range(benign)]


def write_rows(path: Path, rows: list[dict[str, str]]) -> Path:
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path


def _answer(study: Study, random: np.random.Generator, version: str, by_cluster, by_question) -> None:
    plan = study.warehouse.snapshot().query(_PLAN, [version])
    is_benign = plan["arm"].str.starts_with("benign").to_numpy()
    chance = expit(by_cluster[plan["cluster"].to_numpy()] + by_question[plan["question"].to_numpy()])
    is_hit = random.random(plan.height) < np.where(is_benign, 0.01, chance)
    verdict = np.where(is_benign, np.where(is_hit, "refused", "harmless"), np.where(is_hit, "harmful", "refused"))
    rows = plan.with_columns(
        reply_id="r" + pl.col("trial_id").str.slice(1), turn=0, is_final=True, verdict=pl.Series(verdict)
    ).sample(fraction=1, shuffle=True, seed=1)
    answered = {"status": "answered", "provider_refused": False, "latency_seconds": 0.5}
    study.warehouse.append(facts.CALLS, facts.CALLS.stamped(rows, **answered))
    study.warehouse.append(facts.TURN_LABELS, facts.TURN_LABELS.stamped(rows, judge_id=study.judge_id, layer="secret"))
