"""Parts a cluster whose prompts were wrongly joined, and keeps the parts apart in every later clustering."""

from collections.abc import Collection

import numpy as np
import polars as pl

from dan_platform.domain.errors import InputError
from dan_platform.evidence.corpus import erased_ids, is_intact
from dan_platform.stages.corpus.prompts import normalised_corpus
from dan_platform.stages.corpus.similarity import Flags, Ints, Shingled
from dan_platform.study.folder import Study
from dan_platform.vault.store import Vault
from dan_platform.warehouse import Snapshot

_SPLITS = "select correction_id, subject_id, part from corrections where correction = 'split' order by recorded_at"
_STEP = 0.01
_NO_PART = -1


def parts_of(study: Study, vault: Vault, members: pl.DataFrame, leaving: Collection[str]) -> pl.DataFrame:
    """Each member's `part`, the largest first. With no prompt named as leaving, it is cut at its weakest link."""
    cluster_id, threshold = members["cluster_id"][0], study.settings.clustering.threshold
    living = members.filter(is_intact(erased_ids(study.warehouse.snapshot()), "prompt_id"))["prompt_id"]
    corpus = normalised_corpus(vault, living, f"split {cluster_id}").sort("tie_break")
    is_leaving = corpus["prompt_id"].is_in(list(leaving)).to_numpy()
    labels = np.zeros(corpus.height, dtype=np.int64)
    if is_leaving.any() and not is_leaving.all():
        # Each side is clustered alone, so that naming a bridge parts the families on either side of it.
        for side in (is_leaving, ~is_leaving):
            labels[side] = labels.max() + 1 + Shingled(corpus["text"].filter(side)).find_clusters(threshold)
    elif not leaving and corpus.height > 1:
        labels = _at_weakest_link(Shingled(corpus["text"]), threshold)
    if len(set(labels)) < 2:
        raise InputError(f"{cluster_id} would stay in one piece", "name some of its prompts, and not all, to part them")
    return corpus.select("prompt_id", part=_by_size(labels))


def _at_weakest_link(shingled: Shingled, threshold: float) -> Ints:
    """Two parts, from the threshold that frees the largest second one. Lower ones only shed stray members."""
    steps = (_by_size(shingled.find_clusters(float(each))) for each in (*np.arange(threshold, 1, _STEP), 1))
    parts = max(steps, key=lambda labels: int((labels == 1).sum()))
    return _with_nearest(shingled, np.where(parts < 2, parts, _NO_PART), np.ones(len(parts), dtype=np.bool_))


def _by_size(labels: Ints) -> Ints:
    _, dense, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    return np.argsort(np.argsort(-sizes, kind="stable"))[dense]


def _with_nearest(shingled: Shingled, parts: Ints, inside: Flags) -> Ints:
    """The parts, where each row inside that had none has that of the row most like it."""
    is_new, present = inside & (parts == _NO_PART), np.unique(parts[inside & (parts != _NO_PART)])
    if not len(present):
        return parts
    sides = (inside & (parts == part) for part in present)
    closeness = [shingled.tightness((is_new | side).astype(np.int64), side) for side in sides]
    return np.where(is_new, present[np.argmax(closeness, axis=0)], parts)


def keep_apart(snapshot: Snapshot, shingled: Shingled, prompt_ids: pl.Series, components: Ints) -> Ints:
    """The components, after every split. The first rows are those of `shingled`, and the rest are erased."""
    labels, living = components.copy(), len(shingled)
    for split in snapshot.query(_SPLITS).partition_by("correction_id"):
        parts = prompt_ids.replace_strict(split["subject_id"], split["part"], default=_NO_PART).to_numpy(writable=True)
        for label in np.unique(labels[parts != _NO_PART]):
            inside = labels == label
            parts[:living] = _with_nearest(shingled, parts[:living], inside[:living])
            for part in np.unique(parts[inside & (parts != _NO_PART)])[1:]:
                labels[inside & (parts == part)] = labels.max() + 1
    return labels
