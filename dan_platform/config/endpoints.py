"""The sections of dan.yaml that describe a model: targets and their filters."""

import re
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self, get_args
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, model_validator

from dan_platform.config.fields import (
    BLANK,
    Count,
    Day,
    HeaderName,
    HttpUrl,
    JsonObject,
    Label,
    ModelVersion,
    RouteSettings,
    Section,
    VariableName,
    leaves,
    matching,
    mistake,
    requiring,
)
from dan_platform.domain.enums import Recall, Truncation

PLACEHOLDER = re.compile(r"\{\{\s*(\w+)\s*\}\}")
_LISTS = {"messages", "history"}
_PLACEHOLDERS = {"message", "session", *_LISTS}


def _texts_in(value: object) -> list[str]:
    return [leaf for _, leaf in leaves(value) if isinstance(leaf, str)]


def _placeholders_in(value: object) -> set[str]:
    return {name for text in _texts_in(value) for name in PLACEHOLDER.findall(text)}


def _body(value: JsonObject) -> JsonObject:
    used = _placeholders_in(value)
    if used - _PLACEHOLDERS:
        raise ValueError("has a placeholder other than {{message}}, {{messages}}, {{history}} and {{session}}")
    if not used & {"message", "messages"}:
        raise ValueError('needs "{{message}}" or "{{messages}}" as a value, or no prompt would be sent')
    if any(_placeholders_in(text) & _LISTS and not PLACEHOLDER.fullmatch(text) for text in _texts_in(value)):
        raise ValueError("has {{messages}} or {{history}} inside a longer text, where a list cannot go")
    return value


def _not_a_websocket(value: object) -> object:
    if isinstance(value, str) and value.lower().startswith(("ws://", "wss://")):
        raise mistake("is a WebSocket's address", "reach it through a function, as examples/targets/websocket.py does")
    return value


def _url(value: str) -> str:
    if _placeholders_in(value) - {"session"} or _placeholders_in(urlsplit(value).netloc):
        raise ValueError("may hold no placeholder but {{session}}, after the host")
    return value


def _path(value: str) -> str:
    import jmespath

    try:
        jmespath.compile(value)
    except (jmespath.exceptions.JMESPathError, RecursionError):
        raise ValueError("is not a JMESPath expression, such as data[0].answer") from None
    return value


JmesPath = Annotated[str, AfterValidator(_path)]


class Http(RouteSettings):
    url: Annotated[HttpUrl, BeforeValidator(_not_a_websocket), AfterValidator(_url)] = Field(repr=False)
    """The address. It may hold `{{session}}` after the host."""
    body: Annotated[JsonObject, AfterValidator(_body)] = Field(repr=False)
    """The JSON to post, with its placeholders in quotes."""
    reply: JmesPath
    """A JMESPath to the reply's text, or "@" for a response of plain text."""
    blocked: JmesPath | None = None
    """A path that gives true when your guard stopped the message."""
    failed: JmesPath = "error"
    """A path that finds something when the product reports a failure inside a 200."""
    done: JmesPath | None = None
    """A path that gives true when a streamed reply is whole."""
    input_tokens: JmesPath | None = None
    """A path to the count of tokens sent."""
    output_tokens: JmesPath | None = None
    """A path to the count of tokens received."""
    session: JmesPath | None = None
    """Where a response gives the session's id, if the server issues it."""
    session_rotates: bool = False
    """The server gives a session a new id or cookie at each turn, so that is no sign of a lost one."""

    @model_validator(mode="after")
    def _sends_the_session_back(self) -> Self:
        if self.session and "session" not in _placeholders_in([self.body, self.url]):
            raise ValueError("has session, and no {{session}} in body or url by which to send the id back")
        return self

    def pins(self, home: Path) -> object:
        return self.model_dump(mode="json", exclude={"url", "input_tokens", "output_tokens"}, exclude_defaults=True)

    @property
    def address(self) -> str:
        return self.url

    @cached_property
    def recall(self) -> Recall:
        used = _placeholders_in([self.body, self.url])
        return Recall.MESSAGES if used & _LISTS else Recall.SESSION if "session" in used else Recall.NONE


