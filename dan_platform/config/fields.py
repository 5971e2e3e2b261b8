"""The kinds of value that dan.yaml holds, and what all of its sections share."""

import math
import re
from collections.abc import Callable, Iterator
from datetime import date
from pathlib import Path
from typing import Annotated, Any, ClassVar
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, JsonValue, model_validator
from pydantic_core import PydanticCustomError

from dan_platform.domain.enums import Recall
from dan_platform.domain.labels import is_label
from dan_platform.domain.partition import MODEL_VERSION_PATTERN

BLANK = object()
"""What dan.yaml holds where nothing follows a key. A null that is written out is None."""

_OF_THE_CLIENT = ("content-length", "transfer-encoding")


class Unquoted(str):
    """A number, true or false that dan.yaml holds without quotes. It stays text unless a setting takes JSON."""

    PATTERN = re.compile(r"(?:true|True|TRUE|false|False|FALSE|-?(?:(?:0|[1-9]\d*)(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d+)?)$")


def leaves(value: object, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Each value in a piece of JSON that is no object or list, with the keys that lead to it."""
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from leaves(inner, (*path, key))
    elif isinstance(value, list):
        for inner in value:
            yield from leaves(inner, path)
    else:
        yield path, value


def map_leaves(change: Callable[[Any], object], value: object) -> Any:
    """A copy of a piece of JSON, with each of its `leaves` changed."""
    if isinstance(value, dict):
        return {key: map_leaves(change, inner) for key, inner in value.items()}
    return [map_leaves(change, inner) for inner in value] if isinstance(value, list) else change(value)


def _as_json(written: object) -> object:
    if not isinstance(written, Unquoted):
        return None if written is BLANK else written
    if written.isalpha():
        return written.lower() == "true"
    if not math.isfinite(float(written)):
        raise ValueError("holds a number that is too large")
    return int(written) if written.lstrip("-").isdecimal() else float(written)


def is_address(value: str, schemes: tuple[str, ...] = ("http", "https")) -> bool:
    try:
        parts = urlsplit(value)
        return parts.scheme in schemes and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def requiring(test: Callable[[str], object], complaint: str) -> AfterValidator:
    """A validator that complains of any text that fails the test."""

    def validate(value: str) -> str:
        if not test(value):
            raise ValueError(complaint)
        return value

    return AfterValidator(validate)


def matching(pattern: str, complaint: str) -> AfterValidator:
    return requiring(re.compile(pattern).fullmatch, complaint)


def not_blank(value: str) -> str:
    if not value.strip():
        raise ValueError("must not be blank")
    return value


def _written_date(value: object) -> object:
    # Pydantic would read "2026" or "20260101" as seconds since 1970.
    if isinstance(value, str) and not re.fullmatch(r"\d{4}-\d\d-\d\d", value):
        raise ValueError("must be a date such as 2026-01-31")
    return value


ModelVersion = Annotated[
    str, matching(MODEL_VERSION_PATTERN, "must be up to 100 lower-case letters, digits, dots, dashes or underscores")
]
Label = Annotated[str, requiring(is_label, "must be one short line")]
HttpUrl = Annotated[str, requiring(is_address, "must be an http:// or https:// address")]
VariableName = Annotated[
    str, matching(r"[A-Za-z_][A-Za-z0-9_]*", "must be the name of an environment variable, not the key itself")
]
HeaderName = Annotated[
    str,
    matching(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+", "must be the name of a header, such as X-App-Key"),
    requiring(lambda name: name.lower() not in _OF_THE_CLIENT, "is a header that only the client can set"),
]
JsonObject = Annotated[dict[str, JsonValue], BeforeValidator(lambda written: map_leaves(_as_json, written))]
Day = Annotated[date, BeforeValidator(_written_date)]
Count = Annotated[int, Field(ge=1)]


def mistake(complaint: str, remedy: str, key: str = "") -> PydanticCustomError:
    """A validator's error that has a remedy of its own. `key` is for a section's validator, to name one of its keys."""
    return PydanticCustomError("mistake", complaint, {"key": key, "remedy": remedy})


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True, allow_inf_nan=False)

    never_blank: ClassVar[tuple[str, ...]] = ()
    """Keys whose default lifts a limit or sends text elsewhere, so that a forgotten value must not mean the default."""

    @model_validator(mode="before")
    @classmethod
    def _blank_means_default(cls, given: Any) -> Any:
        """The keys that are not blank. A section whose keys are all commented out reads as blank."""
        if not isinstance(given, dict):
            return {} if given is None or given is BLANK else given
        for key in cls.never_blank:
            if given.get(key) is BLANK:
                raise mistake("is blank", "give it a value, or remove the key", key)
        return {k: v for k, v in given.items() if (v is not None and v is not BLANK) or k not in cls.model_fields}


class RouteSettings(Section):
    """The keys of one kind of target, as a section of `Target`."""

    def pins(self, home: Path) -> object:
        """The keys to pin: all, unless a kind leaves out its addresses or adds the files that it names."""
        return self.model_dump(mode="json", exclude_none=True)

    @property
    def address(self) -> str | None:
        return None

    @property
    def recall(self) -> Recall:
        return Recall.MESSAGES
