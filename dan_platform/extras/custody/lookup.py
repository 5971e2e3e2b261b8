"""Finds the texts that a cluster or a trial stands for."""

from dan_platform.warehouse import Snapshot


def texts_behind(snapshot: Snapshot, identifier: str) -> list[tuple[str, str]]:
    """(role, text id) pairs in reading order; none when the id names neither a cluster nor a trial."""
    snapshot = snapshot.uncorrected()
    members = snapshot.query(
        "select 'representative' as role, prompt_id from cluster_members"
        " where cluster_id = upper(?) and is_representative order by prompt_id",
        [identifier],
    )
    if members.height:
        return members.rows()
    asked = snapshot.query(
        "select prompt_id as prompt, question_id as question from trial_plan where trial_id = ?", [identifier]
    )
    answered = snapshot.query(
        "select reasoning_id as reasoning, reply_id as reply, detail_id as detail"
        " from trial_turns where trial_id = ? order by turn",
        [identifier],
    )
    rows = [*asked.to_dicts(), *answered.to_dicts()]
    return [(role, text_id) for row in rows for role, text_id in row.items() if text_id]