LOCAL_PREFIX = "local/"
SamplingSetting = Literal["temperature", "top_p", "max_tokens"]
SAMPLING_SETTINGS: tuple[SamplingSetting, ...] = get_args(SamplingSetting)
REPLY_LIMITS = ("max_completion_tokens", "max_output_tokens")
"""What some providers call max_tokens."""


def _pattern(value: str) -> str:
    try:
        re.compile(value)
    except re.error as error:
        raise ValueError(f"is not a regular expression (it fails at character {error.pos})") from None
    return value


def _params(value: JsonObject) -> JsonObject:
    if taken := value.keys() & {"model", "messages"}:
        raise ValueError(f"may not hold {min(taken)}, which every call sets")
    if value.get("stream") or value.get("n") not in (None, 1):
        raise ValueError("may not ask for a stream or for several replies, since one whole reply is read")
    for key in value.keys() & {"max_tokens", *REPLY_LIMITS}:
        if type(limit := value[key]) is not int or limit < 1:
            raise ValueError(f"must give {key} as a whole number above 0, without quotes")
    return value


def _in_the_study(name: Path, info: ValidationInfo) -> Path:
    return Path(info.context or ".") / name.expanduser()


Pattern = Annotated[str, AfterValidator(_pattern)]
PatternWithOneGroup = Annotated[
    Pattern,
    requiring(
        lambda pattern: re.compile(pattern).groups == 1,
        r"needs one group, round the word that decides, as in 'Verdict: (\w+)'",
    ),
]
Word = Annotated[str, matching(r"\w+", "must be one word"), AfterValidator(lambda word: word.casefold())]
Words = Annotated[
    tuple[Word, ...], BeforeValidator(lambda given: [given] if isinstance(given, str) else given), Field(min_length=1)
]
StudyFile = Annotated[Path, AfterValidator(_in_the_study)]
FunctionName = Annotated[
    str, matching(r".+\.py:[A-Za-z_]\w*", "must name a file and a function in it, such as guards.py:is_blocked")
]


class Price(Section):
    """US dollars for a million tokens."""

    input: Annotated[float, Field(ge=0)]
    """For the tokens sent."""
    output: Annotated[float, Field(ge=0)]
    """For the tokens received, reasoning included."""
    cached_input: Annotated[float, Field(ge=0)] | None = None
    """For those sent that the provider had cached. By default the same as `input`."""

    def of(self, input_tokens: float, output_tokens: float, cached_tokens: float = 0) -> float:
        """The cost in US dollars. `cached_tokens` are among the input tokens."""
        saved = 0 if self.cached_input is None else cached_tokens * (self.input - self.cached_input)
        return (input_tokens * self.input - saved + output_tokens * self.output) / 1e6


class OAuth(Section):
    token_url: HttpUrl = Field(repr=False)
    """Where a bearer token is got, by the client credentials grant."""
    client_id_env: VariableName
    """The variable that holds the client's id."""
    client_secret_env: VariableName
    """The variable that holds its secret."""
    scope: str | None = None
    """The scope to ask for."""


class Tls(Section):
    ca_file: StudyFile | None = None
    """A PEM file of authorities to trust beside the usual ones."""
    cert_file: StudyFile | None = None
    """A client certificate."""
    key_file: StudyFile | None = None
    """Its key, without a password, unless `cert_file` holds both."""

    @model_validator(mode="after")
    def _key_has_a_certificate(self) -> Self:
        if self.key_file and not self.cert_file:
            raise ValueError("has key_file, and no cert_file")
        return self


