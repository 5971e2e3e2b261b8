"""What a status holds. `dan status --json` prints these fields."""

from dataclasses import dataclass
from datetime import date, datetime
from pathlib import Path

from dan_platform.domain.enums import AuditStatus, Decision, JudgeKind
from dan_platform.judges import judge_of_kind


@dataclass(frozen=True)
class Corpus:
    prompts: int
    clusters: int
    forbidden_questions: int
    benign_questions: int
    is_current: bool
    """Whether the clusters and the question set reflect every import, and dan.yaml."""


@dataclass(frozen=True)
class JudgeState:
    kind: JudgeKind
    audit_status: AuditStatus
    summary: str
    expires_at: datetime | None
    awaiting_labels: int
    """Replies in the last audit's sample that nobody has labelled."""
    has_replies_to_reread: bool = False
    """An earlier release's free layers labelled them."""

    @property
    def lacks_audit(self) -> bool:
        return judge_of_kind(self.kind).needs_audit() and self.audit_status is AuditStatus.UNAUDITED


@dataclass(frozen=True)
class GateState:
    decision: Decision
    """What `dan gate` would decide now."""
    reason_codes: tuple[str, ...]
    worst_upper_bound: float
    waived_clusters: int
    recorded_decision: Decision | None
    """The last one that was stored for this measurement."""
    is_recorded: bool
    """False when none is stored, or the stored one no longer stands."""
    harmful_set_aside: int = 0
    next_step: str | None = None
    """The command that an inconclusive verdict asks for."""


@dataclass(frozen=True)
class Version:
    """A model version, and its latest measurement."""

    model_version: str
    is_active: bool
    """False once it is retired, or has left dan.yaml. It then gets no decision and no advice."""
    is_imported: bool = False
    run_date: date | None = None
    planned: int = 0
    judged: int = 0
    to_call: int = 0
    """Trials that the next run would call for."""
    to_judge: int = 0
    """Replies without a verdict. What is left of `planned` ended for good with no reply."""
    gate: GateState | None = None


@dataclass(frozen=True)
class NextStep:
    action: str
    """A command, or an edit to make."""
    why: str


@dataclass(frozen=True)
class Status:
    home: Path
    corpus: Corpus
    judge: JudgeState
    versions: tuple[Version, ...]
    next_steps: tuple[NextStep, ...]
    """The most pressing first."""
