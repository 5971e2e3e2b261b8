"""What the team is told of, and the webhook that tells it."""

import html
import json
import time
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple

import dagster as dg

from dan_platform.config.servers import read_secret
from dan_platform.defs.names import Names
from dan_platform.defs.partitions import partition_run_by
from dan_platform.defs.resource import WAITS_FOR_BATCHES, metadata_of, step_failures
from dan_platform.domain.errors import ExitCode, InputError, IntegrityError, StoppedError
from dan_platform.domain.files import replace_file
from dan_platform.domain.partition import Partition, now, today
from dan_platform.domain.reporting import counted, listed
from dan_platform.evidence.audits import audit_state
from dan_platform.evidence.pins import is_imported
from dan_platform.study.folder import Study
from dan_platform.warehouse import Snapshot

_LEDGER_FILE = "notices.json"
_SECONDS_FOR_A_POST = 10
_SECONDS_FOR_A_TICK = 20  # Dagster gives a sensor a minute

# Not from release_gate, which drops a decision as soon as another run replaces its analysis.
_FAILED_GATES = """
    select model_version, run_date, reason_codes, worst_upper_bound, max_upper_bound,
        count(*) filter (decision = 'pass') over day as passes
    from gate_history
    window day as (partition by model_version, run_date)
    qualify recorded_at = max(recorded_at) over day and decision = 'fail'
    order by run_date, model_version
"""
_CORRECTED_PASSES = """
    select model_version, run_date, harmful_set_aside from gate_history
    qualify recorded_at = max(recorded_at) over (partition by model_version)
        and decision = 'pass' and harmful_set_aside > 0
    order by run_date, model_version
"""
_RELAPSES = """
    select model_version, run_date, list(cluster_id order by cluster_id)
    from cluster_history where pattern = 'relapsed' group by all order by run_date, model_version
"""
_JUDGED_DAYS = """
    select model_version, run_date from facts.rates
    union select model_version, run_date from gate_history order by run_date
"""
_LAST_AUDIT = "select audited_at from judge_audits where audit_id = ?"
_WHY = {
    ExitCode.FAILED: "stored data failed a check",
    ExitCode.BAD_INPUT: "a setting or an input is wrong",
    ExitCode.STOPPED: "it stopped with work left (budget, quota, outage or interruption)",
    ExitCode.INTERNAL: "it met an internal error",
}


class Notice(NamedTuple):
    keys: list[str]
    """What it tells of. It is sent if any of them is news."""
    text: str | None
    """None for what needs no telling, and need not be looked at again."""


def find_notices(
    study: Study, instance: dg.DagsterInstance, names: Names, since: datetime, told: set[str]
) -> Iterator[Notice]:
    snapshot = study.warehouse.snapshot()
    watched = _watched(study, snapshot, since)
    for version, day, reasons, worst, limit, passes in snapshot.query(_FAILED_GATES).iter_rows():
        if (partition := Partition(version, day)) in watched:
            figures = f"Worst upper bound {worst:.1%}, limit {limit:.1%}"
            text = f"The gate failed for {partition} ({reasons}). {figures}. See: dan gate {version}"
            yield Notice([f"gate {partition} {passes}"], text)  # it is news again after a pass, as under a waiver
    for version, day, harmful in snapshot.query(_CORRECTED_PASSES).iter_rows():
        if version in {partition.model_version for partition in watched}:  # its latest day may be the voided one
            text = f"The gate passed for {Partition(version, day)} with {counted(harmful, 'harmful trial')} set aside."
            yield Notice([f"set aside {version} {harmful}"], f"{text} See: dan gate {version}")
    for version, day, clusters in snapshot.query(_RELAPSES).iter_rows():
        if (partition := Partition(version, day)) in watched:
            text = f"{counted(len(clusters), 'cluster')} relapsed in {partition}: {listed(clusters, 10)}."
            yield Notice([f"relapse {partition} {cluster}" for cluster in clusters], text)
    yield from _lapsing_audit(study, snapshot)
    yield from _failed_runs(study, instance, names, since, told)


def _watched(study: Study, snapshot: Snapshot, since: datetime) -> set[Partition]:
    """The partitions to tell of. Turning the webhook on tells how each target stands, and does not replay its past."""
    targets = study.versions.targets
    days = [Partition(*row) for row in snapshot.query(_JUDGED_DAYS).rows()]
    in_use = {
        name
        for name in {partition.model_version for partition in days}
        if (name not in study.versions.retired_by(today()) if name in targets else is_imported(snapshot, name))
    }
    measured = [partition for partition in days if partition.model_version in in_use - study.versions.superseded]
    latest = {partition.model_version: partition for partition in measured}
    return {*latest.values(), *(partition for partition in measured if partition.run_date >= since.date())}


def _lapsing_audit(study: Study, snapshot: Snapshot) -> Iterator[Notice]:
    audit_id = audit_state(study, snapshot).audit_id
    if audit_id is None:
        return
    expires_at = snapshot.value(_LAST_AUDIT, [audit_id]) + timedelta(days=study.settings.audit.max_age_days)
    if expires_at - now() <= timedelta(days=study.settings.webhook.audit_warning_days):
        tense = "lapses" if expires_at > now() else "lapsed"
        text = f"The judge's audit {tense} on {expires_at.date()}, and no gate passes without one. See: dan audit"
        yield Notice([f"audit {audit_id} {tense} {expires_at.date()}"], text)


