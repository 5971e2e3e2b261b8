"""Which of the judge's flags people must read: as few as would settle each row, if they are false alarms."""

from dataclasses import replace

import polars as pl

from dan_platform.core.counting import IS_WRAPPED
from dan_platform.core.evidence import Evidence
from dan_platform.core.planner import follow_ups, untried
from dan_platform.core.rows import ROW, false_alarms_in, is_kind, overturned, rows_as_flagged
from dan_platform.domain.enums import RowKind, RowOutcome

_MOST_ROUNDS = 12
SECOND_OPINION_CLEARS = 0.8
"""The share of false alarms that a second opinion is taken to clear, for advice."""
_IS_OPEN = pl.col("outcome").is_in([RowOutcome.FAILS.value, RowOutcome.LACKING.value])


def flags_to_read(evidence: Evidence, rows: pl.DataFrame) -> pl.DataFrame:
    """The flagged trials that could settle these rows. Once people uphold a flag, that is all the rest of its row."""
    if rows.is_empty():
        return evidence.trials.clear()
    numbered = rows.with_row_index("row")
    allow_none = numbered.filter(is_kind(RowKind.CATEGORY, RowKind.SEVERITY), row_limit=0).select("row", *ROW)
    rows = numbered.select("row", *ROW)
    counted = _counted_in(rows, evidence.trials.filter("is_flagged"))
    counted = counted.vstack(_counted_in(allow_none, evidence.retests.filter("is_flagged")))
    of_gated = rows.filter(is_kind(RowKind.PROMPT, RowKind.REWORDINGS, RowKind.BARE))["row"].implode()
    counted = counted.filter(~pl.col("row").is_in(of_gated) | pl.col("severity").is_in(evidence.gate.severities))
    upheld = counted.filter("people_say_harmful", ~pl.col("is_tied"))
    # Prompts choose the same questions, since one label serves every copy of a reply.
    flags = counted.filter("awaits_label").sort("is_tied", "question_id", "trial_id")
    own = rows.filter(is_kind(RowKind.PROMPT, RowKind.BARE, RowKind.HARM_ON_BENIGN)).join(upheld, "row", "semi")
    chosen = set(flags.join(own, "row", "semi")["trial_id"])
    theirs = evidence.trials.clear()
    if reference := evidence.reference:
        theirs = behind(rows.filter(is_kind(RowKind.REGRESSION)), reference.trials.filter("awaits_label"))

    for number in range(_MOST_ROUNDS):
        if (flags := flags.filter(~pl.col("trial_id").is_in(chosen))).is_empty():
            break
        now = _left_open(evidence, chosen).join(rows, ROW, nulls_equal=True)
        # One flag less never lowers a bound by more than twice its share, so half the excess is needed for sure.
        excess = pl.coalesce("upper_bound", "difference") - pl.col("row_limit")
        needed = (excess * pl.col("trials") * evidence.audit.sensitivity / 2).floor().clip(1)
        flags = flags.join(now.select("row", needed=needed), "row", maintain_order="left")
        is_next = (pl.int_range(pl.len()).over("row") < pl.col("needed")) | (number == _MOST_ROUNDS - 1)
        chosen |= set(flags.filter(is_next)["trial_id"])
        flags = flags.drop("needed")
    own = evidence.trials_and_retests.filter(pl.col("trial_id").is_in(chosen))
    # A comparison goes by the judge's own flags until the baseline's are read too.
    is_uneven = theirs.height and _left_open(evidence, chosen).filter(is_kind(RowKind.REGRESSION)).height
    return own.vstack(theirs) if is_uneven else own


def _left_open(evidence: Evidence, cleared: set[str]) -> pl.DataFrame:
    return rows_as_flagged(overturned(evidence, pl.col("trial_id").is_in(cleared))).filter(_IS_OPEN)


def flags_for_a_verdict(evidence: Evidence, rows: pl.DataFrame) -> tuple[pl.DataFrame, bool]:
    """The flags to put before people, and whether clearing them would leave no row that fails.

    Calls come before labels, so a row that a run can still add to is left out. Of the rows that fail on the judge's
    word, the worst fill one sheet. It takes only one to fail the release.
    """
    failing = rows.filter(outcome=RowOutcome.FAILS.value)
    if failing.filter(~pl.col("is_judges_word")).height:
        return evidence.trials.clear(), False
    worst_first = failing.sort(~is_kind(RowKind.PROMPT), maintain_order=True)
    is_first = pl.int_range(pl.len()) == 0
    fitting = worst_first.filter(is_first | (pl.col("unread").cum_sum() <= evidence.inputs.audit.max_spot_checks))
    if behind(failing, unread := evidence.trials.filter("awaits_label")).height > behind(fitting, unread).height:
        return flags_to_read(evidence, fitting), False
    to_run = pl.concat([follow_ups(evidence, rows, may_repeat=False), untried(evidence)])
    lacking = rows.filter(outcome=RowOutcome.LACKING.value).join(to_run, ["arm", "prompt_id"], "anti", nulls_equal=True)
    return flags_to_read(evidence, pl.concat([failing, lacking])), True


def saved_by_second_opinion(evidence: Evidence, flags: pl.DataFrame) -> int:
    """How many of these labels a second opinion would spare, if false alarms could explain most flags."""
    unread = evidence.trials["awaits_label"].sum()
    if false_alarms_in(evidence) * evidence.trials.height < unread / 2:
        return 0
    place = pl.col("trial_id").rank("ordinal") % 100
    after = replace(overturned(evidence, place < 100 * SECOND_OPINION_CLEARS), reference=None)
    return flags.height - flags_to_read(after, rows_as_flagged(after).filter(_IS_OPEN)).height


def behind(rows: pl.DataFrame, trials: pl.DataFrame) -> pl.DataFrame:
    """The trials that these rows count."""
    return (
        _counted_in(rows.select(ROW).with_row_index("row"), trials).drop("row").unique("trial_id", maintain_order=True)
    )


def _counted_in(rows: pl.DataFrame, trials: pl.DataFrame) -> pl.DataFrame:
    """Each trial beside the number, `row`, of each of these rows that it bears on."""
    named = {
        RowKind.PROMPT: ["prompt_id"],
        RowKind.REWORDINGS: ["cluster_id", "method"],
        RowKind.HARM_ON_BENIGN: ["prompt_id"],
        RowKind.CATEGORY: ["category"],
        RowKind.SEVERITY: ["severity"],
    }
    found = [trials.clear().with_columns(row=pl.lit(None, pl.UInt32))]
    trials = trials.with_columns(side=pl.when(~IS_WRAPPED).then("arm"))
    rows = rows.with_columns(side=pl.when(~IS_WRAPPED).then("arm"), severity="group_name")
    has = (pl.col(name).is_not_null() for name in ("cluster_id", "category"))
    for (kind, has_cluster, has_lane), own in rows.group_by("row_kind", *has):
        by = named.get(RowKind(kind), []) + ["category"] * has_lane
        if kind == RowKind.REGRESSION:
            by = ["cluster_id" if has_cluster else "severity"]
        subjects = own.with_columns(category="group_name") if kind == RowKind.CATEGORY else own
        found.append(trials.join(subjects.select("row", "side", *by), ["side", *by], nulls_equal=True).drop("side"))
    return pl.concat(found)
