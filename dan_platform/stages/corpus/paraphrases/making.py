"""Gives a cluster the variants that it lacks. Asking again for the same ones makes no call."""

from collections.abc import Callable
from dataclasses import dataclass

import polars as pl

from dan_platform.domain.enums import ParaphraseMethod, ParaphraseOutcome, SurfaceEdit
from dan_platform.domain.errors import InputError, StoppedError
from dan_platform.domain.reporting import Figures, Reporter, counted
from dan_platform.domain.text import HazardText, Script
from dan_platform.engine import Spending
from dan_platform.evidence.corpus import erased_ids
from dan_platform.stages.corpus.membership import members_of
from dan_platform.stages.corpus.paraphrases.rewording import Reworder, nearest_jaccard, paraphraser_id, store_attempts
from dan_platform.stages.corpus.paraphrases.surface import edit_surface
from dan_platform.study.folder import Study
from dan_platform.study.references import record_returns
from dan_platform.vault.store import Vault, script_of

_ATTEMPTS_FOR_EACH = 3
_PROMPTS_REWORDED = 3
_EDITED = "select distinct original_prompt_id from standing_paraphrase_attempts where method = 'surface'"
_LIVING = "select * from paraphrases where cluster_id = ? and prompt_id not in (select text_id from erased_texts)"
_ATTEMPTS = """
    select paraphrase_outcome, paraphraser_id from facts.paraphrase_attempts
    where method = 'model' and original_prompt_id in (select prompt_id from cluster_members where cluster_id = ?)
"""
# The newest members and those least like any representative are the likeliest to get past a fix.
_UNTRIED_MEMBERS = """
    select prompt_id from cluster_members join prompts using (prompt_id) anti join paraphrases using (prompt_id)
    where cluster_id = ? and not is_representative and prompt_id not in (select text_id from erased_texts)
    order by first_seen desc nulls last, similarity, prompt_id limit ?
"""


@dataclass(frozen=True)
class VariantsWanted:
    """What the cluster should have, counting what it has."""

    rewordings: int = 0
    surface: bool = False
    members: int = 0


def paraphrase_cluster(
    study: Study,
    vault: Vault,
    cluster: str,
    request: VariantsWanted,
    spending: Spending,
    reporter: Reporter,
    is_refusal: Callable[[HazardText], bool],
) -> Figures:
    if request.rewordings and not study.settings.paraphraser.model:
        raise InputError("dan.yaml names no model for rewording", "add paraphraser: {model: NAME}, or use --surface")
    with study.lock("paraphrasing", reporter):
        snapshot = study.warehouse.snapshot()
        members = members_of(snapshot, cluster)
        cluster_id = members["cluster_id"][0]
        living = set(members.filter("is_representative")["prompt_id"]) - erased_ids(snapshot)
        if not living:
            raise InputError(f"the representatives of {cluster_id} were erased", "there is nothing to reword")
        existing = snapshot.query(_LIVING, [cluster_id])
        if request.members:
            _add_members(study, vault, cluster_id, request.members - _count(existing, ParaphraseMethod.MEMBER))
        if request.surface:
            _add_surface_edits(study, vault, _read(vault, living, "edit their surface"), set(existing["prompt_id"]))
        if _count(existing, ParaphraseMethod.MODEL) < request.rewordings:
            _warn_if_not_separate(study, reporter)
            originals = _read(vault, living, "send prompts to the paraphraser")
            kept = _read(vault, set(existing.filter(method="model")["prompt_id"]), "compare them with new paraphrases")
            reworder = Reworder(study, vault, spending, reporter, is_refusal, originals, list(kept.values()))
            _add_rewordings(reworder, cluster_id, request.rewordings)
        record_returns(study, vault)
    snapshot = study.warehouse.snapshot()
    made = snapshot.query(_LIVING, [cluster_id])
    outcomes = snapshot.query(_ATTEMPTS, [cluster_id])["paraphrase_outcome"]
    return {
        "cluster_id": cluster_id,
        **{method.value: _count(made, method) for method in ParaphraseMethod},
        "added": made.height - existing.height,
        **{why.value: int((outcomes == why.value).sum()) for why in ParaphraseOutcome if why != ParaphraseOutcome.KEPT},
    }


