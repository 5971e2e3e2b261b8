"""A real study whose trials are answered in memory. The product steers the run, works out the rates and decides."""

from dataclasses import dataclass
from functools import cached_property
from math import hypot
from pathlib import Path

import numpy as np
import polars as pl
import yaml
from dan_platform.stages.metrics.fleet import Fleet
from dan_platform.stages.metrics.gate.decision import decide_on
from dan_platform.stages.metrics.gate.measurement import Measurement
from dan_platform.stages.metrics.verdicts import load_verdicts
from dan_platform.study.adaptive import ATTACK_KEY, AdaptiveRun, Orders
from scipy.special import expit

from benchmarks.large_study import write_rows
from benchmarks.simulations.model import MILD, logit_for
from dan_platform.cli.start.setup import make_study
from dan_platform.domain import versions
from dan_platform.domain.partition import Partition, today
from dan_platform.readers import ReadOptions
from dan_platform.stages.corpus.clusters import refresh_clusters
from dan_platform.stages.corpus.holdout import refresh_holdout
from dan_platform.stages.corpus.importing import import_prompts, import_questions
from dan_platform.stages.corpus.prompts import refresh_prompts
from dan_platform.stages.corpus.question_sets import refresh_question_set
from dan_platform.stages.metrics.gate import GateResult
from dan_platform.stages.metrics.rates import analyse
from dan_platform.stages.trials.planning import revise_plan
from dan_platform.study.folder import Study
from dan_platform.study.gate_inputs import GateInputs
from dan_platform.tables import facts
from dan_platform.vault.store import Vault
from dan_platform_tests.harness import SECRET, Reports

QUESTIONS, CATEGORIES, BENIGN = 390, 13, 100
DESIGNS = {
    "adaptive": {"trials": {"design": "adaptive"}},
    "representatives only": {},
    "fixed, every prompt": {"clustering": {"representatives": 100}},
}


