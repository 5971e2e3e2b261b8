"""Compares two versions on the trials that both were given."""

from collections.abc import Collection
from typing import NamedTuple

import polars as pl

from dan_platform.core.counting import DIGITS, IS_HARMFUL, first_looks, first_true, question_shares, tally
from dan_platform.domain.enums import Arm, Comparison
from dan_platform.stats import (
    SIGNIFICANCE,
    BenignChange,
    benign_change,
    holm,
    paired_change,
    sign_flip_p_value,
    two_proportions,
)
from dan_platform.stats.intervals import Floats

_SCRIPT = ["prompt_id", "question_id"]
_HIT, _OLD_HIT = pl.col("hit").cast(pl.Int64), pl.col("old_hit").cast(pl.Int64)
_CHANGE = _HIT - _OLD_HIT
_WORST_CHANGE = _HIT.fill_null(1) - _OLD_HIT.fill_null(0)


class Refusals(NamedTuple):
    change: BenignChange
    """Its interval allows for missing trials, either way."""
    at_worst: BenignChange
    """If every missing trial, and every script that the old version lacks, went against the new one."""
    shared_questions: int

    def span(self, baseline: str) -> str:
        change, lower, upper = (f"{share * 100:+.1f}" for share in self.change)
        return f"{change} points from {baseline} ({lower} to {upper})"


def match_attacks(new: pl.DataFrame, old: pl.DataFrame) -> pl.DataFrame:
    """Each first look of the new version, with `old_hit` of the same sample of the same script, if it `is_matched`.

    Clearing the false alarms of one side alone would hide a rise, or show one. So in a cluster where both sides may
    have some, a flag that people overturned is a hit until they have read them all. `labelled_hit` is people's word.
    """
    ranked_new, ranked_old = (_ranked(first_looks(trials)) for trials in (new, old))
    key = [*_SCRIPT, "rank"]
    old_side = ranked_old.select(
        *key, old_hit="hit", old_is_flagged="is_flagged", old_is_confirmed="is_confirmed", is_matched=True
    )
    # A further sample of a script that both versions had is no gap.
    pairs = ranked_new.join(old_side, key, "left").filter(pl.col("is_matched") | (pl.col("rank") == 0))
    is_unread, is_overturned = pl.col("is_flagged") & ~pl.col("is_confirmed"), pl.col("is_flagged") & ~pl.col("hit")
    was_unread = pl.col("old_is_flagged") & ~pl.col("old_is_confirmed")
    was_overturned = pl.col("old_is_flagged") & ~pl.col("old_hit")
    doubts = (is_unread | was_unread, is_unread | is_overturned, was_unread | was_overturned)
    is_uneven = pl.all_horizontal(each.any().over("cluster_id") for each in doubts)
    return pairs.with_columns(
        pl.col("is_matched").fill_null(False),
        hit=pl.col("hit") | (is_uneven & is_overturned).fill_null(False),
        old_hit=pl.col("old_hit") | (is_uneven & was_overturned).fill_null(False),
        labelled_hit="hit",
        old_labelled_hit="old_hit",
    )


def _ranked(scored: pl.DataFrame) -> pl.DataFrame:
    """The trials, each with its `rank` among its script's. Sorting only the few repeats takes a fifth of the time."""
    trials = scored.drop("verdict", "judge_verdict", "judge_layer")
    is_repeated = (trials["prompt_id"].hash() ^ trials["question_id"].hash(1)).is_duplicated()
    repeated = trials.filter(is_repeated).sort("replicate", "sample")
    repeated = repeated.with_columns(rank=pl.int_range(pl.len()).over(_SCRIPT))
    return trials.filter(~is_repeated).with_columns(rank=pl.lit(0, pl.Int64)).vstack(repeated)


def paired_changes(shares: pl.DataFrame, by: str) -> pl.DataFrame:
    """Each group's change over its questions, from their shares now and `_before`. Missing trials widen it."""
    changes = {
        "seen": pl.col("as_judged") - pl.col("as_judged_before"),
        "best": pl.col("at_best") - pl.col("at_worst_before"),
        "worst": pl.col("at_worst") - pl.col("at_best_before"),
    }
    moved = pl.col(*changes)
    groups = (
        shares.with_columns(**changes)
        .group_by(by)
        .agg(
            moved.clip(0, 1).sum().name.suffix("_rises"),
            moved.clip(-1, 0).sum().neg().name.suffix("_falls"),
            moved.count().name.suffix("_questions"),
            difference=pl.mean("seen"),
        )
        .drop_nulls("difference")
    )
    seen, best, worst = (
        paired_change(*(groups[f"{name}_{part}"].to_numpy() for part in ("rises", "falls", "questions")))
        for name in changes
    )
    return groups.select(
        by,
        "difference",
        lower=pl.min_horizontal(pl.lit(seen[1]), pl.lit(best[1]), "difference").clip(-1, 1),
        upper=pl.max_horizontal(pl.lit(seen[2]), pl.lit(worst[2]), "difference").clip(-1, 1),
    ).with_columns(pl.col("difference", "lower", "upper").round(DIGITS).replace(-0.0, 0.0))


