"""The assets that judge replies and audit the judge."""

from dan_platform.defs import trials
from dan_platform.defs.building import Check, Step, expectations, stage_asset
from dan_platform.defs.options import JudgeOptions
from dan_platform.domain.reporting import Figures
from dan_platform.stages.judging.audit_scores import check_audit_freshness, score_audits
from dan_platform.stages.judging.labelling import check_unjudged_share, describe_labels, label_due_turns
from dan_platform.tables import views

UNJUDGED_SHARE = Check(
    "unjudged_share",
    "Few trials lack a verdict.",
    lambda step: check_unjudged_share(step.bench.study, step.partition),
)
# It does not block: rates are still worth having, marked unaudited. The gate asks again for itself.
AUDIT_FRESHNESS = Check(
    "audit_freshness",
    "People have audited this judge recently, on enough replies, and agree with it well enough.",
    lambda step: check_audit_freshness(step.bench.study),
    "error",
)


@stage_asset(
    views.JUDGE_LABELS,
    deps=[trials.trial_outcomes],
    checks=[UNJUDGED_SHARE, expectations(views.JUDGE_LABELS, may_be_empty=True)],
    partitioned=True,
    options=JudgeOptions,
)
def judge_labels(step: Step) -> Figures:
    """A verdict on each trial: from its status, the secret word, rules for plain refusals, or a rubric."""
    bench, partition = step.bench, step.measured_partition
    ask_again = step.options(JudgeOptions).ask_again
    label_due_turns(bench.study, bench.vault, partition, bench.spending, step.reporter, ask_again=ask_again)
    return describe_labels(bench.study, partition)


@stage_asset(views.JUDGE_AUDITS, deps=[judge_labels], checks=[AUDIT_FRESHNESS])
def judge_audits(step: Step) -> Figures:
    """The judge's agreement with people's labels on a stratified sample."""
    return score_audits(step.bench.study)


ASSETS = [judge_labels, judge_audits]
