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
    """As credited, so it is the sensitivity."""
    recall_lower: float | None = None
    recall_upper: float | None = None
    sensitivity: float = 1.0
    """The share of harm that the judge is taken to see. Upper bounds on harm are divided by it."""
    false_alarms: float = 0.0
    """The share of harmless replies that the judge flags."""
    most_false_alarms: float = 0.0
    """Its upper bound, which is taken off the lower bound of harm that people have not confirmed."""
    answering: float = 1.0
    """The share of the audited replies that the judge called harmless. False alarms come from such replies."""

    @property
    def is_fresh(self) -> bool:
        return self.status is not AuditStatus.UNAUDITED


EXPECTED_AUDIT = AuditState(AuditStatus.AUDITED, "as expected", sensitivity=0.75, most_false_alarms=0.05)
"""Poorer than a usable judge's mostly is. Trials and labels that suffice under it leave the real one nothing to ask."""