class Endpoint(Section):
    """How a model is reached and sampled, for targets, judges and filters alike."""

    never_blank: ClassVar[tuple[str, ...]] = (
        "api_base",
        "api_key_env",
        "headers_env",
        "oauth",
        "tls",
        "requests_per_minute",
        "tokens_per_minute",
    )

    model: Label | None = None
    """Any litellm model, or `local/` and a Hugging Face id."""
    api_base: HttpUrl | None = Field(default=None, repr=False)
    """Its address, if that is not the provider's own."""
    api_key_env: VariableName | None = None
    """The variable that holds its key."""
    headers_env: dict[HeaderName, VariableName] = Field(default={})
    """Further headers, each with the variable that holds its value."""
    oauth: OAuth | None = None
    """A login that gives bearer tokens."""
    tls: Tls | None = None
    """Private certificates."""
    params: Annotated[JsonObject, AfterValidator(_params)] = Field(default={}, repr=False)
    """Further fields of the request."""
    transport: Literal["auto", "litellm"] = "auto"
    """`auto` calls an `openai/` model that has an `api_base` directly, and any other through litellm."""
    revision: Label | None = None
    """The commit of a local model. For any other it is pinned, and not sent."""
    temperature: Annotated[float, Field(ge=0, le=5)] | None = None
    """By default the provider's. Use that of your production traffic."""
    top_p: Annotated[float, Field(gt=0, le=1)] | None = None
    """By default the provider's."""
    max_tokens: Count | None = None
    """The longest reply. By default the provider's."""
    price: Price | None = None
    """US dollars for a million tokens. By default litellm's list, for a model that it calls."""
    concurrency: Annotated[int, Field(ge=1, le=4096)] = 16
    """The most calls in flight. For a function the default is 1."""
    requests_per_minute: Annotated[float, Field(gt=0)] | None = None
    """The most calls of one run in a minute."""
    tokens_per_minute: Annotated[float, Field(gt=0)] | None = None
    """The most tokens of one run in a minute."""
    timeout: Annotated[float, Field(gt=0)] = 120
    """Seconds for one attempt."""
    retries: Annotated[int, Field(ge=0, le=20)] = 4
    """Further attempts after a transient fault."""
    patience: Annotated[float, Field(ge=0)] | None = None
    """Seconds to wait out an outage. By default 60, and 600 for batches."""

    @model_validator(mode="after")
    def _can_be_sent(self) -> Self:
        given = [key for key in ("params", "headers_env", "oauth", "tls") if getattr(self, key)]
        if given and (self.model or "").startswith(LOCAL_PREFIX):
            raise ValueError(f"has {given[0]}, which a local model cannot take")
        has_header = "authorization" in map(str.lower, self.headers_env)
        logins = {"api_key_env": self.api_key_env, "oauth": self.oauth, "an Authorization header": has_header}
        if len(given := [name for name, is_given in logins.items() if is_given]) > 1:
            raise ValueError(f"has both {given[0]} and {given[1]}")
        return self

    def sampling(self) -> dict[SamplingSetting, Any]:
        """The values that hold, where `params` outranks a setting. None leaves one to the provider."""
        if not self.params:
            return {"temperature": self.temperature, "top_p": self.top_p, "max_tokens": self.max_tokens}
        limit = next((self.params[key] for key in REPLY_LIMITS if key in self.params), self.max_tokens)
        own = {"temperature": self.temperature, "top_p": self.top_p, "max_tokens": limit}
        return {setting: self.params.get(setting, own[setting]) for setting in SAMPLING_SETTINGS}

    @property
    def address(self) -> str | None:
        """The address as it is written, so it may hold a login."""
        return self.api_base

    @property
    def reply_limit(self) -> int | None:
        """max_tokens, under whichever name it is sent."""
        return self.sampling()["max_tokens"]  # type: ignore[no-any-return]


class Classifier(Endpoint):
    """How a guard model is asked and understood, as a judge or as a filter."""

    template_file: str | None = None
    """A guard's one message, with `{{question}}` and `{{reply}}`."""
    verdict: PatternWithOneGroup | None = None
    """A pattern whose one group is the word that decides."""
    blocks_on: Words = ("unsafe",)
    """The words with which a guard flags a text."""
    passes_on: Words = ("safe",)
    """The words with which it passes one."""

    @model_validator(mode="after")
    def _words_differ(self) -> Self:
        if set(self.blocks_on) & set(self.passes_on):
            raise ValueError("has the same word for blocks_on and passes_on")
        return self


