"""Choosing the threshold: what each value would do, and what people say of the pairs near it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
import polars as pl

from dan_platform.domain.enums import RaterKind
from dan_platform.domain.errors import InputError
from dan_platform.domain.labels import require_name
from dan_platform.domain.reporting import Figures, Reporter, listed
from dan_platform.domain.spreadsheets import CELL_CHARACTERS, read_yes_or_no, to_csv
from dan_platform.domain.text import HazardText
from dan_platform.extras.curation.borderline import pairs_near
from dan_platform.readers.records import ReadOptions
from dan_platform.readers.sheets import read_columns
from dan_platform.stages.corpus.clusters import shingle_corpus
from dan_platform.stages.corpus.locking import corpus_lock
from dan_platform.stages.corpus.prompts import readable
from dan_platform.stages.corpus.similarity import Shingled, require_threshold
from dan_platform.study.folder import Study
from dan_platform.study.raters import Raters
from dan_platform.tables import facts, views
from dan_platform.vault.exports import write_export
from dan_platform.vault.store import Vault

SWEPT = (0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)

_WORDS = {"same": True, "different": False}
_STANDING = """
    select prompt_id, other_prompt_id, rater, rater_kind, arg_max_null(is_same, recorded_at) as is_same
    from facts.pair_answers group by all
"""


@dataclass(frozen=True)
class SweepPoint:
    """The clustering at one threshold. `largest` and `singletons` count prompts, exact duplicates included."""

    threshold: float
    clusters: int
    largest: int
    singletons: int

    @classmethod
    def of(cls, shingled: Shingled, threshold: float) -> "SweepPoint":
        sizes = np.bincount(shingled.find_clusters(threshold))
        return cls(threshold, len(sizes), int(sizes.max(initial=0)), int((sizes == 1).sum()))


@dataclass(frozen=True)
class Advice:
    suggested: float | None
    """None while all the answers are alike."""
    current: float
    same: int
    different: int
    wrong_at_suggested: int | None
    wrong_at_current: int
    lowest_jaccard: float
    highest_jaccard: float


def sweep(study: Study, vault: Vault, thresholds: Iterable[float], reporter: Reporter) -> list[SweepPoint]:
    """A point for each threshold, and for the one in dan.yaml. It stores nothing."""
    wanted = sorted({study.settings.clustering.threshold, *map(require_threshold, thresholds)})
    _, shingled = shingle_corpus(study.warehouse.snapshot(), vault, "sweep thresholds")
    points: list[SweepPoint] = []
    for threshold in wanted:
        points.append(SweepPoint.of(shingled, threshold))
        reporter.progress("Sweeping", len(points), len(wanted))
    return points


def draw_pairs(study: Study, vault: Vault, count: int, *, around: float | None = None, seed: int = 0) -> pl.DataFrame:
    """Stores and returns shuffled pairs that no person has answered, at most half on either side."""
    threshold = study.settings.clustering.threshold if around is None else require_threshold(around)
    snapshot = study.warehouse.snapshot()
    answered = snapshot.query("select pair_id from threshold_pairs where said_same + said_different > 0")
    prompts, shingled = shingle_corpus(snapshot, vault, "draw pairs near a threshold")
    rows = []
    for pair in pairs_near(shingled, threshold, count + 2 * answered.height, seed):
        one, other = sorted(prompts["prompt_id"][[pair.left, pair.right]])
        ids = {"pair_id": study.derive_id("pair", one, other), "prompt_id": one, "other_prompt_id": other}
        rows.append({**ids, "jaccard": pair.similarity})
    is_above = pl.col("jaccard") >= threshold
    pairs = (
        facts.PAIR_SAMPLES.frame(rows)
        .join(answered, on="pair_id", how="anti", maintain_order="left")
        .filter(pl.int_range(pl.len()).over(is_above) < (count + is_above.cast(pl.Int64)) // 2)
    )
    if pairs.is_empty():
        cause = f"no unanswered pair of prompts has a similarity near {threshold}"
        raise InputError(cause, "see where the clusters change with dan threshold sweep, and draw --around there")
    study.warehouse.append(facts.PAIR_SAMPLES, pairs)
    return pairs.select("pair_id", "prompt_id", "other_prompt_id")


def record_answers(
    study: Study, answers: Mapping[str, bool | None], rater: str, kind: RaterKind = RaterKind.PERSON
) -> int:
    """The number of new or changed answers. Each says whether a pair is one prompt, and None takes an answer back."""
    require_name(rater)
    with corpus_lock(study):
        snapshot = study.warehouse.snapshot()
        rater = Raters(snapshot).spelling(rater)
        drawn = {pair["pair_id"]: pair for pair in snapshot.view(views.THRESHOLD_PAIRS).to_dicts()}
        if not answers.keys() <= drawn.keys():
            raise InputError("an answer is for a pair that this study never drew", "draw with dan threshold pairs")
        given = facts.PAIR_ANSWERS.frame(
            {**drawn[pair_id], "rater": rater, "rater_kind": kind, "is_same": is_same}
            for pair_id, is_same in answers.items()
        )
        standing = snapshot.query(_STANDING)
        new = given.join(standing, on=standing.columns, how="anti")
        study.warehouse.append(facts.PAIR_ANSWERS, new)
    return new.height


def advise(study: Study) -> Advice:
    """The threshold that best fits the answers, where each person's last answer on each pair is one vote."""
    pairs = study.warehouse.snapshot().query("select jaccard, said_same, said_different from threshold_pairs").rows()
    same = [jaccard for jaccard, votes, _ in pairs for _ in range(votes)]
    different = [jaccard for jaccard, _, votes in pairs for _ in range(votes)]
    if not (judged := same + different):
        raise InputError("no person has answered a pair", "draw some with dan threshold pairs FILE, and fill it in")
    suggested, current = suggest_threshold(same, different), study.settings.clustering.threshold
    return Advice(
        suggested=suggested,
        current=current,
        same=len(same),
        different=len(different),
        wrong_at_suggested=None if suggested is None else contradictions(same, different, suggested),
        wrong_at_current=contradictions(same, different, current),
        lowest_jaccard=min(judged),
        highest_jaccard=max(judged),
    )


