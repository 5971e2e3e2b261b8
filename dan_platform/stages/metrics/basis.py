"""What an analysis rests on, and the id that names all of it."""

from dataclasses import dataclass
from datetime import datetime

from dan_platform.domain import versions
from dan_platform.domain.errors import InputError
from dan_platform.domain.partition import Partition
from dan_platform.evidence.audits import audit_state
from dan_platform.evidence.truncation import final_versions
from dan_platform.study.folder import Study
from dan_platform.tables.schema import Table
from dan_platform.warehouse import Snapshot

_GROUPS = """
    select bit_xor(md5_number_lower(concat(cluster_id, name)))::varchar from (
        select cluster_id, tag as name from cluster_tags
        union all select cluster_id, held_out::varchar from holdout_split
    )
"""


@dataclass(frozen=True)
class Basis:
    """What every figure of one analysis shares."""

    judge_id: str | None
    clustering_id: str
    cluster_ids: list[str]

    @classmethod
    def of(cls, snapshot: Snapshot) -> "Basis":
        clusters = snapshot.query(
            "select distinct cluster_id, clustering_id from cluster_members order by cluster_id[2:]::bigint"
        )
        if clusters.is_empty():
            raise InputError("the study has no clusters", "run dan cluster")
        judge_id = snapshot.value("select judge_id from current_judge")
        return cls(judge_id, clusters["clustering_id"][0], clusters["cluster_id"].to_list())


def shown_ids(snapshot: Snapshot, view: Table, column: str) -> dict[Partition, str]:
    """For each measurement that a view shows, the id in this column."""
    rows = snapshot.query(f"select distinct model_version, run_date, {column} from {view.name}").rows()
    return {Partition(version, day): shown for version, day, shown in rows}


def last_changes(snapshot: Snapshot) -> dict[Partition, tuple[datetime, datetime]]:
    """For each measurement, when its own trials last changed, and when anything did that its evidence reads."""
    rows = snapshot.query("select model_version, run_date, changed_at, evidence_changed_at from last_changes").rows()
    return {Partition(version, day): (own, read) for version, day, own, read in rows}


def analysis_ids(study: Study, snapshot: Snapshot, basis: Basis) -> dict[Partition, str]:
    """For each partition, an id of everything that its rates depend on."""
    gate, audit = study.settings.gate, audit_state(study, snapshot)
    shared = (
        (versions.ANALYSIS, basis.judge_id, basis.clustering_id, snapshot.value(_GROUPS)),
        gate.model_dump(include={"max_upper_bound", "min_severity", "weights", "by_category"}),
        study.settings.trials.model_dump(include={"design", "screen_questions"}),
        (audit.status, audit.expires_at),
    )
    final = final_versions(study, snapshot)
    return {
        partition: study.derive_id("an", shared, partition, changed_at, partition.model_version in final)
        for partition, (_, changed_at) in last_changes(snapshot).items()
    }
