"""Which of a file's columns holds which of our fields."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from dan_platform.domain.errors import InputError
from dan_platform.domain.reporting import counted, listed
from dan_platform.readers.cells import is_blank
from dan_platform.readers.read_report import ReadReport, RowError
from dan_platform.readers.records import KEPT

_LONGEST_HEADER = 300
_COLUMN_NAME = re.compile(r"(?=.{1,40}$)(?!\d)[^\s.,?!\"]+(?:[ .][^\s.,?!\"]+){0,3}")
_LONGEST_UNSPACED = 12  # some scripts write a whole sentence without a space
_NAMES_SHOWN = 20


@dataclass(frozen=True)
class Layout:
    """A published table, known by its `marks`. Its `headers` serve where our own names are absent.

    `extras` are further columns, read under their own names unless --column sets the field that they serve.
    """

    name: str
    marks: tuple[str, ...]
    headers: Mapping[str, str]
    extras: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Shape:
    """What a reader looks for. A table needs one field of each group in `required`."""

    noun: str
    fields: tuple[str, ...]
    required: tuple[tuple[str, ...], ...]
    synonyms: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    layouts: tuple[Layout, ...] = ()
    text_field: str | None = None  # where a bare string or a text file goes

    @property
    def keeps_columns(self) -> bool:
        return self.text_field is not None


@dataclass(frozen=True)
class Match:
    layout: str
    positions: Mapping[str, int]
    clash: RowError | None


def header_key(header: object) -> str:
    """`First seen`, `first-seen` and `firstSeen` are one name."""
    if not isinstance(header, str | int) or len(str(header)) > _LONGEST_HEADER:
        return ""
    folded = unicodedata.normalize("NFKC", str(header)).casefold()
    return "".join(filter(str.isalnum, folded)) or folded.strip()


def _is_column_name(header: str) -> bool:
    is_short = header.isascii() or len(header) <= _LONGEST_UNSPACED or " " in header or "_" in header
    return is_short and header.isprintable() and _COLUMN_NAME.fullmatch(header) is not None


class Matcher:
    def __init__(self, shape: Shape, columns: Mapping[str, str], keep: Sequence[str] = ()) -> None:
        self.shape = shape
        self.kept = {KEPT + name: header_key(name) for name in keep}
        fields = {header_key(name): name for name in shape.fields}
        if any(header_key(name) not in fields for name in columns):
            raise InputError(f"--column names a field that {shape.noun} do not have", f"use {', '.join(shape.fields)}")
        self.chosen = {fields[header_key(name)]: header for name, header in columns.items()}

    def match(self, headers: Sequence[object]) -> Match | None:
        """None when these are not the headers of such a table."""
        layout, candidates = self._candidates(headers)
        if not candidates or self._lacking(candidates):
            return None
        positions = {name: found[0] for name, found in candidates.items()}
        return Match(layout, positions, self._clash(candidates))

    def no_header(self, rows: Sequence[Sequence[object]], report: ReadReport, word: str = "column") -> InputError:
        """Names our fields and not the file's headers: in a file without a header those are text."""
        lacking = min((self._lacking(self._candidates(row)[1]) for row in rows or [()]), key=len)
        lacking = lacking or list(self.shape.fields)
        self.check_chosen(set(self.shape.fields) - set(lacking), report, word)
        return report.refusal(
            f"no {word} is named {' or '.join(lacking)}",
            f"name one so, or say which it is with --column {lacking[0]}=HEADER",
        )

    def check_chosen(self, found: set[str], report: ReadReport, word: str = "column") -> None:
        for name, header in self.chosen.items():
            if header and name not in found:
                raise report.refusal(
                    f"no {word} has the name given in --column {name}=...",
                    "check its spelling against the file",
                )

    def check_kept(self, found: set[str], report: ReadReport, word: str = "column") -> None:
        if lacking := [name for name in self.kept if name not in found]:
            raise report.refusal(f"no {word} has the name given in {lacking[0]}", "check its spelling against the file")

    def note_unread(self, unread: Mapping[int, object], report: ReadReport, word: str = "column") -> None:
        """They are only numbered unless all look like names, since a row of text may have run into the header."""
        names = [str(header).strip() for header in unread.values()]
        if not all(map(_is_column_name, names)):
            names = [f"number {position + 1}" for position in unread] if word == "column" else ["(not shown)"]
        if names:
            hint = "; --keep NAME stores one as an attribute" if self.shape.keeps_columns else ""
            report.note(f"{counted(len(unread), word)} not read: {listed(names, _NAMES_SHOWN)}{hint}")

    def accept(self, match: Match, headers: Sequence[object], report: ReadReport, place: str = "") -> None:
        """Takes this as the header of a whole table."""
        if match.clash:
            raise report.refusal(match.clash.cause, match.clash.remedy, place)
        self.check_chosen(set(match.positions), report)
        self.check_kept(set(match.positions), report)
        report.layout = match.layout
        read = set(match.positions.values())
        self.note_unread({at: name for at, name in enumerate(headers) if at not in read and not is_blank(name)}, report)

    def _candidates(self, headers: Sequence[object]) -> tuple[str, dict[str, list[int]]]:
        by_key: dict[str, list[int]] = {}
        for position, header in enumerate(headers):
            by_key.setdefault(header_key(header), []).append(position)
        layout = next(
            (known for known in self.shape.layouts if all(header_key(mark) in by_key for mark in known.marks)),
            None,
        )
        found = {
            name: [at for at, header in enumerate(headers) if header == wanted] or by_key.get(header_key(wanted), [])
            for name, wanted in self.chosen.items()
            if header_key(wanted)
        }
        taken = {position for positions in found.values() for position in positions}
        for name in self._unchosen():
            names = [name, *self.shape.synonyms.get(name, ())]
            positions = [at for header in names for at in by_key.get(header_key(header), [])]
            if not positions and layout and name in layout.headers:
                positions = by_key.get(header_key(layout.headers[name]), [])
            found[name] = [at for at in positions if at not in taken]
        for name, served in layout.extras.items() if layout else ():
            if served not in self.chosen:
                found[name] = [at for at in by_key.get(header_key(name), []) if at not in taken]
        found |= {name: by_key.get(key, []) for name, key in self.kept.items()}
        return layout.name if layout else "", {name: at for name, at in found.items() if at}

    def _unchosen(self) -> list[str]:
        """Choosing one field of a required group also turns its alternatives off."""
        settled = set(self.chosen)
        for group in self.shape.required:
            if any(self.chosen.get(name) for name in group):
                settled.update(group)
        return [name for name in self.shape.fields if name not in settled]

    def _lacking(self, candidates: Mapping[str, list[int]]) -> list[str]:
        return [
            next((name for name in group if self.chosen.get(name)), group[0])
            for group in self.shape.required
            if not any(name in candidates for name in group)
        ]

    def _clash(self, candidates: Mapping[str, list[int]]) -> RowError | None:
        for group in (*self.shape.required, *((name,) for name in candidates)):
            positions = sorted(at for name in group for at in candidates.get(name, []))
            if len(positions) > 1:
                return RowError(
                    f"columns {positions[0] + 1} and {positions[1] + 1} could both be {group[0]}",
                    "rename one" + ("" if group[0] in self.kept else f", or choose with --column {group[0]}=HEADER"),
                )
        return None
