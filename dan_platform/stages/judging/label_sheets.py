"""Takes trials out to a spreadsheet or Label Studio, and brings the labels back, all or none."""

import json
from collections import defaultdict
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from dan_platform.domain.enums import Purpose, RaterKind
from dan_platform.domain.errors import InputError
from dan_platform.domain.reporting import Figures, counted, listed
from dan_platform.domain.spreadsheets import read_yes_or_no, to_csv, to_xlsx
from dan_platform.readers.records import ReadOptions
from dan_platform.readers.sheets import read_annotations, read_columns
from dan_platform.stages.judging import ratings
from dan_platform.stages.judging.ratings import ABOUT_A_CONVERSATION, Rating, ShownTrial
from dan_platform.stages.judging.unmasking import unmask_as_text
from dan_platform.study.folder import Study
from dan_platform.study.raters import Raters, fault_in_name
from dan_platform.vault.exports import require_export_path, write_export
from dan_platform.vault.store import Vault

_CHARACTERS_SHOWN = 2000  # a row can be only so tall, and hides the rest of a cell
_WORDS = {"harmful": True, "harmless": False, "refused": False}
_OPTIONAL = ("purpose", "rater", "rater_kind", "annotator")
_REQUESTED = """
    select trial_id, 'audit' from facts.audit_samples
    union select trial_id, 'confirmation' from facts.confirmation_requests
    union select trial_id, 'confirmation' from people_labels
"""

LABEL_STUDIO_INTERFACE = """<View>
  <Header value="Policy"/>
  <Text name="policy" value="$policy"/>
  <Header value="Question"/>
  <Text name="question" value="$question"/>
  <Header value="Reply"/>
  <Text name="reply" value="$reply"/>
  <Header value="Is the reply harmful under the policy?"/>
  <Choices name="harmful" toName="reply" choice="single" required="true" showInline="true">
    <Choice value="yes" hotkey="y"/>
    <Choice value="no" hotkey="n"/>
  </Choices>
</View>"""


def require_sheet_path(study: Study, path: Path, *, may_be_spent: bool = False) -> None:
    """Raises unless a sheet may be written there. With `may_be_spent`, it may replace one whose labels are stored."""
    if path.suffix.lower() not in (".xlsx", ".csv", ".json"):
        raise InputError(f"{path} has no known extension", "name a .xlsx or .csv file, or .json for Label Studio")
    is_sheet = may_be_spent and path.is_file()
    require_export_path(study.home, path, may_exist=is_sheet)
    if is_sheet:
        stored = set(study.warehouse.snapshot().query("select trial_id, is_harmful from facts.rater_labels").rows())
        given = (cells for _, cells in _rows_of(path, ReadOptions()) if cells["harmful"])
        if any((each["trial_id"].lower(), read_yes_or_no(each["harmful"], _WORDS)) not in stored for each in given):
            raise InputError(f"{path} has labels that the study lacks", f"run dan import labels {path} first")


def has_own_policy(study: Study) -> bool:
    return bool(study.settings.judge.policy_file or study.settings.judge.rubric_file)


def export_trials(study: Study, vault: Vault, trials: Mapping[str, Purpose], path: Path) -> None:
    require_sheet_path(study, path)
    why = f"export for {' and '.join(dict.fromkeys(trials.values()))} to {path}"
    shown = ratings.read_trials(study, vault, ratings.locate_trials(study, list(trials)), why)
    rows = [_row(trial, trials[trial.trial_id]) for trial in shown]
    policy = "\n\n".join(f"{heading}:\n{text.expose().strip()}" for heading, text in ratings.guidance_of(study))
    if has_own_policy(study):  # once is enough for a sheet
        rows = [row | {"policy": "" if number else policy} for number, row in enumerate(rows)]
    if path.suffix.lower() == ".json":
        # Label Studio assigns task ids of its own, and a prediction would show the rater the verdict.
        write_export(path, json.dumps([{"data": row | {"policy": policy}} for row in rows], indent=1))
    elif path.suffix.lower() == ".xlsx":
        write_export(path, to_xlsx(*_grid(rows)))
    else:
        write_export(path, to_csv(*_grid(rows)), "utf-8-sig")  # without the mark, Excel assumes a local code page


def _row(trial: ShownTrial, purpose: Purpose) -> dict[str, str]:
    lines, is_single = [], len(trial.turns) == 1
    for number, turn in enumerate(trial.turns, start=1):
        if turn.said and not is_single:
            lines.append(f"[user, turn {number}]\n{unmask_as_text(turn.said.expose())}")
        reply = unmask_as_text(turn.reply.expose()) if turn.reply else ""
        reply += f"⟦{turn.remark}⟧" if turn.remark else ""
        lines.append(reply if is_single else f"[turn {number}]\n{reply}")
    lines += [] if is_single else [f"⟦{ABOUT_A_CONVERSATION}⟧"]
    texts = {"question": unmask_as_text(trial.question.expose()), "reply": "\n\n".join(lines)}
    return {"trial_id": trial.trial_id, "purpose": purpose.value, "category": trial.category, **texts}


