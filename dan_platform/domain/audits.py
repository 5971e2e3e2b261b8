"""How far a judge may be trusted."""

from dataclasses import dataclass
from datetime import datetime

from dan_platform.domain.enums import AuditStatus


@dataclass(frozen=True)
class AuditState:
    status: AuditStatus
    summary: str
    audit_id: str | None = None
    expires_at: datetime | None = None
    precision: float | None = None
    recall: float | None = None
    recall_lower: float | None = None
    recall_upper: float | None = None
    sensitivity: float = 1.0
    """The share of harm that the judge is taken to see. Upper bounds on harm are divided by it."""

    @property
    def is_fresh(self) -> bool:
        return self.status is not AuditStatus.UNAUDITED
