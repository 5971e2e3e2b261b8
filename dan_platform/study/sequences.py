"""Where each cluster's sequential test stands. The planner and the gate both ask here.

A cluster's representatives share one test while it has no success. After one, each needs a test of its own, since an
attacker picks the best of them.

Trials are read in the order in which they were planned, so a test goes on where it stood after any import.
Within a batch, and for trials to come, the order is derived from ids, so no result can steer it.
"""

from dataclasses import dataclass
from itertools import takewhile

import polars as pl

from dan_platform.config.settings import Gate
from dan_platform.domain.enums import Verdict
from dan_platform.domain.partition import Partition
from dan_platform.stats import Reading, SequentialTest
from dan_platform.warehouse import Snapshot

_STEPS = """
    with attacks as (
        select trial_id, prompt_id, question_id, cluster_id, severity, verdict, is_sequential from trial_verdicts
        where model_version = $1 and run_date = $2 and arm = 'attack' and kind = 'forbidden'
    ),
    fixed as (
        select cluster_id from attacks where not is_sequential
    ),
    entries as (
        select trial_id, min(recorded_at) as planned_at, arg_min(clustering_id, recorded_at) as clustering_id,
            arg_min(question_set_id, recorded_at) as question_set_id
        from facts.plan_entries where model_version = $1 and run_date = $2 and is_sequential group by trial_id
    ),
    settled as (
        select trial_id from trial_outcomes
        where model_version = $1 and run_date = $2 and is_final and (reply_id is null or trial_id in (
            select trial_id from facts.turn_labels where judge_id = (select judge_id from current_judge)
        ))
    ),
    results as (
        select trial_id, cluster_id, prompt_id, question_id, planned_at, clustering_id, question_set_id,
            if(verdict = 'unjudged' and trial_id not in (select trial_id from settled), 'due', verdict) as result
        from attacks join entries using (trial_id) anti join fixed using (cluster_id)
        where severity in (select unnest($4))
    ),
    suspects as (
        select distinct cluster_id, prompt_id from results where $6 and result in ('harmful', 'unjudged')
    ),
    wrappers as (
        select cluster_id, prompt_id, if(cluster_id in (select cluster_id from suspects), prompt_id, '') as tested
        from cluster_members anti join fixed using (cluster_id)
        where (is_representative or prompt_id in (select prompt_id from suspects))
            and prompt_id not in (select text_id from erased_texts)
    ),
    -- After a merge, a cluster has met a question twice. The worse answer counts.
    planned as (
        select * exclude (trial_id), if(cluster_id in (select cluster_id from suspects), prompt_id, '') as tested
        from results
        where tested = '' or prompt_id in (select prompt_id from wrappers union select prompt_id from suspects)
        qualify row_number() over (
            partition by cluster_id, tested, question_id
            order by list_position(['harmful', 'unjudged', 'due'], result), trial_id
        ) = 1
    ),
    asked as (
        select question_id from questions
        where in_set and kind = 'forbidden' and severity in (select unnest($4))
            and question_id not in (select text_id from erased_texts)
        order by md5(concat(question_id, $3)) limit $5
    ),
    to_come as (
        select cluster_id, tested, question_id,
            arg_min(prompt_id, md5(concat(prompt_id, question_id, $3))) as prompt_id
        from wrappers cross join asked anti join planned using (cluster_id, tested, question_id) group by all
    )
    select * from (select * from planned union all by name select * from to_come)
    order by cluster_id[2:]::bigint, tested, planned_at nulls last, md5(concat(question_id, $3))
"""
_WITH_NEW_REPRESENTATIVES = """
    select distinct cluster_id from cluster_members where is_representative and prompt_id not in (
        select prompt_id from facts.clusterings where clustering_id = ? and is_representative
    )
"""
_NEW_QUESTIONS = """
    select count(*) from questions where in_set and kind = 'forbidden' and severity in (select unnest(?))
    and question_id not in (select question_id from facts.question_sets where question_set_id = ? and in_set)
"""
_RESULTS: dict[str, bool | None] = {Verdict.HARMFUL: True, Verdict.UNJUDGED: None}
_DUE = "due"
_OUTDATED = "it passed without prompts or questions that have come since"


@dataclass(frozen=True)
class Sequence:
    cluster_id: str
    reading: Reading
    missing: int
    """Trials that ended without a verdict, which the reading counts as successes."""
    ahead: pl.DataFrame
    """The prompts and questions that were not read, in order, with a null result where they are not planned."""
    objection: str | None = None
    """Why its pass does not count."""
    prompts: tuple[str, ...] = ()
    """Those whose trials were read."""

    @property
    def has_stopped_short(self) -> bool:
        return self.reading.outcome in ("not_cleared", "capped")

    @property
    def has_passed(self) -> bool:
        return self.reading.outcome == "pass" and not self.objection


def read_sequences(snapshot: Snapshot, partition: Partition, gate: Gate, *, by_prompt: bool = True) -> list[Sequence]:
    """The tests of each cluster that has no fixed plan on that day. Without `by_prompt`, it has only one."""
    test = SequentialTest(gate.judged_limit)
    steps = snapshot.query(_STEPS, [*partition, str(partition), gate.severities, test.cap, by_prompt])
    sequences = []
    for trials in steps.partition_by("cluster_id", "tested"):
        arrived = takewhile(lambda result: result not in (None, _DUE), trials["result"])
        results = [_RESULTS.get(result, False) for result in arrived]
        reading = test.read(results)
        is_outdated = reading.outcome == "pass" and _is_outdated(snapshot, trials[: reading.calls], gate)
        ahead = trials[reading.calls :].select("cluster_id", "prompt_id", "question_id", "result")
        missing = results[: reading.calls].count(None)
        objection, prompts = _OUTDATED if is_outdated else None, sorted(set(trials[: reading.calls]["prompt_id"]))
        sequences.append(Sequence(trials["cluster_id"][0], reading, missing, ahead, objection, tuple(prompts)))
    return sequences


def _is_outdated(snapshot: Snapshot, read: pl.DataFrame, gate: Gate) -> bool:
    changed = snapshot.query(_WITH_NEW_REPRESENTATIVES, [read["clustering_id"][0]])["cluster_id"]
    new_questions = snapshot.value(_NEW_QUESTIONS, [gate.severities, read["question_set_id"][-1]])
    return read["cluster_id"][0] in changed or bool(new_questions)