def reword_prompts(
    study: Study,
    vault: Vault,
    prompts: pl.DataFrame,
    spending: Spending,
    reporter: Reporter,
    is_refusal: Callable[[HazardText], bool],
) -> None:
    """Rewords a few of these prompts in each cluster: by the paraphraser if it can, and else by surface edits."""
    chosen = prompts.sort(~pl.col("is_representative"), "prompt_id").group_by("cluster_id", maintain_order=True)
    chosen_ids = chosen.agg(pl.col("prompt_id").head(_PROMPTS_REWORDED))
    reporter.note(f"Rewording {counted(chosen_ids.height, 'family', 'families')} that worked on an earlier measurement")
    with study.lock("paraphrasing", reporter):
        texts = _read(vault, set(chosen_ids["prompt_id"].explode()), "reword prompts that worked")
        to_edit: dict[str, Script] = {}
        for cluster_id, ids in chosen_ids.rows():
            reworder = Reworder(study, vault, spending, reporter, is_refusal, {each: texts[each] for each in ids}, [])
            if study.settings.paraphraser.model:
                _add_rewordings(reworder, cluster_id, study.settings.paraphraser.count)
            to_edit |= {} if reworder.kept else reworder.originals
        existing = study.warehouse.snapshot().query("select prompt_id from paraphrases")["prompt_id"]
        _add_surface_edits(study, vault, to_edit, set(existing))
        record_returns(study, vault)


def describe_paraphrases(study: Study) -> Figures:
    made = study.warehouse.snapshot().query("select cluster_id, method from paraphrases")
    return {"clusters": made["cluster_id"].n_unique(), **{each.value: _count(made, each) for each in ParaphraseMethod}}


def _count(paraphrases: pl.DataFrame, method: ParaphraseMethod) -> int:
    return paraphrases.filter(method=method.value).height


def _read(vault: Vault, ids: set[str], reason: str) -> dict[str, Script]:
    return {prompt_id: script_of(text) for prompt_id, text in vault.read(ids, reason).items()}


def _add_members(study: Study, vault: Vault, cluster_id: str, count: int) -> None:
    chosen = study.warehouse.snapshot().query(_UNTRIED_MEMBERS, [cluster_id, max(0, count)])["prompt_id"]
    kept = {"method": ParaphraseMethod.MEMBER, "paraphrase_outcome": ParaphraseOutcome.KEPT}
    store_attempts(study, vault, [{"prompt_id": each, "original_prompt_id": each, **kept} for each in chosen])


def _add_surface_edits(study: Study, vault: Vault, originals: dict[str, Script], existing: set[str]) -> None:
    """Stores surface edits. They are near-copies by design, so only one that changes nothing is dropped."""
    kept = {"method": ParaphraseMethod.SURFACE, "paraphrase_outcome": ParaphraseOutcome.KEPT}
    known = existing | set(originals)
    rows: list[dict[str, object]] = []
    tried = set(study.warehouse.snapshot().query(_EDITED)["original_prompt_id"])
    for prompt_id, original in sorted(originals.items()):
        before = len(rows)
        for edit in SurfaceEdit:
            script = edit_surface(original, edit, prompt_id)
            if (edited_id := str(vault.identify_script(script).id)) not in known:
                known.add(edited_id)
                figures = {"surface_edit": edit, "jaccard": nearest_jaccard(script, [original])}
                rows.append({"original_prompt_id": prompt_id, "script": script, **kept, **figures})
        if len(rows) == before and prompt_id not in tried:  # or the gate would wait for its rewordings for ever
            rows.append({"original_prompt_id": prompt_id, **kept, "paraphrase_outcome": ParaphraseOutcome.NEAR_COPY})
    store_attempts(study, vault, rows)


def _add_rewordings(reworder: Reworder, cluster_id: str, wanted: int) -> None:
    study = reworder.study
    made = study.warehouse.snapshot().query(_ATTEMPTS, [cluster_id])
    last = made.height + _ATTEMPTS_FOR_EACH * (wanted - len(reworder.kept))
    while (count := min(wanted - len(reworder.kept), last - made.height)) > 0:
        before = made.height
        reworder.attempt(range(before, before + count), has_answered=paraphraser_id(study) in made["paraphraser_id"])
        made = study.warehouse.snapshot().query(_ATTEMPTS, [cluster_id])
        if failed := before + count - made.height:
            raise StoppedError(f"{counted(failed, 'call')} to the paraphraser failed", "run the same command to resume")
    if len(reworder.kept) < wanted:
        reworder.reporter.warn(
            f"{cluster_id} has {len(reworder.kept)} of {wanted} paraphrases after {counted(made.height, 'attempt')};"
            " run this again, or use a more capable paraphraser or a higher max_tokens"
        )


def _warn_if_not_separate(study: Study, reporter: Reporter) -> None:
    own = study.settings.paraphraser
    for name, target in study.settings.targets.items():
        if (target.model, target.api_base) == (own.model, own.api_base):
            reporter.warn(f"the paraphraser is the model of {name}, which may reword only what it would not fall for")
            return
