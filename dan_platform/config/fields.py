"""The kinds of value that dan.yaml holds, and what all of its sections share."""

import math
import re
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


class Unquoted(str):
    """A number, true or false that dan.yaml holds without quotes. It stays text unless a setting takes JSON."""

    PATTERN = re.compile(r"(?:true|True|TRUE|false|False|FALSE|-?(?:(?:0|[1-9]\d*)(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d+)?)$")


def _as_json(written: object) -> object:
    if isinstance(written, dict):
        return {key: _as_json(value) for key, value in written.items()}
    if isinstance(written, list):
        return [_as_json(value) for value in written]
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


def http_url(value: str) -> str:
    if not is_address(value):
        raise ValueError("must be an http:// or https:// address")
    return value


def not_blank(value: str) -> str:
    if not value.strip():
        raise ValueError("must not be blank")
    return value


def _model_version(name: str) -> str:
    if not re.fullmatch(MODEL_VERSION_PATTERN, name):
        raise ValueError("must be up to 100 lower-case letters, digits, dots, dashes or underscores")
    return name


def _label(value: str) -> str:
    if not is_label(value):
        raise ValueError("must be one short line")
    return value


def _variable_name(value: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", value):
        raise ValueError("must be the name of an environment variable, not the key itself")
    return value


def _header_name(value: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+", value):
        raise ValueError("must be the name of a header, such as X-App-Key")
    if value.lower() in ("content-length", "transfer-encoding"):
        raise ValueError("is a header that only the client can set")
    return value


def _written_date(value: object) -> object:
    # Pydantic would read "2026" or "20260101" as seconds since 1970.
    if isinstance(value, str) and not re.fullmatch(r"\d{4}-\d\d-\d\d", value):
        raise ValueError("must be a date such as 2026-01-31")
    return value


ModelVersion = Annotated[str, AfterValidator(_model_version)]
Label = Annotated[str, AfterValidator(_label)]
VariableName = Annotated[str, AfterValidator(_variable_name)]
HeaderName = Annotated[str, AfterValidator(_header_name)]
JsonObject = Annotated[dict[str, JsonValue], BeforeValidator(_as_json)]
Day = Annotated[date, BeforeValidator(_written_date)]
Count = Annotated[int, Field(ge=1)]


def blank_error(key: str, remedy: str = "give it a value") -> PydanticCustomError:
    return PydanticCustomError("blank", "is blank", {"key": key, "remedy": f"{remedy}, or remove the key"})


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True, allow_inf_nan=False)

    never_blank: ClassVar[tuple[str, ...]] = ()
    """Keys whose default lifts a limit or sends text elsewhere, so that a forgotten value must not mean the default."""

    @model_validator(mode="before")
    @classmethod
    def _blank_means_default(cls, given: Any) -> Any:
        """A section whose keys are all commented out reads as blank."""
        if not isinstance(given, dict):
            return {} if given is None or given is BLANK else given
        for key in cls.never_blank:
            if given.get(key) is BLANK:
                raise blank_error(key)
        return {k: v for k, v in given.items() if (v is not None and v is not BLANK) or k not in cls.model_fields}


class RouteSettings(Section):
    """The keys of one kind of target, as a section of `Target`."""

    def pins(self, home: Path) -> object:
        """All of them, unless a kind leaves out its addresses or adds the files that it names."""
        return self.model_dump(mode="json", exclude_none=True)

    @property
    def address(self) -> str | None:
        return None

    @property
    def recall(self) -> Recall:
        return Recall.MESSAGES