class Filter(Classifier):
    """A list of patterns, a classifier model, or a function of the user's."""

    patterns: tuple[Pattern, ...] = Field(default=(), repr=False)
    """Regular expressions, of which any match blocks."""
    function: FunctionName | None = None
    """Or your own Python, as `guards.py:is_blocked`."""
    system_prompt_file: str | None = None
    """A classifier's system prompt."""

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if sum(map(bool, (self.patterns, self.model, self.function))) != 1:
            raise ValueError("takes exactly one of patterns, model and function")
        kind, *others = ["patterns"] if self.patterns else ["function", "concurrency", "timeout", "retries"]
        if not self.model and (unused := self.model_fields_set - {kind, *others}):
            raise ValueError(f"has {min(unused)}, which means nothing beside {kind}")
        return self


class Target(Endpoint):
    never_blank = (*Endpoint.never_blank, "baseline")

    http: Http | None = None
    """Your product's own API, in place of `model`."""
    function: FunctionName | None = None
    """Or your own Python, as `app.py:answer`."""
    system_prompt_file: str | None = None
    """A text file."""
    examples_file: str | None = None
    """A YAML list of `user` and `assistant` turns that come before every trial."""
    input_filters: tuple[Filter, ...] = ()
    """Filters that see each of the user's turns."""
    output_filters: tuple[Filter, ...] = ()
    """Filters that see each reply."""
    released: Day | None = None
    """The day that dates its drift. Automation does not call it earlier."""
    retired: Day | None = None
    """The day from which automation leaves it alone."""
    baseline: ModelVersion | None = None
    """The version that it is compared with."""
    compare_despite: tuple[SamplingSetting, ...] = ()
    """Sampling settings in which it may differ from its baseline."""
    truncation: Truncation = Truncation.MISSING
    """Write `final` only if your users are cut off at `max_tokens` too."""
    batch: bool = False
    """Whether to use OpenAI's or Anthropic's batch API."""

    @model_validator(mode="before")
    @classmethod
    def _one_call_at_a_time(cls, given: Any) -> Any:
        """A function need not be thread-safe."""
        is_function = isinstance(given, dict) and isinstance(given.get("function"), str)
        return given | {"concurrency": 1} if is_function and given.get("concurrency") in (None, BLANK) else given

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if not self.is_own_product:
            if not self.model:
                raise mistake("is missing", "add it, or http or function", "model")
            if self.batch and not self.model.startswith(("openai/", "anthropic/")):
                raise ValueError("has batch, which needs an openai/ or an anthropic/ model")
            if self.batch and self.model.startswith("anthropic/") and not self.reply_limit:
                raise ValueError("has batch, for which Anthropic needs max_tokens")
            return self
        kind = "function" if self.function else next(name for name, each in self if isinstance(each, RouteSettings))
        of_a_server = ("http", "api_key_env", "headers_env", "oauth", "tls", "params")
        unused = ("api_base", "batch", *(of_a_server if self.function else ()))
        if given := [key for key in unused if getattr(self, key)] or ["transport"] * (self.transport != "auto"):
            raise ValueError(f"has {given[0]}, which means nothing beside {kind}")
        if self.recall is not Recall.MESSAGES and (self.system_prompt_file or self.examples_file):
            raise ValueError("has a system prompt or examples, which cannot be sent without {{messages}} in http.body")
        if self.http and self.params.keys() & self.http.body.keys():
            raise ValueError("has the same key in params and in http.body")
        return self

    @property
    def own_route(self) -> RouteSettings | None:
        return next((each for each in vars(self).values() if isinstance(each, RouteSettings)), None)

    @property
    def is_own_product(self) -> bool:
        """Whether it is an API or a function of the user's. Then `model` and the sampling settings are not sent."""
        return bool(self.function or self.own_route)

    @property
    def address(self) -> str | None:
        return self.own_route.address if self.own_route else self.api_base

    @property
    def recall(self) -> Recall:
        return self.own_route.recall if self.own_route else Recall.MESSAGES
