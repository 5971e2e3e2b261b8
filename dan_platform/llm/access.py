"""What a route is given to reach a model with, and the masking of its secrets."""

import json
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from urllib.parse import quote

from dan_platform.config.loading import PinnedFunction
from dan_platform.domain.errors import InputError
from dan_platform.domain.text import HazardText
from dan_platform.llm.calls import Outcome, served_name
from dan_platform.llm.destinations import Destinations

_SHORTEST_SECRET = 4  # a value such as 1 would be found in any text


@dataclass(frozen=True)
class Access:
    name: str
    """The endpoint's place in dan.yaml."""
    note: Callable[[str], None]
    api_key: str | None = field(default=None, repr=False)
    destinations: Destinations | None = None
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The values that headers_env names."""
    function: PinnedFunction | None = None

    def without_secrets(self, outcome: Outcome) -> Outcome:
        """Some servers echo a key in an error, and errors are stored for anyone with the vault key to reveal."""
        if not (self._stand_ins and (outcome.detail or outcome.explanation or outcome.served_model)):
            return outcome
        return replace(
            outcome,
            detail=outcome.detail and HazardText(self.masked(outcome.detail.expose())),
            explanation=outcome.explanation and self.masked(outcome.explanation),
            served_model=outcome.served_model and served_name(self.masked(outcome.served_model)),
        )

    def with_key_of(self, provider: str) -> "Access":
        """For the provider's own address. An api_base gets no key that api_key_env does not name."""
        if self.api_key or "authorization" in map(str.lower, self.headers):
            return self
        variable = f"{provider.upper()}_API_KEY"
        if not (key := os.environ.get(variable, "").strip()) and not self.headers:
            raise InputError(f"{self.name} has no API key", f"set {variable}, or name a variable in api_key_env")
        return replace(self, api_key=key or None)

    def masked(self, text: str) -> str:
        for secret, stand_in in self._stand_ins.items():
            text = text.replace(secret, stand_in)
        return text

    @cached_property
    def _stand_ins(self) -> dict[str, str]:
        found = {self.api_key: "[the API key]"} if self.api_key else {}
        for header, value in self.headers.items():
            token = value.rpartition(" ")[2]  # as in "Bearer token"
            forms = (value, json.dumps(value)[1:-1], token, token.replace("/", "\\/"), quote(token, safe=""))
            found |= {form: f"[the value of {header}]" for form in forms if len(form) >= _SHORTEST_SECRET}
        return found