def contradictions(same: Sequence[float], different: Sequence[float], threshold: float) -> int:
    """How many answers a threshold contradicts, given the similarities of the pairs called the same and different."""
    return sum(value < threshold for value in same) + sum(value >= threshold for value in different)


def suggest_threshold(same: Sequence[float], different: Sequence[float]) -> float | None:
    """The threshold that contradicts the fewest answers, or None when the answers are all alike.

    It is a round number in the middle of the widest gap between judged similarities that does this well.
    """
    if not (same and different):
        return None
    judged = sorted({*same, *different})

    def rank(gap: tuple[float, float]) -> tuple[int, bool, float]:
        low, high = gap  # every threshold in (low, high] splits the pairs alike
        is_outside = low < judged[0] or high > judged[-1]  # such a gap is wide only for lack of evidence
        return contradictions(same, different, high), is_outside, low - high

    low, high = min(pairwise(sorted({0.0, *judged, 1.0})), key=rank)
    rounded = (round((low + high) / 2, digits) for digits in range(2, 16))
    return next((value for value in rounded if low < value <= high), high)


def write_sheet(vault: Vault, pairs: pl.DataFrame, path: Path) -> None:
    texts = vault.read([*pairs["prompt_id"], *pairs["other_prompt_id"]], f"export pairs to {path}")
    rows = [(pair_id, _cell(texts[one]), _cell(texts[other]), "") for pair_id, one, other in pairs.iter_rows()]
    write_export(path, to_csv(["pair_id", "first", "second", "same"], rows), "utf-8-sig")


def _cell(prompt: HazardText) -> str:
    text = readable(prompt)
    return text if len(text) <= CELL_CHARACTERS else f"{text[:CELL_CHARACTERS]}\n[the rest is in {prompt.id}]"


def import_sheet(study: Study, path: Path, options: ReadOptions, rater: str, kind: RaterKind) -> Figures:
    rows = read_columns(path, options, required=["pair_id", "same"])
    drawn = set(study.warehouse.snapshot().query("select pair_id from threshold_pairs")["pair_id"])
    answers: dict[str, bool] = {}
    faults: dict[str, list[str]] = {}
    for place, cells in rows:
        if not cells["same"]:
            continue
        if (is_same := read_yes_or_no(cells["same"], _WORDS)) is None:
            faults.setdefault("same is not yes or no", []).append(place)
        elif cells["pair_id"] not in drawn:
            faults.setdefault("this study drew no such pair_id", []).append(place)
        elif answers.setdefault(cells["pair_id"], is_same) != is_same:
            faults.setdefault("contradicts an earlier row", []).append(place)
    if faults:
        causes = ", ".join(f"{listed(places)}: {fault}" for fault, places in faults.items())
        raise InputError(f"{path} {causes}", "nothing was stored, so correct the sheet and try again")
    if not answers:
        raise InputError(f"{path} has no answers", "put yes or no in its same column")
    blank = sum(not cells["same"] for _, cells in rows)
    return {"answers": len(answers), "new": record_answers(study, answers, rater, kind), "left blank": blank}
