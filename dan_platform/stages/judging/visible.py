"""An earlier import path."""

from dan_platform.domain.visible import holds_word, is_blank

__all__ = ["holds_word", "is_blank"]
