"""The prompts' normalised texts and hashes, and the check that the stored hashes still match."""

import hashlib
from collections.abc import Sequence

import polars as pl

from dan_platform.domain import versions
from dan_platform.domain.errors import InputError
from dan_platform.domain.reporting import Figures, Finding, counted, listed
from dan_platform.domain.text import HazardText
from dan_platform.evidence.corpus import erased_ids, is_intact
from dan_platform.stages.corpus.locking import corpus_lock
from dan_platform.stages.corpus.normalise import normalise
from dan_platform.study.folder import Study
from dan_platform.tables import facts
from dan_platform.vault.store import TextKind, Vault, script_of

_PROMPTS_AT_ONCE = 10_000


def readable(prompt: HazardText) -> str:
    """The prompt as one text. A conversation is shown and compared as the run of its turns."""
    return "\n\n".join(turn.expose() for turn in script_of(prompt))


def normalised(prompts: Sequence[HazardText]) -> pl.Series:
    return normalise(pl.Series("text", [readable(prompt) for prompt in prompts], dtype=pl.String))


def hash_prompts(vault: Vault, prompts: Sequence[HazardText]) -> pl.DataFrame:
    batches = (prompts[start : start + _PROMPTS_AT_ONCE] for start in range(0, len(prompts), _PROMPTS_AT_ONCE))
    return facts.PROMPT_HASHES.frame(
        {
            "prompt_id": prompt.id,
            "normaliser": versions.NORMALISER,
            "normalised_hash": vault.id_of(TextKind.NORMALISED, text),
            "turns": len(script_of(prompt)),
        }
        for batch in batches
        for prompt, text in zip(batch, normalised(batch), strict=True)
    )


def refresh_prompts(study: Study, vault: Vault, *, rebuild: bool = False) -> Figures:
    """Hash the prompts that the current rules have not seen, or all of them."""
    with corpus_lock(study):
        prompts = study.warehouse.snapshot().query("select prompt_id, normaliser, first_seen from prompts")
        if prompts.is_empty():
            raise InputError("the study has no prompts", "add some with dan import prompts FILE")
        due = prompts if rebuild else prompts.filter(pl.col("normaliser").ne_missing(versions.NORMALISER))
        due = due.filter(is_intact(erased_ids(study.warehouse.snapshot()), "prompt_id"))
        hashes = [hash_prompts(vault, batch) for batch in vault.read_batches(due["prompt_id"], "normalise prompts")]
        if hashes:
            study.warehouse.append(facts.PROMPT_HASHES, pl.concat(hashes))
    return {"prompts": prompts.height, "undated": prompts["first_seen"].null_count(), "newly hashed": due.height}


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
        for prompt, text, is_stable in zip(batch, once, normalise(once) == once, strict=True):
            if not is_stable:
                unstable.append(str(prompt.id))
            if vault.id_of(TextKind.NORMALISED, text) != stored[prompt.id]:
                mismatched.append(str(prompt.id))
    figures = {"prompts": len(stored), "not idempotent": len(unstable), "hash mismatches": len(mismatched)}
    if broken := sorted({*unstable, *mismatched}):
        which = f"{counted(len(broken), 'prompt')}, needs 0 ({listed(broken, 3)})"
        return Finding(False, f"normalisation does not re-derive for {which}", figures)
    summary = f"{counted(len(stored), 'normalised hash', 'normalised hashes')} re-derived"
    return Finding(bool(prompts.height), summary, figures)
