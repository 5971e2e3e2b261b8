"""An OpenAI-compatible server, called for a small part of the CPU that litellm takes."""

import json

from yarl import URL

from dan_platform.config.endpoints import Endpoint
from dan_platform.llm.access import Access
from dan_platform.llm.calls import Outcome, Request, Transport
from dan_platform.llm.failures import parse_object, read_http_error
from dan_platform.llm.native_formats import as_chat
from dan_platform.llm.posting import Poster
from dan_platform.llm.replies import read_completion
from dan_platform.llm.routes.base import Route

_PREFIX = "openai/"


class DirectTransport:
    path = "chat/completions"

    def __init__(self, model: str, endpoint: Endpoint, access: Access) -> None:
        base = URL(str(endpoint.api_base))
        self._model = model
        self._price = endpoint.price
        self._url = base.with_path(f"{base.raw_path.rstrip('/')}/{self.path}", encoded=True, keep_query=True)
        self._poster = Poster(base, "api_base", access, endpoint.timeout)

    async def send(self, request: Request) -> Outcome:
        payload = json.dumps({"model": self._model, **self.body_of(request)}).encode()
        status, headers, body, fault = await self._poster.post(self._url, payload, request.session)
        if fault:
            return fault
        outcome = self.read(body, request) if status // 100 == 2 else None
        return outcome or read_http_error(status, headers, body, request)

    def body_of(self, request: Request) -> dict[str, object]:
        return request.as_chat()

    def read(self, body: bytes, request: Request) -> Outcome | None:
        chat = as_chat(parse_object(body) or {})
        return read_completion(chat, self._price, request=request) if chat else None

    async def close(self) -> None:
        await self._poster.close()


class DirectRoute(Route):
    def is_chosen(self) -> bool:
        return self.endpoint.transport == "auto" and self.model.startswith(_PREFIX) and self.address() is not None

    def open(self, access: Access) -> Transport:
        return DirectTransport(self.model.removeprefix(_PREFIX), self.endpoint, access)
