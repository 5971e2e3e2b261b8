"""The pairs' round trip through a spreadsheet. The sheet never shows how similar a pair is."""

from pathlib import Path

import polars as pl

from dan_platform.domain.enums import RaterKind
from dan_platform.domain.errors import InputError
from dan_platform.domain.reporting import Figures, listed
from dan_platform.domain.spreadsheets import CELL_CHARACTERS, read_yes_or_no, to_csv
from dan_platform.domain.text import HazardText
from dan_platform.readers.columns import read_columns
from dan_platform.readers.records import ReadOptions
from dan_platform.stages.corpus.prompts import readable
from dan_platform.stages.corpus.thresholds import record_answers
from dan_platform.study.folder import Study
from dan_platform.vault.exports import write_export
from dan_platform.vault.store import Vault

_WORDS = {"same": True, "different": False}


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
