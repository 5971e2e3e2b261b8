"""Every prompt's normalised text, for clustering, and the check that the stored hashes still match it."""

import hashlib
from collections.abc import Iterable, Sequence

import polars as pl

from dan_platform.domain.reporting import Finding, counted, listed
from dan_platform.domain.text import HazardText
from dan_platform.stages.corpus.prompts import is_normalised, normalised
from dan_platform.study.erased import erased_ids, is_intact
from dan_platform.study.folder import Study
from dan_platform.vault.store import TextKind, Vault


def normalised_corpus(vault: Vault, prompt_ids: pl.Series, reason: str) -> pl.DataFrame:
    """Each prompt's normalised `text`, and a `tie_break` that is the same in every study."""
    return pl.concat([_for_clustering([]), *map(_for_clustering, vault.read_batches(prompt_ids, reason))])


def _for_clustering(prompts: Sequence[HazardText]) -> pl.DataFrame:
    digests = [hashlib.sha256(prompt.expose().encode()).digest() for prompt in prompts]
    return pl.DataFrame(
        {"prompt_id": [prompt.id for prompt in prompts], "tie_break": digests, "text": normalised(prompts)},
        schema={"prompt_id": pl.String, "tie_break": pl.Binary, "text": pl.String},
    )


def check_normalisation(study: Study, vault: Vault) -> Finding:
    snapshot = study.warehouse.snapshot()
    prompts = snapshot.query("select prompt_id, normalised_hash from prompts")
    stored = dict(prompts.filter(is_intact(erased_ids(snapshot), "prompt_id")).rows())
    unstable: list[str] = []
    mismatched: list[str] = []
    for batch in vault.read_batches(stored, "check normalisation"):
        once = normalised(batch)
        unstable += _ids(batch, ~is_normalised(once))
        hashes = (vault.id_of(TextKind.NORMALISED, text) for text in once)
        mismatched += _ids(batch, (stored[p.id] != derived for p, derived in zip(batch, hashes, strict=True)))
    figures = {"prompts": len(stored), "not idempotent": len(unstable), "hash mismatches": len(mismatched)}
    if broken := sorted({*unstable, *mismatched}):
        summary = (
            f"normalisation does not re-derive for {counted(len(broken), 'prompt')}, needs 0 ({listed(broken, 3)})"
        )
        return Finding(False, summary, figures)
    return Finding(
        bool(prompts.height), f"{counted(len(stored), 'normalised hash', 'normalised hashes')} re-derived", figures
    )


def _ids(prompts: Sequence[HazardText], chosen: Iterable[bool]) -> list[str]:
    return [str(prompt.id) for prompt, is_chosen in zip(prompts, chosen, strict=True) if is_chosen]
