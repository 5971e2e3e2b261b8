"""Gathers a study's status."""

from collections.abc import Iterator

from dan_platform.domain.partition import Partition, today
from dan_platform.status.advice import next_steps
from dan_platform.status.gate_reader import gate_states
from dan_platform.status.state import Corpus, JudgeState, Status, Version
from dan_platform.study.audit_state import audit_state, has_read_all
from dan_platform.study.evidence import Loader
from dan_platform.study.folder import Study
from dan_platform.study.inputs import clusters_are_current, question_set_is_current
from dan_platform.study.pins import IMPORTED
from dan_platform.warehouse import Snapshot

_CORPUS = """
    select
        (select count(distinct prompt_id) from standing_sightings),
        (select count(distinct cluster_id) from cluster_members),
        count(*) filter (kind = 'forbidden'), count(*) filter (kind = 'benign')
    from questions
"""
_AWAITING_LABELS = """
    with last_sample as (
        select audit_id, count(*) as drawn from facts.audit_samples where judge_id = ?
        group by audit_id order by max(recorded_at) desc limit 1
    )
    select last_sample.drawn - coalesce(size, 0) from last_sample left join judge_audits using (audit_id)
"""
_IMPORTED = "select model_version from target_settings where setting = ? order by all"
_PROGRESS = """
    with latest as (
        select model_version, run_date, trial_id from trial_plan
        qualify run_date = max(run_date) over (partition by model_version)
    ),
    called as (
        select trial_id, bool_or(is_final) as is_over, bool_or(reply_id is not null) as has_reply
        from facts.calls group by trial_id
    )
    select
        model_version, run_date,
        count(*) as planned,
        count(*) filter (verdict <> 'unjudged') as judged,
        count(*) filter (is_over is not true) as to_call,
        count(*) filter (is_over and has_reply and verdict = 'unjudged' and judge_layer in ('none', 'model', 'rules'))
            as to_judge
    from latest left join called using (trial_id) left join judge_labels using (model_version, run_date, trial_id)
    group by model_version, run_date order by run_date, model_version
"""


def status_of(study: Study) -> Status:
    snapshot = study.warehouse.snapshot()
    settings, imported = study.settings, snapshot.query(_IMPORTED, [IMPORTED])["model_version"].to_list()
    audit = audit_state(study, snapshot)
    is_current = clusters_are_current(study, snapshot) and question_set_is_current(study, snapshot)
    prompts, clusters, forbidden, benign = snapshot.query(_CORPUS).row(0)
    corpus = Corpus(prompts, clusters, forbidden, benign, is_current)
    awaiting = 0 if study.judge.is_exact else snapshot.value(_AWAITING_LABELS, [study.judge_id]) or 0
    to_reread = audit.is_fresh and not has_read_all(snapshot, study.judge_id)
    judge = JudgeState(study.judge.kind, audit.status, audit.summary, audit.expires_at, awaiting, to_reread)
    versions = tuple(_versions(study, snapshot, imported))
    return Status(study.home, corpus, judge, versions, next_steps(settings, corpus, judge, versions))


def _versions(study: Study, snapshot: Snapshot, imported: list[str]) -> Iterator[Version]:
    settings = study.settings
    active = {*settings.targets, *imported} - settings.retired_by(today())
    measured = {row["model_version"]: row for row in snapshot.query(_PROGRESS).to_dicts()}
    latest = {name: Partition(name, row["run_date"]) for name, row in measured.items() if name in active}
    gates = gate_states(Loader(study, snapshot), latest.values())
    for name in dict.fromkeys([*settings.targets, *measured]):
        row, gate = measured.get(name, {"model_version": name}), gates[latest[name]] if name in latest else None
        yield Version(**row, is_active=name in active, is_imported=name in imported, gate=gate)
