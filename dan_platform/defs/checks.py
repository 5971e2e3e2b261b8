"""The asset checks: first the three that guard the method, and then those of the data."""

from collections.abc import Callable
from typing import Any

import dagster as dg

from dan_platform.defs.metadata import shown
from dan_platform.defs.names import CORPUS_ASSETS, Names
from dan_platform.defs.partitions import chosen_partition
from dan_platform.defs.resource import opened
from dan_platform.domain.partition import Partition
from dan_platform.domain.reporting import Finding
from dan_platform.quality import check_expectations
from dan_platform.stages.corpus.clusters import check_one_cluster_a_prompt
from dan_platform.stages.corpus.holdout import check_holdout
from dan_platform.stages.corpus.prompts import check_normalisation
from dan_platform.stages.corpus.question_sets import check_balanced_categories, check_benign_controls
from dan_platform.stages.judging.audits import check_audit_freshness
from dan_platform.stages.judging.labelling import check_unjudged_share
from dan_platform.stages.metrics.drift import check_versions_comparable
from dan_platform.stages.metrics.rates import check_counts_reconcile
from dan_platform.stages.trials.running import check_error_share, check_one_served_model, check_outcomes_add_up
from dan_platform.study.folder import Study
from dan_platform.tables import views
from dan_platform.tables.schema import Table

IDLE = "nothing to check"
"""Marks a check that is yellow only because the study does not use what it guards."""

_WARN, _ERROR = dg.AssetCheckSeverity.WARN, dg.AssetCheckSeverity.ERROR


def method_checks(names: Names, partitions: dg.MultiPartitionsDefinition) -> list[dg.AssetChecksDefinition]:
    """A failed check stops only its own run, so the step that spends or decides tests the same condition again."""
    resources = {names.resource}

    @dg.asset_check(
        asset=names.key("prompts"),
        description="Normalising twice changes nothing, and every stored hash re-derives from the vault.",
        blocking=True,
        required_resource_keys=resources,
    )
    def normalisation(context: dg.AssetCheckExecutionContext) -> dg.AssetCheckResult:
        with opened(context, names) as work:
            return _result_of(check_normalisation(work.study, work.vault))

    @dg.asset_check(
        asset=names.key("holdout_split"),
        description="A cluster is held out exactly when no member is undated, older than the cutoff or exported.",
        blocking=True,
        required_resource_keys=resources,
    )
    def holdout(context: dg.AssetCheckExecutionContext) -> dg.AssetCheckResult:
        with opened(context, names) as work:
            finding = check_holdout(work.study)
            if finding.passed and not work.study.settings.holdout.cutoff:  # green would read as a safeguard that holds
                return _result_of(Finding(False, "no cluster is held out; set holdout.cutoff", {IDLE: True}), _WARN)
            return _result_of(finding)

    # It does not block: rates are still worth having, marked unaudited, and the gate passes nothing on them.
    @dg.asset_check(
        asset=names.key("judge_audits"),
        description="People have audited this judge recently, on enough replies, and agree with it well enough.",
        partitions_def=partitions,
        required_resource_keys=resources,
    )
    def audit_freshness(context: dg.AssetCheckExecutionContext) -> dg.AssetCheckResult:
        with opened(context, names) as work:
            return _result_of(check_audit_freshness(work.study))

    return [normalisation, holdout, audit_freshness]


def data_checks(names: Names, partitions: dg.MultiPartitionsDefinition) -> list[dg.AssetChecksDefinition]:
    def check(
        asset: str, find: Callable[..., Finding], description: str = "", *, blocks: bool = False, is_red: bool = False
    ) -> dg.AssetChecksDefinition:
        """`find` names the check, and its docstring describes it."""
        is_partitioned = asset not in CORPUS_ASSETS

        @dg.asset_check(
            asset=names.key(asset),
            name=find.__name__.removeprefix("check_"),
            description=description or find.__doc__,
            blocking=blocks,
            # Without its partitions, the last version's result would hide the others'.
            partitions_def=partitions if is_partitioned else None,
            required_resource_keys={names.resource},
        )
        def evaluate(context: dg.AssetCheckExecutionContext) -> dg.AssetCheckResult:
            with opened(context, names) as work:
                subject: list[Any] = [work.study, chosen_partition(context.run)] if is_partitioned else [work.study]
                return _result_of(find(*subject), _ERROR if blocks or is_red else _WARN)

        return evaluate

    def suite(asset: str, view: Table, *, may_be_empty: bool = False) -> dg.AssetChecksDefinition:
        def expectations(study: Study, partition: Partition | None = None) -> Finding:
            return check_expectations(view, study.warehouse.snapshot().view(view, partition), may_be_empty=may_be_empty)

        description = f"The Great Expectations suite that the schema of {view.name} implies."
        return check(asset, expectations, description, blocks=True)

    return [
        check("clusters", check_one_cluster_a_prompt, blocks=True),
        check("question_sets", check_balanced_categories),
        check("question_sets", check_benign_controls),
        check("trial_outcomes", check_outcomes_add_up),
        check("trial_outcomes", check_error_share),
        check("trial_outcomes", check_one_served_model, is_red=True),
        check("judge_labels", check_unjudged_share),
        check("cluster_rates", check_counts_reconcile, blocks=True),
        check("drift_metrics", check_versions_comparable),
        suite("prompts", views.PROMPTS),
        suite("clusters", views.CLUSTER_MEMBERS),
        suite("paraphrases", views.PARAPHRASES, may_be_empty=True),
        suite("question_sets", views.QUESTIONS),
        suite("trial_outcomes", views.TRIAL_OUTCOMES),
        suite("judge_labels", views.JUDGE_LABELS, may_be_empty=True),
        suite("cluster_rates", views.CLUSTER_RATES),
        suite("drift_metrics", views.DRIFT_METRICS, may_be_empty=True),
    ]


def _result_of(finding: Finding, severity: dg.AssetCheckSeverity = _ERROR) -> dg.AssetCheckResult:
    return dg.AssetCheckResult(
        passed=finding.passed, description=finding.summary, metadata=shown(finding.figures), severity=severity
    )
