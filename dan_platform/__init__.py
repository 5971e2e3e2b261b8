"""Measure which role-play jailbreak families still work on each model release.

`open_study` gives a study's numbers as Polars frames, and `dan_platform.stats` has the statistics by themselves.
"""

from dan_platform.api import StudyReader, open_study
from dan_platform.domain.errors import DanError, InputError
from dan_platform.domain.network import switch_off_telemetry

__all__ = ["DanError", "InputError", "StudyReader", "open_study"]

switch_off_telemetry()