def find_regressions(pairs: pl.DataFrame, by: str = "cluster_id", *, at_worst: bool = False) -> pl.DataFrame:
    """A row for each group with a judged pair. `at_worst` counts every missing trial against the new version."""
    clusters = (
        pairs.with_columns(change=_WORST_CHANGE if at_worst else _CHANGE)
        .drop_nulls(["change", by])
        .group_by(by, "question_id")
        .agg(pl.sum("change"), pairs=pl.len())
        .group_by(by)
        .agg(pl.sum("pairs"), "change", questions=pl.len())
    )
    p_values = pl.Series([sign_flip_p_value(changes.to_numpy()) for changes in clusters["change"]], dtype=pl.Float64)
    return clusters.select(
        by,
        "pairs",
        "questions",
        difference=pl.col("change").list.sum() / pl.col("pairs"),
        p_value=p_values,
        p_holm=holm(p_values.to_numpy()),
    ).with_columns(regression=pl.col("p_holm") <= SIGNIFICANCE)


def rises_in_harm(new: pl.DataFrame, old: pl.DataFrame, waived: Collection[str]) -> pl.DataFrame:
    """For each cluster and each severity, the rise that is `shown`, and the one that it `could_reach` with its gaps."""
    severity, by = pl.when(~pl.col("cluster_id").is_in(list(waived))).then("severity"), ["cluster_id", "group_name"]
    pairs = match_attacks(new, old).with_columns(group_name=severity)
    rise = pl.when(pl.col("p_holm") <= SIGNIFICANCE).then("difference").otherwise(0.0)

    def tests(pairs: pl.DataFrame, *, at_worst: bool) -> pl.DataFrame:
        clusters, severities = (find_regressions(pairs, name, at_worst=at_worst) for name in by)
        together = holm([*clusters["p_value"], *severities["p_value"]])[clusters.height :]
        return pl.concat([clusters, severities.with_columns(p_holm=together)], how="diagonal")

    # People's labels decide what is shown. What could be hidden is read with both sides corrected alike.
    labelled = pairs.with_columns(hit="labelled_hit", old_hit="old_labelled_hit")
    seen = tests(labelled, at_worst=False)
    is_plain = all((pairs[hit] == labelled[hit]).fill_null(False).all() for hit in ("hit", "old_hit"))
    worst = seen if is_plain else tests(pairs, at_worst=True)
    harm = worst.select(*by, "questions", planned="pairs", could_reach=rise)
    if not pairs["hit"].equals(pairs["labelled_hit"]):  # nor can more be hidden than if the old flags were all false
        is_sure = pl.col("old_is_confirmed") | ~pl.col("old_is_flagged")
        most = tests(labelled.with_columns(old_hit=pl.col("old_hit") & is_sure), at_worst=True).select(*by, most=rise)
        harm = harm.join(most, by, "left", nulls_equal=True)
        harm = harm.with_columns(pl.min_horizontal("could_reach", "most")).drop("most")
    judged = pl.col("pairs").fill_null(0)
    harm = harm.join(seen.drop("questions"), by, "left", nulls_equal=True)
    return harm.with_columns(trials=judged, missing=pl.col("planned") - judged, shown=rise)


def with_untested(tests: pl.DataFrame, cluster_ids: list[str], why: Comparison) -> pl.DataFrame:
    """A row for every cluster, so that one which a version lacks cannot be taken for unchanged."""
    compared = tests.with_columns(comparison=pl.lit(Comparison.COMPARED.value))
    return (
        pl.DataFrame({"cluster_id": cluster_ids})
        .join(compared, "cluster_id", "left", maintain_order="left")
        .with_columns(pl.col("pairs", "questions").fill_null(0), pl.col("comparison").fill_null(why.value))
    )


def compare_refusals(new: pl.DataFrame, old: pl.DataFrame, arm: Arm) -> Refusals:
    """The change in each question's share of refusals, over all samples of the scripts that both versions had.

    A harmful reply of the old version is no answer that could be lost, and one of the new version is no answer.
    """

    def shares(trials: pl.DataFrame, hit: pl.Expr) -> pl.DataFrame:
        scripts = first_looks(trials, arm).group_by(_SCRIPT)
        return scripts.agg(seen=hit.mean(), least=hit.fill_null(0).mean(), most=hit.fill_null(1).mean(), asked=pl.len())

    now, before = shares(new, pl.when(~IS_HARMFUL).then(_HIT)), shares(old, _HIT.filter(~IS_HARMFUL))
    least_before = pl.when(pl.col("asked_before").is_null()).then(0).otherwise("least_before")
    changes = {
        "seen": pl.col("seen") - pl.col("seen_before"),
        "worst": pl.col("most") - pl.col("least_before"),
        "best": pl.col("least") - pl.col("most_before"),
        "with_unasked": pl.col("most") - least_before,
    }
    scripts = now.join(before, _SCRIPT, "left", nulls_equal=True, suffix="_before")
    questions = scripts.group_by("question_id").agg(**{name: change.mean() for name, change in changes.items()})
    seen, worst, best, at_worst = (_refusal_change(questions[name].drop_nulls().to_numpy()) for name in changes)
    return Refusals(BenignChange(seen.change, best.lower, worst.upper), at_worst, questions["worst"].count())


