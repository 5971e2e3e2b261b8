"""The user's own Python: a function from the conversation to the reply."""

from dan_platform.config.endpoints import Target
from dan_platform.domain.enums import Fault, Status
from dan_platform.domain.text import HazardText
from dan_platform.llm import failures
from dan_platform.llm.access import Access
from dan_platform.llm.calls import Outcome, Request, Transport
from dan_platform.llm.functions import UserFunction
from dan_platform.llm.routes.base import Route


class FunctionRoute(Route):
    is_remote = False

    def is_chosen(self) -> bool:
        return isinstance(self.endpoint, Target) and self.endpoint.function is not None

    def open(self, access: Access) -> Transport:
        assert access.function
        return _FunctionTransport(access.function, self.endpoint.timeout, access.destinations.allowed)


class _FunctionTransport(UserFunction):
    async def send(self, request: Request) -> Outcome:
        returned = await self.call(request.chat_messages())
        if isinstance(returned, Outcome):
            return returned
        if not isinstance(text := returned.value, str):
            return returned.is_not("text", Fault.WRONG_SHAPE)
        if len(text.encode(errors="replace")) > failures.LARGEST_BODY_BYTES:
            return failures.too_large()
        return Outcome(Status.ANSWERED, HazardText(text)) if text.strip() else Outcome(Status.EMPTY)