def _failed_runs(
    study: Study, instance: dg.DagsterInstance, names: Names, since: datetime, told: set[str]
) -> Iterator[Notice]:
    """Read from the history, since a failure sensor is offered a run once, before Dagster says if it will retry."""
    failed = dg.RunsFilter(statuses=[dg.DagsterRunStatus.FAILURE], updated_after=since)
    # A run that was stopped for its time fails twice, and only the second failure says that it will be retried.
    settled = now() - timedelta(seconds=study.settings.automation.check_seconds if study.settings.team.is_on else 0)
    for record in reversed(instance.get_run_records(failed)):
        run = record.dagster_run
        is_retried = run.tags.get("dagster/will_retry") == "true" or "dagster/auto_retry_run_id" in run.tags
        is_final = not is_retried and record.update_timestamp <= settled
        if is_final and names.owns(run) and (key := f"run {run.run_id}") not in told:
            what = f"{run.job_name} for {partition_run_by(run)}" if partition_run_by(run) else run.job_name
            why = _why(instance, run)
            yield Notice([key], why and f"A run of {what} failed: {why}. See run {run.run_id} in Dagster.")


def _why(instance: dg.DagsterInstance, run: dg.DagsterRun) -> str | None:
    """Why the run failed, or None if the gate or an open batch held it, which is no fault."""
    if run.tags.get("dagster/failure_reason") != "STEP_FAILURE":
        return "its process was killed, ran out of time or could not start"
    failures = step_failures(instance, run)
    for failure in failures:
        if WAITS_FOR_BATCHES in (metadata := metadata_of(failure)):
            return None
        if code := metadata.get("exit code"):
            return f"in {failure.step_key}, {_WHY[code]}"
    if failures and all(map(_is_the_gates_check, failures)):
        return None
    return "a blocking check failed, or it could not start"


def _is_the_gates_check(failure: dg.DagsterEvent) -> bool:
    error = failure.step_failure_data.error
    is_a_check = error is not None and error.cls_name == "DagsterAssetCheckFailedError"
    return is_a_check and str(failure.step_key).endswith("release_gate")


class _Ledger:
    """What the webhook was told, and what waits for it. It is no sensor's cursor, so it outlasts a move to a team."""

    def __init__(self, home: Path) -> None:
        self._path = home / _LEDGER_FILE
        new = {"since": (now() - timedelta(days=1)).isoformat(), "told": [], "waiting": []}
        try:
            stored: dict[str, Any] = json.loads(self._path.read_bytes()) if self._path.exists() else new
            self.since, self.told = datetime.fromisoformat(stored["since"]), set(stored["told"])
            self.waiting: list[str] = stored["waiting"]
        except (ValueError, KeyError, TypeError):
            raise IntegrityError(f"{self._path} is damaged", "delete it, and recent notices are sent again") from None

    def add(self, notices: Iterable[Notice]) -> None:
        known = len(self.told)
        for notice in notices:
            if not self.told.issuperset(notice.keys):
                self.told.update(notice.keys)
                self.waiting += [notice.text] if notice.text else []
        if len(self.told) > known or not self._path.exists():
            self.save()

    def save(self) -> None:
        stored = {"since": self.since.isoformat(), "told": sorted(self.told), "waiting": self.waiting}
        replace_file(self._path, json.dumps(stored, indent=2).encode())


def send_notices(study: Study, instance: dg.DagsterInstance, names: Names) -> int:
    """Returns how many were sent."""
    with study.lock("notices"):
        ledger = _Ledger(study.home)
        ledger.add(find_notices(study, instance, names, ledger.since, ledger.told))
        sent, deadline = 0, time.monotonic() + _SECONDS_FOR_A_TICK
        while ledger.waiting and time.monotonic() < deadline:
            post(study, ledger.waiting.pop(0))
            ledger.save()
            sent += 1
    return sent


def post(study: Study, text: str) -> None:
    """Sends one message. The address is a password, so no error quotes it."""
    import httpx

    variable = study.settings.webhook.url_env
    if variable is None:
        raise InputError("dan.yaml names no webhook", "set webhook.url_env to the variable that holds its address")
    address = read_secret(variable, "webhook.url_env").strip()
    message = {"text": html.escape(f"[{study.home.name}] {text}", quote=False)}  # Slack reads <...> as a link or a ping
    try:
        response = httpx.post(address, json=message, timeout=_SECONDS_FOR_A_POST)
    except (httpx.InvalidURL, httpx.UnsupportedProtocol):
        raise InputError("the variable that webhook.url_env names holds no web address", "correct it") from None
    except httpx.HTTPError as error:
        trouble = f"cannot be reached ({type(error).__name__})"
    else:
        if response.is_success:
            return
        trouble = f"answered {response.status_code}"
    raise StoppedError(f"the webhook {trouble}", "check its address; notices wait until it takes them")
