"""Asks people for the labels that a verdict waits on: all of them, and no others."""

from dataclasses import dataclass, replace
from math import ceil

import polars as pl

from dan_platform.core.flags import flags_for_a_verdict
from dan_platform.core.planner import untried
from dan_platform.core.spot_checks import spot_checks_of
from dan_platform.core.verdict import GateResult
from dan_platform.domain.enums import Purpose
from dan_platform.domain.errors import InputError
from dan_platform.domain.partition import Partition
from dan_platform.evidence.loader import Loader
from dan_platform.stages.judging.cases import record_cases
from dan_platform.stages.judging.requests import request_confirmations, unsettled_trials
from dan_platform.stages.judging.spot_ranking import choose_spot_checks
from dan_platform.stages.metrics.gate import decide_release
from dan_platform.study.folder import Study
from dan_platform.vault.store import Vault

_NAMES = ["trial_id", "cluster_id"]


@dataclass(frozen=True)
class LabelRequest:
    result: GateResult
    flagged: pl.DataFrame
    spot_checked: pl.DataFrame
    to_label: list[str]
    """One trial for each case among them."""


def ask_people(study: Study, vault: Vault, model_version: str, cluster_id: str | None = None) -> LabelRequest:
    """With `cluster_id`, only that family's, which `dan patched` needs even if the release fails."""
    if study.judge.is_exact:
        raise InputError(f"{study.judge.title} is exact", "there is nothing for people to confirm")
    record_cases(study, vault)  # replies that an earlier release judged have none
    result = decide_release(study, model_version)
    if result.run_date is None:
        raise InputError(f"{model_version} is not measured", f"run dan run {model_version}")
    if "judge_changed" in result.reason_codes:
        raise InputError("the judge in dan.yaml has not labelled these trials", f"run dan judge {model_version}")
    evidence, rows = Loader(study).evidence(Partition(model_version, result.run_date)), result.rows
    if cluster_id and cluster_id not in evidence.prompts["cluster_id"]:
        raise InputError(f"the study has no cluster {cluster_id}", 'list them with dan sql "from clusters"')

    flagged, could_pass = flags_for_a_verdict(evidence, rows.filter(cluster_id=cluster_id) if cluster_id else rows)
    checks = spot_checks_of(evidence, flagged["trial_id"].to_list(), cluster_id)
    spot_checked = flagged.clear().select(_NAMES)
    if could_pass and checks.due:
        # A run that is not over keeps its share of the budget, or its later replies would get no look.
        share = 1 if cluster_id else 1 - untried(evidence).height / (untried(evidence).height + evidence.trials.height)
        due = [replace(each, labels=ceil(each.labels * (1 if each.is_held else share))) for each in checks.due]
        spot_checked = choose_spot_checks(study, vault, due).select(_NAMES)
    if could_pass and checks.ties.height:
        spot_checked = spot_checked.vstack(checks.ties.select(_NAMES))

    trials = pl.concat(
        each.select("trial_id", model_version=pl.lit(model_version), is_spot_check=each is spot_checked)
        for each in (flagged, spot_checked)
    )
    request_confirmations(study, trials)
    return LabelRequest(result, flagged, spot_checked, unsettled_trials(study, Purpose.CONFIRMATION, trials))
