"""An earlier import path."""

from dan_platform.domain.strict_json import sole_value

__all__ = ["sole_value"]
