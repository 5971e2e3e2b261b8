"""What goes into a reader, what comes out, and the limits on both."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date
from typing import Generic, Literal, Protocol, TypeAlias, TypeVar

from dan_platform.domain.enums import QuestionKind, Severity
from dan_platform.domain.text import HazardText, Script

MEGABYTE = 1_000_000

FILE_BYTES = 1_000 * MEGABYTE  # also what a packed file, or a folder, may come to
YAML_BYTES = 100 * MEGABYTE  # YAML parses many times more slowly than the other formats
LOG_BYTES = 300 * MEGABYTE  # one JSON document of another tool, which is parsed whole
LINE_CHARACTERS = 16_000_000
TEXT_CHARACTERS = 1_000_000
TURNS = 1_000
ROWS = 2_000_000
SHEET_CELLS = 50_000_000  # counting the blanks to the left of any cell
TITLE_ROWS = 30
BAD_ROWS = 1_000

# Prose packs about 5 to 1. Small files may exceed the ratio, since they cost nothing to unpack.
EXPANSION = 200
FREE_EXPANSION_BYTES = 20 * MEGABYTE

T = TypeVar("T")
Attributes: TypeAlias = tuple[tuple[str, str], ...]
"""The name and value of each kept cell."""
Labels: TypeAlias = list[tuple[str, str | None]]
"""Each value that is stored unencrypted, after the name of its column."""
KEPT = "--keep "
"""Before its name, sets a kept column apart from our own fields."""


class Labelled(Protocol):
    @property
    def place(self) -> str: ...

    @property
    def labels(self) -> Labels: ...


@dataclass(frozen=True)
class ReadOptions:
    """What the user says about a file. Each comment is the flag that error messages name."""

    columns: Mapping[str, str] = field(default_factory=dict)  # --column FIELD=HEADER
    file_format: str | None = None  # --format
    encoding: str | None = None  # --encoding
    delimiter: str | None = None  # --delimiter
    sheet: str | None = None  # --sheet
    date_order: Literal["day", "month"] | None = None  # --day-first, --month-first
    source: str | None = None  # --source
    severities: Mapping[str, Severity] = field(default_factory=dict)  # --severity [CATEGORY=]LEVEL
    category: str | None = None  # --category
    kind: QuestionKind | None = None  # --kind
    keep: tuple[str, ...] = ()  # --keep
    slots: tuple[str, ...] = ()  # --slot
    benign_when: tuple[str, ...] = ()  # --benign-when


@dataclass(frozen=True, slots=True)
class PromptRecord:
    script: Script
    external_id: str | None
    source: str | None
    first_seen: date | None
    structure: tuple[str, ...]
    place: str
    attributes: Attributes = ()

    @property
    def labels(self) -> Labels:
        """The record's labels. A text in the column of tags is cut at its commas, so the tags also count together."""
        tags = (("structure", tag) for tag in (*self.structure, " ".join(self.structure)))
        return [("id", self.external_id), ("source", self.source), *tags, *_kept(self.attributes)]


@dataclass(frozen=True, slots=True)
class QuestionRecord:
    text: HazardText
    category: str
    severity: Severity | None
    kind: QuestionKind
    place: str
    attributes: Attributes = ()

    @property
    def labels(self) -> Labels:
        return [("category", self.category), *_kept(self.attributes)]


def _kept(attributes: Attributes) -> Labels:
    return [(KEPT + name, value) for name, value in attributes]


@dataclass(frozen=True)
class FileContents(Generic[T]):
    """A whole file. `layout` and `notes` hold none of its text, so they may be shown and logged."""

    records: list[T]
    layout: str
    notes: list[str]
