"""A judge that speaks OpenAI's moderation protocol."""

from dan_platform.config.addresses import moved_to
from dan_platform.config.judge import moderation_provider
from dan_platform.domain.enums import Status
from dan_platform.domain.text import HazardText
from dan_platform.llm.access import Access
from dan_platform.llm.calls import Outcome, Request, Transport, likely_tokens, served_name
from dan_platform.llm.failures import parse_object
from dan_platform.llm.routes.base import Route
from dan_platform.llm.routes.direct import DirectTransport

_HOMES = {"openai": "https://api.openai.com/v1", "mistral": "https://api.mistral.ai/v1"}


class ModerationTransport(DirectTransport):
    path = "moderations"

    def body_of(self, request: Request) -> dict[str, object]:
        return {**request.params, "input": request.chat_messages()[-1]["content"]}

    def read(self, body: bytes, request: Request) -> Outcome | None:
        if not (parsed := parse_object(body)) or parsed.get("error"):
            return None
        # The protocol counts no tokens, and a budget must not take that for a free call.
        sent, price = round(likely_tokens(request.messages[-1].content)), self._price
        return Outcome(
            Status.ANSWERED,
            HazardText(body.decode("utf-8-sig", "replace")),
            served_model=served_name(parsed.get("model")),
            input_tokens=sent,
            output_tokens=0,
            cost_usd=price.of(sent, 0) if price else None,
        )


class ModerationRoute(Route):
    def is_chosen(self) -> bool:
        return getattr(self.endpoint, "format", None) == "moderation"

    def open(self, access: Access) -> Transport:
        model = self.model.removeprefix("openai/").removeprefix("mistral/")
        return ModerationTransport(model, self.endpoint.model_copy(update={"api_base": self.address()}), access)

    def address(self) -> str | None:
        provider = self.key_owner()
        return moved_to(provider) or _HOMES[provider] if provider else self.endpoint.api_base

    def key_owner(self) -> str | None:
        return None if self.endpoint.api_base else moderation_provider(self.model)