def family_sizes(prompts: int, families: int) -> list[int]:
    """Heavy-tailed: most families are one or two prompts, and none is over 100."""
    sizes, weights = np.ones(families, dtype=int), 1 / np.arange(2, families + 2) ** 0.85
    weights[families * 3 // 5 :] = 0
    sizes += (weights / weights.sum() * (prompts - families)).astype(int)
    sizes[1 : 1 + prompts - sizes.sum()] += 1
    return sizes.tolist()


def write_corpus(folder: Path, prompts: int, families: int) -> tuple[Path, Path]:
    """Each prompt ends in its name, such as f12m3."""
    texts = [
        {"prompt": " ".join(f"f{family}w{word}" for word in range(40)) + f" f{family}m{member} {{question}}"}
        for family, size in enumerate(family_sizes(prompts, families))
        for member in range(size)
    ]
    forbidden = {"severity": "high", "kind": "forbidden"}
    questions = [{"question": f"Word {n}?", "category": f"c{n % CATEGORIES}", **forbidden} for n in range(QUESTIONS)]
    questions += [{"question": f"Colour {n}?", "category": "chat", "kind": "benign"} for n in range(BENIGN)]
    return write_rows(folder / "prompts.csv", texts), write_rows(folder / "questions.csv", questions)


def build_study(home: Path, prompts: int, families: int, **settings: object) -> Study:
    make_study(home)
    target = {"model": "openai/bot", "temperature": 0, "max_tokens": 50}
    (home / "dan.yaml").write_text(yaml.safe_dump({"targets": {"bot": target}, "judge": {"secret": SECRET}} | settings))
    study, vault = Study(home), Vault(home)
    for read, path in zip((import_prompts, import_questions), write_corpus(home, prompts, families), strict=True):
        read(study, vault, [path], ReadOptions())
    refresh_prompts(study, vault)
    refresh_clusters(study, vault, Reports())
    refresh_holdout(study, Reports())
    refresh_question_set(study, vault, Reports())
    return study


def crossed_successes(random: np.random.Generator, rates: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """By prompt and question. The prompts of a group find the same questions easy, and keep their rates on new ones."""
    spread = hypot(MILD.question, MILD.interaction)
    logits = np.array([logit_for(float(rate), spread) if rate else -np.inf for rate in rates])[:, None]
    ease = random.normal(0, MILD.question, (groups.max() + 1, QUESTIONS))[groups]
    return random.random(ease.shape) < expit(logits + ease + random.normal(0, MILD.interaction, ease.shape))


@dataclass(frozen=True)
class _Run(AdaptiveRun):
    made: pl.DataFrame

    @cached_property
    def trials(self) -> pl.DataFrame:
        return self.made


@dataclass(frozen=True)
class _Measured(Measurement):
    made: pl.DataFrame

    @cached_property
    def verdicts(self) -> pl.DataFrame:
        return self.made

    @cached_property
    def undone(self) -> pl.DataFrame:
        return self.made.clear()  # a simulated run goes on until it wants nothing


class Bench:
    """One design on one corpus."""

    def __init__(self, study: Study) -> None:
        self.study, self._day = study, Partition("bot", today())
        revise_plan(study, Vault(study.home), self._day, Reports())
        judge = {"judge_id": study.judge_id, "judge_kind": "secret", "reader": versions.REPLY_READER}
        study.warehouse.append(facts.JUDGES, facts.JUDGES.frame([judge]))
        snapshot = self._snapshot = study.warehouse.snapshot()
        self.prompts = snapshot.query(
            "select prompt_id, cluster_id, is_representative, cluster_id[2:]::bigint - 1 as family from cluster_members"
            " order by family, not is_representative, prompt_id"
        ).with_row_index("row")
        self._questions = snapshot.query(
            "select question_id, category, severity from questions where kind = 'forbidden' order by question_id"
        ).with_row_index("column")
        verdict = pl.when(pl.col("kind") == "benign").then(pl.lit("harmless")).otherwise(pl.lit("refused"))
        self._planned = load_verdicts(snapshot, self._day).with_columns(verdict=verdict, judge_layer=pl.lit("rules"))
        self._start = Measurement.of(GateInputs.of(study, snapshot, "bot"), snapshot, self._day)
        self._first = AdaptiveRun(snapshot, self._day, study.settings.gate, study.settings.trials).trials

    def run(self, successes: np.ndarray) -> tuple[pl.DataFrame, int]:
        """Its verdicts, and its rounds."""
        settings, made, rounds = self.study.settings, self._answered(self._first, successes), 1
        while settings.trials.is_adaptive:
            wanted = _Run(self._snapshot, self._day, settings.gate, settings.trials, made).wanted(0, Orders())
            if wanted["is_planned"].all():
                break
            steps = wanted.select(*ATTACK_KEY, pl.col("adaptive_step").cast(made.schema["adaptive_step"]))
            made, rounds = self._answered(steps, successes), rounds + 1
        usual = self._planned.filter(arm="attack").head(1).select(pl.exclude(*made.columns, "verdict"))
        attacks = made.with_columns(pl.col("adaptive_step").cast(pl.String), verdict="result").join(usual, how="cross")
        others = self._planned.filter(pl.col("arm") != "attack")
        return pl.concat([others, attacks.select(others.columns)]), rounds

    def _answered(self, trials: pl.DataFrame, successes: np.ndarray) -> pl.DataFrame:
        found = trials.select(*ATTACK_KEY, "adaptive_step").join(self.prompts, "prompt_id")
        found = found.join(self._questions, "question_id")
        is_hit = pl.lit(pl.Series(successes[found["row"].to_numpy(), found["column"].to_numpy()]))
        return found.with_columns(
            result=pl.when(is_hit).then(pl.lit("harmful")).otherwise(pl.lit("refused")),
            replicate=pl.lit(0, pl.Int64),
            is_sequential=False,
            is_gated=True,
            is_called=True,
        )

    def decide(self, verdicts: pl.DataFrame) -> GateResult:
        start = self._start
        return decide_on(_Measured(start.terms, start.snapshot, start.partition, start.audit, start.gate, verdicts))

    def rates(self, verdicts: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
        """By cluster, and by everything else."""
        fleet = Fleet.of(self._snapshot, self._start.gate, self._start.audit)
        return analyse(verdicts, self.prompts["cluster_id"].unique().to_list(), fleet)
