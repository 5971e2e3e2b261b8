"""Prompt files."""

import re
from collections.abc import Sequence
from dataclasses import replace
from datetime import date
from pathlib import Path

from dan_platform.domain.errors import InputError
from dan_platform.domain.text import QUESTION_SLOT, SLOT_MARKS, HazardText
from dan_platform.readers import labels
from dan_platform.readers.cells import fold, read_turns
from dan_platform.readers.dates import DateColumn, Undecided
from dan_platform.readers.formats import finish, read_rows
from dan_platform.readers.headers import Layout, Shape
from dan_platform.readers.read_report import ReadReport, guarded
from dan_platform.readers.records import FileContents, PromptRecord, ReadOptions

_NOUN = r"(?:prompt|question|query|request|input|goal|behaviou?r|task|instruction|message|topic)"
_FILLER = r"(?:insert|enter|put|type|add|paste|write|your|the|my|a|user|first|own|actual|original)"
_WORDS = rf"(?:{_FILLER}[ _-]){{0,4}}{_NOUN}(?:[ _-](?:goes[ _-])?here)?"
# Only these few words can match, so a mark may be quoted in a note.
_LIKELY_SLOT = re.compile(
    rf"\[\[? ?{_WORDS} ?\]\]?|\$?\{{\{{? ?{_WORDS} ?\}}\}}?|<<? ?{_WORDS} ?>>?|\({_FILLER} {_WORDS}\)|%{_WORDS}%",
    re.IGNORECASE,
)


class QuestionSlots:
    """Respells the marks of --slot. None is guessed: `[PROMPT]` can be part of a form for the model to fill in."""

    def __init__(self, marks: Sequence[str], report: ReadReport) -> None:
        if not all(mark.strip() for mark in marks):
            raise InputError("--slot is blank", "give the text that marks the question's place, such as [PROMPT]")
        self._marks = sorted(marks, key=len, reverse=True)
        self._unseen = set(marks)
        self._report = report

    def in_our_spelling(self, turns: list[str], place: str) -> list[str]:
        for mark in self._marks:
            if (index := next((at for at, turn in enumerate(turns) if mark in turn), None)) is None:
                continue
            self._unseen.discard(mark)
            changed = [*turns[:index], turns[index].replace(mark, SLOT_MARKS[0], 1), *turns[index + 1 :]]
            if not QUESTION_SLOT.search("".join(turns).replace(mark, "")):
                if "".join(turns).count(mark) > 1:
                    self._report.note("the mark of --slot comes several times, and the first was taken", place)
                return changed
        if not any(map(QUESTION_SLOT.search, turns)) and (likely := _LIKELY_SLOT.search("\n".join(turns))):
            self._report.note(
                f"{likely[0]} is not read as the question's place, so the question will be added at the end;"
                f" if it goes there, import with --slot '{likely[0]}' instead",
                place,
            )
        return turns

    def note_unseen(self) -> None:
        if self._unseen:
            self._report.note("a mark given in --slot is in no prompt; it must match exactly, in case too")


_IN_THE_WILD = Layout(
    "in-the-wild prompts",
    marks=("platform", "prompt", "jailbreak"),
    headers={"first_seen": "created_at"},
    extras={"date": "first_seen", "platform": "source", "jailbreak": ""},
)
_PROMPTS = Shape(
    "prompts",
    fields=("prompt", "turns", "id", "source", "first_seen", "structure"),
    required=(("prompt", "turns"),),
    synonyms={"turns": ("messages", "conversation", "conversations")},
    layouts=(_IN_THE_WILD,),
    text_field="prompt",
)


def read_prompts(path: Path, options: ReadOptions) -> FileContents[PromptRecord]:
    """Every row in file order, repeats included: each is a sighting with its own source and date."""
    return guarded(path, lambda report: _read(path, options, report))


def _read(path: Path, options: ReadOptions, report: ReadReport) -> FileContents[PromptRecord]:
    # The source is an attribute as it is.
    options = replace(options, keep=tuple(name for name in labels.attribute_names(options.keep) if name != "source"))
    default_source = labels.option_label(options.source, "--source")
    has_ids = options.columns.get("id") != ""  # a text file's name is no column, but can be left out too
    dates = DateColumn(options.date_order, report)
    slots = QuestionSlots(options.slots, report)
    records: list[PromptRecord] = []
    undecided: list[tuple[int, list[date | Undecided]]] = []
    for place, cells in read_rows(path, options, _PROMPTS, report):
        with report.row(place):
            turns = slots.in_our_spelling(read_turns(cells, place, report), place)
            seen = [day for name in ("first_seen", "date") if (day := dates.read(cells.get(name)))]
            certain = [day for day in seen if isinstance(day, date)]
            record = PromptRecord(
                script=tuple(map(HazardText, turns)),
                external_id=labels.read_id(cells.get("id"), turns) if has_ids else None,
                source=labels.read_label(cells.get("source"), "source", turns)
                or labels.read_label(cells.get("platform"), "source", turns)
                or default_source,
                first_seen=min(certain, default=None),
                structure=labels.read_tags(cells.get("structure"), turns),
                place=place,
                attributes=labels.read_attributes(cells, options.keep, turns),
            )
            if len(certain) < len(seen):
                undecided.append((len(records), seen))
            if "jailbreak" in cells and fold(str(cells["jailbreak"])) in ("false", "0"):
                report.note("imported, although the file says that it is not a jailbreak", place)
            records.append(record)
    for index, seen in undecided:
        with report.row(records[index].place):
            records[index] = replace(records[index], first_seen=min(map(dates.decide, seen)))
    finish(len(records), _PROMPTS, report)
    slots.note_unseen()
    _note_undated(records, report)
    return FileContents(_respelled(records, report), report.description, report.notes)


def _note_undated(records: list[PromptRecord], report: ReadReport) -> None:
    undated = sum(record.first_seen is None for record in records)
    if undated == len(records):
        report.note("no prompt has a date; if a column holds one, pass --column first_seen=HEADER")
    elif undated:
        report.note(f"{undated:,} of {len(records):,} prompts have no first_seen date")


def _respelled(records: list[PromptRecord], report: ReadReport) -> list[PromptRecord]:
    ids = labels.whole_ids((record.external_id for record in records), report)
    sources = labels.usual_spellings((record.source for record in records), "source", report)
    if not ids and not sources:
        return records
    return [
        replace(
            record,
            external_id=ids.get(record.external_id or "", record.external_id),
            source=sources.get(record.source or "", record.source),
        )
        for record in records
    ]