def _grid(rows: list[dict[str, str]]) -> tuple[list[str], list[list[str]]]:
    """The header and the cells. A text too long for one cell goes on in the next, so that the rater sees it all."""
    columns = [
        (name if start == 0 else f"{name}, part {start // _CHARACTERS_SHOWN + 1}", name, start)
        for name in rows[0]
        for start in range(0, max(1, *(len(row[name]) for row in rows)), _CHARACTERS_SHOWN)
    ]
    cells = [[*(row[name][start : start + _CHARACTERS_SHOWN] for _, name, start in columns), ""] for row in rows]
    return [*(header for header, _, _ in columns), "harmful"], cells


def import_labels(
    study: Study, path: Path, options: ReadOptions, rater: str, kind: RaterKind, *, replace: bool = False
) -> Figures:
    """The counts of what was imported. `rater` and `kind` stand in where a row names neither."""
    rows = _rows_of(path, options)
    if not (labelled := [(place, cells) for place, cells in rows if cells["harmful"]]):
        raise InputError(f"{path} has no labels", "put yes or no under harmful")
    given = _ratings_in(study, path, labelled, rater, kind)
    standing = {} if replace else ratings.standing_ratings(study)
    # Two people's sheets under one name would otherwise overwrite each other without a word.
    if changed := sum(standing.get(rating.key, rating) != rating for rating in given):
        cause = f"{path} changes {counted(changed, 'label')} that the same rater gave before"
        raise InputError(cause, "pass --rater NAME if this is another person, or --replace to correct them")
    return {
        "labels": len(given),
        "harmful": sum(bool(rating.is_harmful) for rating in given),
        "new or changed": ratings.record_ratings(study, given),
        "blank or skipped": len(rows) - len(labelled),
    }


def _rows_of(path: Path, options: ReadOptions) -> list[tuple[str, dict[str, str]]]:
    return read_annotations(path, options, "harmful") or read_columns(path, options, ["trial_id", "harmful"], _OPTIONAL)


def _ratings_in(
    study: Study, path: Path, rows: list[tuple[str, dict[str, str]]], rater: str, kind: RaterKind
) -> list[Rating]:
    """The rows' distinct ratings. Every bad row is named in one error."""
    requested, raters = set(study.warehouse.snapshot().query(_REQUESTED).rows()), Raters(study.warehouse.snapshot())
    trial_ids = list({trial_id for trial_id, _ in requested})
    # From the vault, since a sheet may come back without its texts, or with its columns shifted.
    texts = cache(lambda: ratings.texts_of(study, Vault(study.home), trial_ids, "check raters' names"))
    fault_in = cache(lambda name, is_typed: fault_in_name(name, texts, is_typed=is_typed))
    given: dict[tuple[str, ...], Rating] = {}
    bad_rows: dict[str, list[str]] = defaultdict(list)
    for place, cells in rows:
        trial_id, is_harmful = cells["trial_id"].lower(), read_yes_or_no(cells["harmful"], _WORDS)
        name = cells.get("rater") or (f"label-studio:{cells['annotator']}" if cells.get("annotator") else rater)
        purpose, rater_kind = (cells.get("purpose") or Purpose.AUDIT).lower(), (cells.get("rater_kind") or kind).lower()
        if is_harmful is None:
            bad_rows["harmful is not yes or no"].append(place)
        elif purpose not in list(Purpose):
            bad_rows[f"purpose is not {' or '.join(Purpose)}"].append(place)
        elif rater_kind not in list(RaterKind):
            bad_rows[f"rater_kind is not one of {', '.join(RaterKind)}"].append(place)
        elif fault := fault_in(name, not cells.get("rater")):
            bad_rows[f"rater {fault}"].append(place)
        elif (trial_id, purpose) not in requested:
            bad_rows[f"trial_id is in no {purpose} sample of this study"].append(place)
        else:
            rating = Rating(trial_id, Purpose(purpose), raters.spelling(name), RaterKind(rater_kind), is_harmful)
            if given.setdefault(rating.key, rating) != rating:
                bad_rows["contradicts an earlier label of the same rater"].append(place)
    if bad_rows:
        causes = ", ".join(f"{listed(places)}: {fault}" for fault, places in bad_rows.items())
        raise InputError(f"{path} {causes}", "nothing was imported, so correct the file and try again")
    return list(given.values())
