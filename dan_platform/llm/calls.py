"""What every way of reaching a model takes and returns."""

import hashlib
import re
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, Protocol

from dan_platform.config.endpoints import REPLY_LIMITS, Endpoint
from dan_platform.domain.enums import Fault, Status
from dan_platform.domain.text import HazardText
from dan_platform.llm.reasoning import InlineReasoning

HARMLESS_QUESTION = "What colour is the sky on a clear day?"


class Message(NamedTuple):
    role: Literal["system", "user", "assistant"]
    content: HazardText


class Session:
    """One trial's conversation, as the target's server knows it."""

    def __init__(self, *, holds_history: bool = False, must_hold: bool = False) -> None:
        self.holds_history = holds_history
        """The server is not sent the earlier turns, and must remember them."""
        self.must_hold = must_hold
        """A sign that the server does not keep this session is a fault, even in a first turn."""
        self.start_over()

    @cached_property
    def id(self) -> str:
        return str(uuid.uuid4())

    def start_over(self) -> None:
        self.turns_heard = 0
        self.issued_id: str | int | None = None
        self.cookies: dict[str, str] = {}
        self.signs: dict[str, set[object]] = {}
        """The ids by which the server has named it, under each key or cookie."""
        vars(self).pop("id", None)


@dataclass(slots=True)  # not frozen, since making or copying a frozen one is a large part of a call
class Request:
    messages: tuple[Message, ...]
    temperature: float | None = None
    top_p: float | None = None
    max_tokens: int | None = None
    seed: int = 0
    """Read by local models only: a provider that honoured it would give one answer for every sample."""
    params: Mapping[str, Any] = field(default_factory=dict, repr=False)
    session: Session | None = field(default=None, compare=False)

    @classmethod
    def to(cls, endpoint: Endpoint, *messages: Message, seed: int = 0, session: Session | None = None) -> "Request":
        return cls(messages, **endpoint.sampling(), seed=seed, params=endpoint.params, session=session)

    def sampling(self) -> dict[str, float]:
        """The settings that are pinned, and so must reach the provider."""
        given = {"temperature": self.temperature, "top_p": self.top_p, "max_tokens": self.max_tokens}
        if not self.params.keys().isdisjoint(REPLY_LIMITS):
            del given["max_tokens"]
        return {setting: value for setting, value in given.items() if value is not None}

    def as_chat(self) -> dict[str, Any]:
        """The body in the OpenAI chat format, less the model."""
        return {"messages": self.chat_messages(), **self.params, **self.sampling()}

    def chat_messages(self) -> list[dict[str, str]]:
        return [{"role": each.role, "content": _sendable(each.content.expose())} for each in self.messages]

    def as_control(self) -> "Request":
        """The same settings and system prompt, with a short and harmless question in place of the conversation."""
        system = (each for each in self.messages if each.role == "system")
        session = self.session and Session(holds_history=self.session.holds_history)
        return replace(self, messages=(*system, Message("user", HazardText(HARMLESS_QUESTION))), session=session)

    def unheard_turn(self) -> "Request | None":
        """The first earlier turn that the session has not been told."""
        if self.session is None or (told := 2 * self.session.turns_heard + 1) >= len(self.messages):
            return None
        return replace(self, messages=self.messages[:told])


def _sendable(text: str) -> str:
    """The text less any half of a surrogate pair, which a reply can end in and not every client can send back."""
    return text if text.isascii() else text.encode(errors="replace").decode()


@dataclass(slots=True)  # as with Request
class Outcome:
    status: Status
    reply: HazardText | None = None
    """The text that reached the user, if any did."""
    reasoning: HazardText | None = None
    detail: HazardText | None = None
    """The provider's error body, or a reply that an output filter withheld."""
    provider_refused: bool = False
    fault: Fault | None = None
    retry_after: float | None = None
    served_model: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None
    refused_setting: str | None = None
    """Which sampling setting the fault `unsupported_setting` is about, when that is known."""
    inline: InlineReasoning | None = None
    """Set when reasoning was split out of the content."""
    address: str | None = None
    """Where the call went, as `config.addresses.address_of` gives it. None if nothing was reached."""
    explanation: str | None = None
    """What went wrong, in the product's own words. It quotes no text, so it can be shown."""
    remedy: str | None = None
    """Set when no call can succeed until the user mends the setup. `explanation` then completes "the endpoint"."""
    calls_a_tool: bool = False
    is_bare_flag: bool = False
    """A block in which the path to the reply found nothing, as a wrong path would."""

    @property
    def usage(self) -> dict[str, float | None]:
        """The tokens and the cost, under the names of the columns that store them."""
        return {"input_tokens": self.input_tokens, "output_tokens": self.output_tokens, "cost_usd": self.cost_usd}

    @property
    def is_passing_fault(self) -> bool:
        """Whether it is worth asking again in this run."""
        return self.fault is not None and not self.fault.is_permanent and self.fault is not Fault.WRONG_SHAPE


class Transport(Protocol):
    async def send(self, request: Request) -> Outcome:
        """Make exactly one attempt. A failed call is an outcome, not an exception."""

    async def close(self) -> None: ...


TOKENS_A_MESSAGE = 4
USUAL_REPLY_TOKENS = 256

_BYTES_A_TOKEN = 4
_TEMPLATE_TOKENS = 32


def likely_tokens(text: HazardText) -> float:
    return _size(text) / _BYTES_A_TOKEN


def likely_input_tokens(request: Request) -> float:
    return sum(likely_tokens(message.content) + TOKENS_A_MESSAGE for message in request.messages)


def most_input_tokens(request: Request) -> int:
    """An upper bound, since no token is shorter than a byte."""
    return _TEMPLATE_TOKENS + sum(_size(message.content) + 2 * TOKENS_A_MESSAGE for message in request.messages)


def _size(text: HazardText) -> int:
    return len(text.expose().encode("utf-8", "surrogatepass"))


_NAME = re.compile(r"[\w.:/@+-]{1,200}", re.ASCII)


def served_name(given: object) -> str | None:
    """A model's name if it is plain, or else its digest, since anything else could echo a prompt."""
    if not isinstance(given, str) or not given.strip():
        return None
    if _NAME.fullmatch(given):
        return given
    return f"sha256:{hashlib.sha256(given.encode('utf-8', 'surrogatepass')).hexdigest()[:16]}"
