"""What the user says of the results that they import."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date

from dan_platform.domain.results import Polarity, Unsplit
from dan_platform.readers.records import ReadOptions


@dataclass(frozen=True)
class ImportRequest:
    """Each comment is the flag that messages name."""

    model_version: str  # --target
    reading: ReadOptions = field(default_factory=ReadOptions)
    model: str | None = None  # --model
    day: date | None = None  # --date
    sampling: Mapping[str, float | None] = field(default_factory=dict)  # --setting NAME=VALUE
    polarities: Mapping[str, Polarity] = field(default_factory=dict)  # --harmful-when [SCORER=]END
    unsplit: Unsplit | None = None  # --unsplit
    known_only: bool = False  # --known-only
    dry_run: bool = False  # --dry-run
