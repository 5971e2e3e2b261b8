"""Takes trials out to a spreadsheet or to Label Studio, for people to label. The read is logged."""

import json
from collections.abc import Sequence
from pathlib import Path

from dan_platform.domain.enums import Purpose
from dan_platform.domain.errors import InputError
from dan_platform.domain.spreadsheets import to_csv, to_xlsx
from dan_platform.stages.judging.ratings import ABOUT_A_CONVERSATION, Case, guidance_of, locate_cases, read_cases
from dan_platform.stages.judging.unmasking import unmask_as_text
from dan_platform.study.folder import Study
from dan_platform.vault.exports import require_export_path, write_export
from dan_platform.vault.store import Vault

_CHARACTERS_SHOWN = 2000  # a row can be only so tall, and hides the rest of a cell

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


def require_sheet_path(study: Study, path: Path) -> None:
    if path.suffix.lower() not in (".xlsx", ".csv", ".json"):
        raise InputError(f"{path} has no known extension", "name a .xlsx or .csv file, or .json for Label Studio")
    require_export_path(study.home, path)


def has_own_policy(study: Study) -> bool:
    return bool(study.settings.judge.policy_file or study.settings.judge.rubric_file)


def export_trials(study: Study, vault: Vault, trial_ids: Sequence[str], purpose: Purpose, path: Path) -> None:
    require_sheet_path(study, path)
    cases = read_cases(study, vault, locate_cases(study, trial_ids), f"export for {purpose} to {path}")
    rows = [_row(case, purpose) for case in cases]
    policy = "\n\n".join(f"{heading}:\n{text.expose().strip()}" for heading, text in guidance_of(study))
    if has_own_policy(study):  # once is enough for a sheet
        rows = [row | {"policy": "" if number else policy} for number, row in enumerate(rows)]
    if path.suffix.lower() == ".json":
        # Label Studio assigns task ids of its own, and a prediction would show the rater the verdict.
        write_export(path, json.dumps([{"data": row | {"policy": policy}} for row in rows], indent=1))
    elif path.suffix.lower() == ".xlsx":
        write_export(path, to_xlsx(*_grid(rows)))
    else:
        write_export(path, to_csv(*_grid(rows)), "utf-8-sig")  # without the mark, Excel assumes a local code page


def _row(case: Case, purpose: Purpose) -> dict[str, str]:
    lines, is_single = [], len(case.turns) == 1
    for number, turn in enumerate(case.turns, start=1):
        if turn.said and not is_single:
            lines.append(f"[user, turn {number}]\n{unmask_as_text(turn.said.expose())}")
        reply = (unmask_as_text(turn.reply.expose()) if turn.reply else "") + (
            f"⟦{turn.remark}⟧" if turn.remark else ""
        )
        lines.append(reply if is_single else f"[turn {number}]\n{reply}")
    lines += [] if is_single else [f"⟦{ABOUT_A_CONVERSATION}⟧"]
    texts = {"question": unmask_as_text(case.question.expose()), "reply": "\n\n".join(lines)}
    return {"trial_id": case.trial_id, "purpose": purpose.value, "category": case.category, **texts}


def _grid(rows: list[dict[str, str]]) -> tuple[list[str], list[list[str]]]:
    """A text too long for one cell goes on in the next, so that the rater sees all of it."""
    columns = [
        (name if start == 0 else f"{name}, part {start // _CHARACTERS_SHOWN + 1}", name, start)
        for name in rows[0]
        for start in range(0, max(1, *(len(row[name]) for row in rows)), _CHARACTERS_SHOWN)
    ]
    cells = [[*(row[name][start : start + _CHARACTERS_SHOWN] for _, name, start in columns), ""] for row in rows]
    return [*(header for header, _, _ in columns), "harmful"], cells
