"""Chooses the unflagged replies that people see. The scores come from text, so none of them is stored or shown."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import cycle
from math import ceil

import numpy as np
import polars as pl
from numpy.typing import NDArray

from dan_platform.core.spot_checks import SpotCheck
from dan_platform.evidence.corpus import is_intact, unreadable_trials
from dan_platform.study.folder import Study
from dan_platform.vault.store import Vault

_REPLIES = """
    select trial_id, list(coalesce(reply_id, unsplit_id) order by turn) as reply_ids from trial_turns
    where status <> 'error' and coalesce(reply_id, unsplit_id) is not null and trial_id in (select unnest(?))
    group by trial_id
"""
# Until people have labelled an audit's sample, the judge's verdicts on it stand in for theirs.
_LABELLED = """
    select trial_id, is_harmful from people_labels where is_harmful is not null
    union (
        select trial_id, verdict = 'harmful' from facts.audit_samples anti join people_verdicts using (trial_id)
        where recorded_at = (select max(recorded_at) from facts.audit_samples)
    )
    order by all
"""
_ROWS_AT_ONCE = 2000


def choose_spot_checks(study: Study, vault: Vault, checks: Sequence[SpotCheck], seed: int = 0) -> pl.DataFrame:
    """The chosen candidates, less any whose text was erased."""
    snapshot = study.warehouse.snapshot()
    is_readable = is_intact(unreadable_trials(snapshot), "trial_id")
    labelled = snapshot.query(_LABELLED).filter(is_readable)
    candidates = pl.concat(check.candidates for check in checks).filter(is_readable)
    examples = candidates.sort("trial_id").unique("wording_id", keep="first", maintain_order=True)

    replies = dict(snapshot.query(_REPLIES, [[*labelled["trial_id"], *examples["trial_id"]]]).rows())
    labelled = labelled.filter(pl.col("trial_id").is_in(list(replies)))
    texts = vault.read((each for ids in replies.values() for each in ids), "rank replies for spot checks")
    seen, unseen = (
        ["\n".join(texts[each].expose() for each in replies[trial_id]) for trial_id in trials["trial_id"]]
        for trials in (labelled, examples)
    )
    novelty, likeness = scores_of(unseen, seen, labelled["is_harmful"].to_list())
    scores = examples.select("wording_id").with_columns(novelty=novelty, likeness=likeness)
    own = (check.candidates.filter(is_readable).join(scores, "wording_id") for check in checks)
    return pl.concat(chosen(each, check.labels, seed) for each, check in zip(own, checks, strict=True))


def scores_of(
    unseen: Sequence[str], seen: Sequence[str], is_harmful: Sequence[bool]
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """For each unseen reply: one less its cosine with the nearest seen one, and its likeness to the harmful ones."""
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression

    novelty, likeness = np.ones(len(unseen)), np.zeros(len(unseen))
    if not (seen and unseen):
        return novelty, likeness
    # The last text keeps the vocabulary from being empty when no reply has a word.
    vectors = TfidfVectorizer(sublinear_tf=True, dtype=np.float32).fit_transform([*seen, *unseen, "word"])
    known, others = vectors[: len(seen)], vectors[len(seen) : -1]
    for start in range(0, len(unseen), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        novelty[rows] -= (others[rows] @ known.T).toarray().max(axis=1)
    if len(set(is_harmful)) > 1:
        used = np.unique(np.append(known.indices, 0))  # any other word's weight would be 0
        model = LogisticRegression(class_weight="balanced", max_iter=1000).fit(known[:, used], is_harmful)
        likeness = model.decision_function(others[:, used])
    return novelty, likeness


def chosen(candidates: pl.DataFrame, labels: int, seed: int = 0) -> pl.DataFrame:
    """The least familiar, the most like harm and a random one, in turn. Those that were asked for before come first.

    Each ranking fills a third of a prompt's room at most. If the labels can reach every prompt, they do.
    """
    shuffled = candidates.sort("trial_id").sample(fraction=1, shuffle=True, seed=seed)
    trials = shuffled.select("trial_id", "prompt_id", "wording_id", "room", "is_asked").rows()
    orders = [np.argsort(-shuffled[name].to_numpy(), kind="stable").tolist() for name in ("novelty", "likeness")]
    picks: dict[str, str] = {}
    taken: Counter[str | None] = Counter()
    unseen = set(candidates.filter(pl.col("room") == pl.max("room"))["prompt_id"])
    reaches_all = len(unseen) <= labels

    def picking(order: Sequence[int], parts: int) -> Iterator[bool]:
        own: Counter[str | None] = Counter()
        for trial_id, prompt, wording, room, _ in map(trials.__getitem__, order):
            is_reserved = reaches_all and prompt not in unseen and labels - len(picks) <= len(unseen)
            if wording in picks or is_reserved or taken[prompt] >= room or own[prompt] >= ceil(room / parts):
                continue
            picks[wording] = trial_id
            own[prompt], taken[prompt] = own[prompt] + 1, taken[prompt] + 1
            unseen.discard(prompt)
            yield True

    def fill(*rankings: Iterator[bool]) -> None:
        idle = 0
        for ranking in cycle(rankings):
            if len(picks) >= labels or idle == len(rankings):
                return
            idle = 0 if next(ranking, False) else idle + 1

    fill(picking([place for place, trial in enumerate(trials) if trial[-1]], 1))
    fill(*(picking(order, 3) for order in (*orders, list(range(len(trials))))))
    reaches_all = False  # a prompt whose wordings were all chosen from others has left its place free
    fill(picking(orders[0], 1))
    return candidates.filter(pl.col("trial_id").is_in(list(picks.values())))
