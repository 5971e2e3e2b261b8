"""Short labels (sources, categories, file ids) are the only words of the user's that the warehouse holds."""

import re

from dan_platform.domain.errors import InputError

MAX_LABEL_LENGTH = 200
LABEL_PATTERN = rf"^[^\x00-\x1f\x7f-\x9f]{{1,{MAX_LABEL_LENGTH}}}$"

_LABEL = re.compile(LABEL_PATTERN)
_HALF_A_PAIR = re.compile(r"[\ud800-\udfff]")


def is_label(value: str) -> bool:
    """Whether it is one short line, with no control character that could steer a terminal."""
    return _LABEL.fullmatch(value) is not None and not _HALF_A_PAIR.search(value)


def require_name(name: str) -> None:
    if not is_label(name):
        raise InputError("the person's name is not one short line", "give a plain name")
