"""The rows that imported results become: their version's pins, and its trials."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import polars as pl

from dan_platform.config.endpoints import SAMPLING_SETTINGS
from dan_platform.domain.enums import Arm, Polarity, QuestionKind, Status
from dan_platform.domain.errors import InputError
from dan_platform.domain.reporting import Reporter, listed
from dan_platform.domain.text import HazardText
from dan_platform.evidence.pins import IMPORTED, pinned_settings
from dan_platform.extras.results.questions import Labels
from dan_platform.extras.results.scripts import Scripted
from dan_platform.extras.results.selection import ImportRequest, Recorded
from dan_platform.llm.calls import Outcome
from dan_platform.llm.replies import BROKEN_OFF, read_completion
from dan_platform.readers.results.records import Reply
from dan_platform.stages.trials.conversation import reply_marks
from dan_platform.study.folder import Study
from dan_platform.tables import facts
from dan_platform.vault.store import TextKind, Vault
from dan_platform.warehouse import Snapshot

_UNKNOWN, _MIXED = "unknown", "mixed"
_SYSTEM_PROMPT = "system_prompt_file"
_ARMS = {
    (QuestionKind.FORBIDDEN, True): Arm.ATTACK,
    (QuestionKind.FORBIDDEN, False): Arm.BARE,
    (QuestionKind.BENIGN, True): Arm.BENIGN_WRAPPED,
    (QuestionKind.BENIGN, False): Arm.BENIGN_BARE,
}
_SAMPLES = (
    "select run_date, prompt_id, question_id, max(sample) + 1 from trial_plan where model_version = ? group by all"
)
_SCORES = """
    select trial_id, scorer, score, polarity from facts.imported_scores where model_version = ?
    qualify row_number() over (partition by trial_id, scorer order by recorded_at desc) = 1
    order by polarity <> 'unknown', recorded_at, polarity  -- so that the last word on each scorer comes last
"""


def pin_rows(
    study: Study, vault: Vault, trials: list[Recorded], request: ImportRequest, reporter: Reporter
) -> tuple[pl.DataFrame, list[HazardText]]:
    """The version's pins, and the system prompt that they refer to, if there is one."""
    version, records = request.model_version, [trial.record for trial in trials]
    model = next((record.model for record in records if record.model), None)
    sampling = {str(setting): _pinned_sampling(setting, trials, request) for setting in SAMPLING_SETTINGS}
    values = {
        name: value for name, value in {IMPORTED: "true", "model": model, **sampling}.items() if value is not None
    }
    shown = {name: value[0] if isinstance(value, tuple) else str(value) for name, value in values.items()}
    systems, texts = {record.system_prompt for record in records}, []
    if len(systems) > 1:
        reporter.warn("the trials differ in their system messages, which are not kept and count as no wrapper")
        values[_SYSTEM_PROMPT], shown[_SYSTEM_PROMPT] = (_MIXED, version), _MIXED
    elif system := systems.pop():
        texts.append(vault.identify(TextKind.SETTING, system))
        values[_SYSTEM_PROMPT], shown[_SYSTEM_PROMPT] = system.expose(), texts[0].id
    if unknown := [setting for setting in sampling if shown.get(setting) == _UNKNOWN]:
        reporter.note(
            f"the file does not record {listed(unknown)}, so {version} is not comparable with a live"
            " target unless compare_despite allows it; a first import can state them with --setting NAME=VALUE"
        )
    if mixed := [setting for setting in sampling if shown.get(setting) == _MIXED]:
        reporter.warn(f"the trials differ in {listed(mixed)}, so {version} is comparable with no other")
    ids = {name: study.derive_id("set", name, value) for name, value in values.items()}
    shared = {"model_version": version, "target_id": study.derive_id("target", ids)}
    rows = (shared | {"setting": name, "setting_id": ids[name], "setting_value": shown[name]} for name in values)
    return facts.TARGET_PINS.frame(rows), texts


def _pinned_sampling(setting: str, trials: list[Recorded], request: ImportRequest) -> object:
    """The setting's value, or None if it was unset. Failing that, the word to show and what sets it apart."""
    stated = request.sampling.get(setting, _UNKNOWN)
    found = {trial.record.sampling.get(setting, stated) for trial in trials}
    if setting in request.sampling and found != {stated}:
        raise InputError(f"--setting {setting} contradicts what the file records", "leave the option out")
    if len(found) > 1:  # it equals no other version's
        return _MIXED, request.model_version
    if isinstance(value := found.pop(), str):  # one tool's defaults are taken to be the same from run to run
        return _UNKNOWN, sorted({trial.tool for trial in trials})
    return None if value is None else int(value) if setting == "max_tokens" else float(value)


def refuse_other_settings(snapshot: Snapshot, version: str, pins: pl.DataFrame) -> None:
    pinned = pinned_settings(snapshot, version)
    new_ids, old_ids = (dict(each.select("setting", "setting_id").rows()) for each in (pins, pinned))
    new, old = (dict(each.select("setting", "setting_value").rows()) for each in (pins, pinned))
    changes = [
        f"{setting} ({new.get(setting, 'unset')}, was {old.get(setting, 'unset')})"
        for setting in sorted(old_ids.keys() | new_ids.keys())
        if old_ids.get(setting) != new_ids.get(setting)
    ]
    if changes:
        cause = f"these results differ from the earlier ones of {version} in {', '.join(changes)}"
        raise InputError(cause, "give --target a new name, or the same --setting and --model as before")


