"""Asks people for the labels that a verdict waits on: all of them, and no others."""

from dataclasses import dataclass, replace
from math import ceil

import polars as pl

from dan_platform.core.decision import decide
from dan_platform.core.evidence import Evidence
from dan_platform.core.flags import flags_for_a_verdict
from dan_platform.core.planner import untried
from dan_platform.core.rows import rows_of
from dan_platform.core.spot_checks import spot_checks_of
from dan_platform.core.verdict import GateResult
from dan_platform.domain.enums import Decision, Purpose
from dan_platform.domain.errors import InputError
from dan_platform.domain.partition import Partition
from dan_platform.evidence.audits import audit_state
from dan_platform.evidence.loader import Loader
from dan_platform.stages.judging.audits import score_audits
from dan_platform.stages.judging.cases import record_cases
from dan_platform.stages.judging.requests import unsettled_trials
from dan_platform.stages.judging.sampling import draw_audit, needs_new_sample
from dan_platform.stages.judging.spot_ranking import choose_spot_checks
from dan_platform.stages.metrics.gate import decide_release
from dan_platform.study.folder import Study
from dan_platform.tables import facts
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
    """What the verdict waits on. `cluster_id` keeps to one family, as `dan patched` needs even of a failed release."""
    if study.judge.is_exact:
        raise InputError(f"{study.judge.title} is exact", "there is nothing for people to confirm")
    record_cases(study, vault)  # replies that an earlier release judged have none
    result = decide_release(study, model_version)
    if result.run_date is None:
        raise InputError(f"{model_version} is not measured", f"run dan run {study.versions.typed(model_version)}")
    if "judge_changed" in result.reason_codes:
        raise InputError("the judge in dan.yaml has not labelled these trials", f"run dan judge {model_version}")
    return _ask(study, vault, Loader(study).evidence(Partition(model_version, result.run_date)), result, cluster_id)


def ask_for_all(study: Study, vault: Vault, result: GateResult) -> dict[str, Purpose]:
    """The trials of one sheet: the audit, if the judge lacks it, and all that the verdict would wait on after it."""
    if result.decision is not Decision.INCONCLUSIVE or result.run_date is None or not study.judge.needs_audit():
        return {}
    sheet: dict[str, Purpose] = {}
    if not result.audit.is_fresh:
        if needs_new_sample(study):
            draw_audit(study, study.settings.audit.min_size)
            score_audits(study)  # some of the trials may have labels already
        sheet = dict.fromkeys(unsettled_trials(study, Purpose.AUDIT), Purpose.AUDIT)
        if not sheet and not audit_state(study, study.warehouse.snapshot()).is_fresh:
            return {}  # no label can mend this audit, and without it no other label is of use
    evidence = Loader(study, expects_audit=True).evidence(Partition(result.model_version, result.run_date))
    expected = decide(evidence, rows_of(evidence))
    if expected.decision is Decision.INCONCLUSIVE:
        asked = _ask(study, vault, evidence, expected, None).to_label
        copies = set(unsettled_trials(study, Purpose.CONFIRMATION, pl.DataFrame({"trial_id": list(sheet)})))
        sheet |= {trial_id: Purpose.CONFIRMATION for trial_id in asked if trial_id not in copies}
    return sheet


def _ask(study: Study, vault: Vault, evidence: Evidence, result: GateResult, cluster_id: str | None) -> LabelRequest:
    rows, model_version = result.rows, result.model_version
    if cluster_id and cluster_id not in evidence.prompts["cluster_id"]:
        raise InputError(f"the study has no cluster {cluster_id}", 'list them with dan sql "from clusters"')

    flagged, could_pass = flags_for_a_verdict(evidence, rows.filter(cluster_id=cluster_id) if cluster_id else rows)
    checks = spot_checks_of(evidence, flagged["trial_id"].to_list(), cluster_id)
    spot_checked = flagged.clear().select(_NAMES)
    if could_pass and checks.due:
        # A run that is not over keeps its share of the budget, or its later replies would get no look.
        to_come = 0 if cluster_id else untried(evidence).height
        share = 1 - to_come / (to_come + evidence.trials.height)
        due = [replace(each, labels=ceil(each.labels * (1 if each.is_held else share))) for each in checks.due]
        spot_checked = choose_spot_checks(study, vault, due).select(_NAMES)
    if could_pass and checks.ties.height:
        spot_checked = spot_checked.vstack(checks.ties.select(_NAMES))

    trials = pl.concat(
        each.select("trial_id", model_version=pl.lit(model_version), is_spot_check=each is spot_checked)
        for each in (flagged, spot_checked)
    )
    study.warehouse.append(facts.CONFIRMATION_REQUESTS, trials)
    return LabelRequest(result, flagged, spot_checked, unsettled_trials(study, Purpose.CONFIRMATION, trials))
