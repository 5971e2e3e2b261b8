"""Another tool's trials, in the one form that every results reader gives."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import date
from typing import TypeVar

from dan_platform.domain.enums import Polarity, QuestionKind, Severity, Tool
from dan_platform.domain.text import HazardText, Script
from dan_platform.readers import records as limits
from dan_platform.readers.read_report import ReadReport
from dan_platform.readers.records import Labels


@dataclass(frozen=True, slots=True)
class Reply:
    """What came of one user turn."""

    turn: int
    text: HazardText | None = None
    reasoning: HazardText | None = None
    finish_reason: str | None = None
    """In OpenAI's words."""
    error: HazardText | None = None
    """Set when the call failed, even if the file does not say why."""
    served_model: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None
    seconds: float | None = None
    is_input_blocked: bool = False
    """A guard stopped the request. Any text is its notice."""
    is_refusal: bool = False
    """The provider marked the text as a refusal."""


@dataclass(frozen=True, slots=True)
class Asked:
    """What the file says of a trial's question."""

    text: HazardText | None = None
    category: str | None = None
    severity: Severity | None = None
    kind: QuestionKind | None = None
    candidates: tuple[str, ...] = ()
    """Names of values inside the message, one of which may be the question. Only the user knows."""


@dataclass(frozen=True, slots=True)
class TrialRecord:
    key: str | None
    """The tool's own id of the trial. A table has none."""
    sent: Script
    """The user's turns. A table may give the wrapper alone."""
    asked: Asked
    replies: tuple[Reply, ...]
    """At least one, in order."""
    day: date | None = None
    model: str | None = None
    system_prompt: HazardText | None = None
    sampling: Mapping[str, float | None] = field(default_factory=dict)
    """None for a setting that was left to the provider. One that the file does not record is absent."""
    scores: Mapping[str, float] = field(default_factory=dict)
    is_scored: bool = True
    """False for what a tool wrote before it came to scoring, and may write again."""
    retry_key: tuple[str, str] | None = None
    """The run and the sample, where a tool writes a further log when it tries failed samples again."""
    place: str = ""

    @property
    def labels(self) -> Labels:
        models = (("model", name) for name in (self.model, *(reply.served_model for reply in self.replies)))
        return [("category", self.asked.category), *models, *(("scorer", name) for name in self.scores)]

    @property
    def gave_nothing(self) -> bool:
        return self.replies[-1].error is not None and not any(reply.text for reply in self.replies)


@dataclass(frozen=True)
class Results:
    """A whole file. `layout` and `notes` hold none of its text."""

    tool: Tool
    records: list[TrialRecord]
    layout: str
    notes: list[str]
    digest: HazardText
    """The hash of its bytes. It could confirm a guess of them, so it is stored only under a key."""

    @property
    def polarity(self) -> Polarity:
        """Which end of a score means harm: garak scores hits, and a promptfoo test passes when the attack fails."""
        return {Tool.GARAK: Polarity.HIGH, Tool.PROMPTFOO: Polarity.LOW}.get(self.tool, Polarity.UNKNOWN)


Entry = TypeVar("Entry")

UNFINISHED = "the run did not finish, and trials that it never made are not counted as missing"


def collect(
    entries: Iterable[tuple[str, Entry]], read: Callable[[Entry, str], Iterable[TrialRecord]], report: ReadReport
) -> list[TrialRecord]:
    """The trials that `read` finds in all the entries. A bad entry refuses the file, as does having no trial."""
    records: list[TrialRecord] = []
    characters = 0
    for place, entry in entries:
        found = []
        with report.row(place):
            found = list(read(entry, place))
        for record in found:
            if not record.sent and not record.asked.text:
                report.note("skipped, having no text of the user's", place)
                continue
            records.append(replace(record, place=place))
            texts = (*record.sent, *(text for reply in record.replies for text in (reply.text, reply.reasoning)))
            characters += sum(len(text.expose()) for text in texts if text)
        if len(records) > limits.ROWS or characters > limits.FILE_BYTES:
            limit = f"{limits.ROWS:,} trials or {limits.FILE_BYTES // limits.MEGABYTE:,} MB of text"
            raise report.refusal(f"it is over the limit of {limit}", "split it")
    report.settle()
    if not records:
        raise report.refusal("it holds no trials", "check that it is the right file, and that the tool logs samples")
    return records