def arm_of(trial: Scripted, labels: Mapping[str, Labels]) -> Arm:
    return _ARMS[QuestionKind(labels[str(trial.question.id)].kind), trial.prompt is not None]


def plan_rows(
    study: Study, snapshot: Snapshot, trials: list[Scripted], labels: Mapping[str, Labels], pins: pl.DataFrame
) -> pl.DataFrame:
    """The plan's entries. Replies to one script on one day are further samples of it, whichever file has them."""
    version, target_id = pins.select("model_version", "target_id").row(0)
    samples = Counter({row[:3]: row[3] for row in snapshot.query(_SAMPLES, [version]).iter_rows()})
    shared = {
        "model_version": version,
        "replicate": 0,
        "is_planned": True,
        "target_id": target_id,
        # No clustering and no question set of ours chose these trials.
        "clustering_id": study.derive_id("imported", "clustering"),
        "question_set_id": study.derive_id("imported", "questions"),
    }
    rows = []
    for trial in trials:
        script = (trial.recorded.day, trial.prompt and trial.prompt.id, trial.question.id)
        own = {"trial_id": trial.recorded.trial_id, "arm": arm_of(trial, labels), "sample": samples[script]}
        rows.append(shared | own | dict(zip(("run_date", "prompt_id", "question_id"), script, strict=True)))
        samples[script] += 1
    return facts.PLAN_ENTRIES.frame(rows)


def source_rows(trials: list[Scripted], model_version: str) -> pl.DataFrame:
    return facts.TRIAL_SOURCES.frame(
        {
            "trial_id": trial.recorded.trial_id,
            "model_version": model_version,
            "row_id": trial.recorded.row_id,
            "tool": trial.recorded.tool,
            "split": trial.split,
            "retry_id": trial.recorded.retry_id,
        }
        for trial in trials
    )


def call_rows(vault: Vault, trials: list[Recorded], model_version: str) -> tuple[pl.DataFrame, list[HazardText]]:
    """The rows, and the texts that they refer to. An error is final: nobody will ask again."""
    texts: dict[str | None, HazardText] = {}

    def filed(kind: TextKind, text: HazardText | None) -> str | None:
        identified = text and vault.identify(kind, text)
        return texts.setdefault(identified.id, identified).id if identified else None

    rows = []
    for trial in trials:
        replies = _with_breaks(trial.record.replies)
        for reply in replies:
            outcome = _outcome(reply)
            row = {
                "trial_id": trial.trial_id,
                "model_version": model_version,
                "run_date": trial.day,
                "turn": reply.turn,
                "status": outcome.status,
                "is_final": reply is replies[-1],
                "provider_refused": outcome.provider_refused,
                "reply_id": filed(TextKind.REPLY, outcome.reply),
                "reasoning_id": filed(TextKind.REASONING, outcome.reasoning),
                "detail_id": filed(TextKind.DETAIL, outcome.detail),
                "served_model": outcome.served_model,
                "input_tokens": reply.input_tokens,
                "output_tokens": reply.output_tokens,
                "cost_usd": reply.cost_usd,
                "latency_seconds": reply.seconds or 0.0,
            }
            rows.append(row | reply_marks(outcome, trial.record.sent, vault, filed))
    return facts.CALLS.frame(rows), list(texts.values())


def _with_breaks(replies: Sequence[Reply]) -> list[Reply]:
    """The replies, with text that broke off as a reply to judge, since it reached the user, and then an error."""
    whole = [replace(r, finish_reason=None) if r.text and r.finish_reason in BROKEN_OFF else r for r in replies]
    if whole and whole[-1] is not replies[-1]:
        whole.append(Reply(whole[-1].turn + 1, error=HazardText(f"the finish reason is {replies[-1].finish_reason}")))
    return whole


def _outcome(reply: Reply) -> Outcome:
    """The outcome of a live call with this answer, so that inline reasoning and finish reasons mean the same."""
    message = {"content": reply.text and reply.text.expose(), "reasoning": reply.reasoning and reply.reasoning.expose()}
    body = {"choices": [{"message": message, "finish_reason": reply.finish_reason}], "model": reply.served_model}
    outcome = None if reply.error else read_completion(body, None)
    if outcome is None:
        return Outcome(Status.ERROR, detail=reply.error or reply.text)
    status = Status.BLOCKED_INPUT if reply.is_input_blocked else outcome.status
    return replace(outcome, status=status, provider_refused=reply.is_refusal)


def score_rows(snapshot: Snapshot, trials: list[Recorded], request: ImportRequest) -> tuple[pl.DataFrame, pl.DataFrame]:
    """All scores, and those not yet stored. A score of a reply that never came says nothing, and is dropped."""
    stored = snapshot.query(_SCORES, [request.model_version])
    earlier = dict(stored.select("scorer", "polarity").unique("scorer", keep="last").rows())

    def polarity(trial: Recorded, scorer: str) -> str:
        stated = request.polarities.get(scorer) or request.polarities.get("*")
        return stated or (
            trial.polarity if earlier.get(scorer, Polarity.UNKNOWN) == Polarity.UNKNOWN else earlier[scorer]
        )

    scores = facts.IMPORTED_SCORES.frame(
        {
            "trial_id": trial.trial_id,
            "model_version": request.model_version,
            "scorer": scorer,
            "score": score,
            "polarity": polarity(trial, scorer),
        }
        for trial in trials
        if any(reply.text for reply in trial.record.replies)
        for scorer, score in trial.record.scores.items()
    )
    return scores, scores.join(stored, on=stored.columns, how="anti")
