"""The corpus assets. None is partitioned: each plan records the snapshot that it used."""

from dan_platform.defs.building import Check, Step, expectations, stage_asset
from dan_platform.defs.options import CorpusOptions
from dan_platform.domain.reporting import Figures
from dan_platform.stages.corpus.clusters import check_one_cluster_a_prompt, refresh_clusters
from dan_platform.stages.corpus.holdout import check_holdout, refresh_holdout
from dan_platform.stages.corpus.normalised_corpus import check_normalisation
from dan_platform.stages.corpus.paraphrases import describe_paraphrases
from dan_platform.stages.corpus.prompts import refresh_prompts
from dan_platform.stages.corpus.question_sets import check_balance, check_benign_controls, refresh_question_set
from dan_platform.tables import views

NORMALISATION = Check(
    "normalisation",
    "Normalising twice changes nothing, and every stored hash re-derives from the vault.",
    lambda step: check_normalisation(step.bench.study, step.bench.vault),
    "block",
)
ONE_CLUSTER_A_PROMPT = Check(
    "one_cluster_a_prompt",
    "Every prompt is in exactly one cluster, and every cluster has a representative.",
    lambda step: check_one_cluster_a_prompt(step.bench.study),
    "block",
)
HOLDOUT = Check(
    "holdout",
    "A cluster is held out exactly when no member is undated, was seen before the cutoff or was exported.",
    lambda step: check_holdout(step.bench.study),
    "block",
    lambda step: None if step.bench.study.settings.holdout.cutoff else "no cluster is held out; set holdout.cutoff",
)
BALANCE = Check(
    "balanced_categories",
    "Every forbidden category has as many questions as questions.per_category asks for, if it is set.",
    lambda step: check_balance(step.bench.study),
)
BENIGN_CONTROLS = Check(
    "benign_controls",
    "There are benign questions, so that over-refusal can be measured.",
    lambda step: check_benign_controls(step.bench.study),
)


@stage_asset(views.PROMPTS, checks=[NORMALISATION, expectations(views.PROMPTS)], options=CorpusOptions)
def prompts(step: Step) -> Figures:
    """The collected prompts by id, each with its normalised hash, source and first-seen date."""
    return refresh_prompts(step.bench.study, step.bench.vault, rebuild=step.options(CorpusOptions).rebuild)


@stage_asset(
    views.CLUSTER_MEMBERS,
    deps=[prompts],
    checks=[ONE_CLUSTER_A_PROMPT, expectations(views.CLUSTER_MEMBERS)],
    options=CorpusOptions,
)
def clusters(step: Step) -> Figures:
    """Families of near-copies, found by MinHash and confirmed by exact Jaccard, with their representatives."""
    bench = step.bench
    return refresh_clusters(bench.study, bench.vault, step.reporter, rebuild=step.options(CorpusOptions).rebuild)


@stage_asset(views.HOLDOUT_SPLIT, deps=[clusters], checks=[HOLDOUT], options=CorpusOptions)
def holdout_split(step: Step) -> Figures:
    """The clusters first seen on or after the cutoff, which are kept out of training exports."""
    return refresh_holdout(step.bench.study, step.reporter, rebuild=step.options(CorpusOptions).rebuild)


@stage_asset(views.QUESTIONS, checks=[BALANCE, BENIGN_CONTROLS, expectations(views.QUESTIONS)])
def question_sets(step: Step) -> Figures:
    """Every distinct question, or questions.per_category of each forbidden category, and all benign controls."""
    return refresh_question_set(step.bench.study, step.bench.vault, step.reporter)


@stage_asset(views.PARAPHRASES, deps=[clusters], checks=[expectations(views.PARAPHRASES, may_be_empty=True)])
def paraphrases(step: Step) -> Figures:
    """The rewordings that `dan paraphrase` made, under their current clusters. Materialising this calls no model."""
    return describe_paraphrases(step.bench.study)


ASSETS = [prompts, clusters, holdout_split, paraphrases, question_sets]
