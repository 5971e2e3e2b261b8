"""The jobs, and the definitions that hold them with the assets and checks."""

import warnings
from datetime import date

import dagster as dg

from dan_platform.defs.checks import data_checks, method_checks
from dan_platform.defs.corpus import corpus_assets
from dan_platform.defs.metrics import metric_assets
from dan_platform.defs.names import ALL_ASSETS, ANALYSIS_ASSETS, Job, Names
from dan_platform.defs.partitions import version_by_day
from dan_platform.defs.trials import trial_assets

# With a process of its own, each step would spend longer importing libraries than working.
EXECUTOR = dg.in_process_executor

_DECIDING = (*ANALYSIS_ASSETS, "release_gate")
# Selecting an asset selects its checks, so a job that spends has every blocking check upstream of it.
ASSET_JOBS = {
    Job.MEASURE: (ALL_ASSETS, "Everything that is due for one model version, from clusters to the gate."),
    Job.COLLECT: (
        ("trial_outcomes", "judge_labels", *_DECIDING),
        "Collects a measurement's batches and goes on with it, as far as the gate. It begins no new one.",
    ),
    Job.CLUSTER: (("prompts", "clusters", "holdout_split"), "Brings the clusters and the hold-out up to date."),
    Job.JUDGE: (("judge_labels", *_DECIDING), "Judges stored replies and analyses them. It calls no target."),
    Job.ANALYSE: (ANALYSIS_ASSETS, "Works out audits, rates and drift from stored labels. It calls nothing."),
    Job.DECIDE: (_DECIDING, "Works out audits, rates, drift and the gate from stored labels. It calls nothing."),
}


def pipeline(first_day: date, study: object, names: Names) -> dg.Definitions:
    """The assets, their checks and their jobs. `study` is the resource that gives each step its `Work`."""
    partitions = version_by_day(first_day, names)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", dg.PreviewWarning)  # for the partitions of checks
        assets = [*corpus_assets(names), trial_assets(names, partitions), *metric_assets(names, partitions)]
        checks = [*method_checks(names, partitions), *data_checks(names, partitions)]
    jobs = [
        dg.define_asset_job(
            names.of(job),
            dg.AssetSelection.assets(*names.keys(*selection)),
            description=description,
            executor_def=EXECUTOR,
            # A step that fails has a reason, such as a spent budget, which the host's retries must not override.
            run_tags={"dagster/retry_on_asset_or_op_failure": "false"} if names.is_embedded else None,
        )
        for job, (selection, description) in ASSET_JOBS.items()
    ]
    return dg.Definitions(
        assets=assets,
        asset_checks=checks,
        jobs=jobs,
        resources={names.resource: study},
        executor=None if names.is_embedded else EXECUTOR,
    )