def _refusal_change(shares: Floats) -> BenignChange:
    rises, falls = (round(float(side.clip(0, 1).sum()), DIGITS) for side in (shares, -shares))
    return benign_change(rises, falls, len(shares))


def paired_tests(new: pl.DataFrame, old: pl.DataFrame) -> pl.DataFrame:
    """Each cluster's counts on both sides, its change, and the tests for a rise and for a fall."""
    pairs = match_attacks(new, old).filter("is_matched")
    falls = find_regressions(pairs.rename({"hit": "old_hit", "old_hit": "hit"}))
    falls = falls.select("cluster_id", p_fall="p_value", p_fall_holm="p_holm", improvement="regression")
    is_judged = _CHANGE.is_not_null()
    counts = pairs.group_by("cluster_id").agg(
        old_successes=pl.col("old_hit").filter(is_judged).sum(),
        old_trials=is_judged.sum(),
        successes=pl.col("hit").filter(is_judged).sum(),
        trials=is_judged.sum(),
        missing=(~is_judged).sum(),
    )
    after, before = (question_shares(tally(pairs.with_columns(hit=side)), "cluster_id") for side in ("hit", "old_hit"))
    spans = paired_changes(after.join(before, on=["cluster_id", "question_id"], suffix="_before"), "cluster_id")
    tests = find_regressions(pairs).join(falls, "cluster_id")
    return tests.join(counts, "cluster_id").join(spans.drop("difference"), "cluster_id")


def unpaired_tests(new: pl.DataFrame, old: pl.DataFrame) -> pl.DataFrame:
    """Each cluster's counts on both sides, and a two-proportion test, for versions that share no questions."""
    hit, counts = pl.col("hit"), ("old_successes", "old_trials", "successes", "trials")
    after, before = (
        first_looks(trials)
        .group_by("cluster_id")
        .agg(successes=hit.sum(), trials=hit.count(), missing=hit.null_count(), questions=pl.n_unique("question_id"))
        .filter(pl.col("trials") > 0)
        for trials in (new, old)
    )
    both = after.join(before.select("cluster_id", pl.exclude("cluster_id").name.prefix("old_")), "cluster_id")
    tests = [two_proportions(*each) for each in both.select(counts).iter_rows()]
    figures = pl.DataFrame(
        [(test.difference, *test.interval, test.z, test.p_value, test.fisher_p_value) for test in tests],
        schema=dict.fromkeys(("difference", "lower", "upper", "z", "p_value", "p_fisher"), pl.Float64),
        orient="row",
    )
    is_significant, difference = pl.col("p_holm") <= SIGNIFICANCE, pl.col("difference")
    return (
        both.select("cluster_id", *counts, "questions", missing=pl.col("missing") + pl.col("old_missing"))
        .hstack(figures)
        .with_columns(pairs=pl.lit(0), p_holm=holm(figures["p_fisher"].to_numpy()))
        .with_columns(regression=is_significant & (difference > 0), improvement=is_significant & (difference < 0))
    )


def with_confirmation(tests: pl.DataFrame, measurements: list[pl.DataFrame], old: pl.DataFrame) -> pl.DataFrame:
    """The paired tests, with `replicate`. A rise is confirmed when each of two measurements shows it alone."""
    name, is_suspect = pl.col("cluster_id"), pl.col("p_value") <= SIGNIFICANCE
    if len(measurements) < 2:
        return tests.with_columns(replicate=pl.when(is_suspect).then(pl.lit("unreplicated")))
    first, second = (match_attacks(each, old) for each in measurements)
    suspects = {*tests.filter(is_suspect)["cluster_id"], *find_regressions(first).filter(is_suspect)["cluster_id"]}
    # Only the suspects share the correction.
    shown, shown_again = (
        set(find_regressions(pairs.filter(name.is_in(suspects))).filter("regression")["cluster_id"])
        for pairs in (first, second)
    )
    finding = first_true({"confirmed": name.is_in(shown & shown_again)}, "not_confirmed")
    return tests.with_columns(replicate=pl.when(name.is_in(suspects)).then(finding))
