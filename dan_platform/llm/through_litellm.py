"""Reaches any provider through litellm, with its retries, logs and guesses switched off."""

import asyncio
import contextlib
import dataclasses
import io
import logging
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import httpx
import litellm
from litellm.constants import OPENAI_CHAT_COMPLETION_PARAMS
from litellm.types.utils import all_litellm_params

from dan_platform.config.endpoints import Endpoint, Price
from dan_platform.domain.enums import Fault
from dan_platform.domain.errors import InputError
from dan_platform.llm import failures
from dan_platform.llm.access import Access
from dan_platform.llm.calls import Outcome, Request
from dan_platform.llm.destinations import is_exempt_by_port_or_range
from dan_platform.llm.failures import CONNECT_SECONDS, failure, parse_object, read_http_error, refused_certificate
from dan_platform.llm.native_formats import as_chat
from dan_platform.llm.replies import read_completion
from dan_platform.llm.wiretap import STAND_IN_KEY, Detour, Exchange, content_of, listed_cost, watching

# At some level each of these, or a child of it, quotes the prompt, the reply or the key.
_TALKATIVE_LOGGERS = ("litellm", "openai", "httpx", "httpcore")
_AWS_HOSTS = (".amazonaws.com", ".amazonaws.com.cn", ".api.aws")  # there the machine's own role may sign
_SIGNS_OF_IAM = (
    *("AWS_ACCESS_KEY_ID", "AWS_PROFILE", "AWS_PROFILE_NAME", "AWS_SHARED_CREDENTIALS_FILE", "AWS_ROLE_ARN"),
    *("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "AWS_CONTAINER_CREDENTIALS_FULL_URI"),
)
_CLIENT_OPTIONS = ("base_url", "timeout", "extra_headers", "drop_params", "additional_drop_params")


class LitellmTransport:
    def __init__(self, model: str, endpoint: Endpoint, access: Access) -> None:
        _quieten()
        name, api_key = access.name, STAND_IN_KEY if access.tokens else access.api_key
        _require_provider(name, model, endpoint, api_key)
        base = endpoint.api_base
        self._detour = Detour(access.tls) if access.tls or (base and is_exempt_by_port_or_range(base)) else None
        self._endpoint, self._access = endpoint, access
        self._listed_price = None if endpoint.price else listed_price(model)
        self._verified: dict[str, float] | None = None
        self._route = {
            "model": model,
            "api_base": endpoint.api_base,
            # Left to itself, litellm would send the provider's own key to whatever api_base names.
            "api_key": api_key or (_stand_in_key(model, endpoint.api_base) if endpoint.api_base else None),
            "timeout": httpx.Timeout(endpoint.timeout, connect=CONNECT_SECONDS),
            "max_retries": 0,
            "allowed_openai_params": _untranslated_params(name, model, endpoint) or None,
        }

    async def send(self, request: Request) -> Outcome:
        translated, error = None, None
        to_verify = None if request.sampling() == self._verified else request
        access = self._access
        exchange = Exchange(to_verify, access.destinations, self._detour, access.key if access.tokens else None)
        with watching(exchange):
            try:
                async with asyncio.timeout(self._endpoint.timeout):
                    translated = await litellm.acompletion(
                        **self._route, **request.as_chat(), extra_headers=dict(access.headers) or None
                    )
            except Exception as raised:  # litellm's exceptions share no base class
                error = raised
        if exchange.refusal:
            raise exchange.refusal
        if exchange.to_verify is None:
            self._verified = request.sampling()
        if error and exchange.response is None:
            return _read_exception(error, exchange)
        return self._read(request, exchange.response, translated)

    def _read(self, request: Request, response: Any, translated: Any) -> Outcome:
        """The outcome, from the provider's own bytes wherever they can decide."""
        status, headers = (200, {}) if response is None else (response.status_code, response.headers)
        body = b"" if response is None else content_of(response)
        if len(body) > failures.LARGEST_BODY_BYTES:
            return failures.too_large()
        if status // 100 != 2:
            return read_http_error(status, headers, body, request)
        raw = parse_object(body) or {}
        chat = as_chat(raw, translated.model_dump(warnings=False) if translated and "choices" not in raw else None)
        outcome = read_completion(chat, self._endpoint.price, listed_cost(translated), request) if chat else None
        if outcome is None:
            return read_http_error(status, headers, body, request)
        if outcome.cost_usd is None and self._listed_price and outcome.input_tokens and outcome.output_tokens:
            outcome.cost_usd = self._listed_price.of(outcome.input_tokens, outcome.output_tokens)
        return outcome

    async def close(self) -> None:
        if self._detour:
            await self._detour.close()
        # Cached clients belong to this event loop, which is about to end.
        await litellm.close_litellm_async_clients()  # type: ignore[no-untyped-call]
        litellm.in_memory_llm_clients_cache.flush_cache()  # type: ignore[no-untyped-call]


def listed_price(model: str) -> Price | None:
    """The price in the list that litellm ships, if it has one."""
    _quieten()
    if (provider := _provider_of(model)) is None:
        return None
    # Not get_model_info, which asks some providers' servers.
    entry = litellm.model_cost.get(model) or litellm.model_cost.get(model.removeprefix(f"{provider}/")) or {}
    sent, received = (entry.get(f"{side}_cost_per_token") for side in ("input", "output"))
    if not (sent and received):
        return None
    cached = entry.get("cache_read_input_token_cost")
    return Price(input=sent * 1e6, output=received * 1e6, cached_input=cached and cached * 1e6)


def name_of_the_limit(openai_model: str) -> str:
    """The name under which litellm sends max_tokens, which OpenAI's reasoning models refuse."""
    _quieten()
    with contextlib.redirect_stdout(io.StringIO()):
        sent = litellm.get_optional_params(model=openai_model, custom_llm_provider="openai", max_tokens=1)
    return "max_completion_tokens" if "max_completion_tokens" in sent else "max_tokens"


def _quieten() -> None:
    litellm.suppress_debug_info = True
    litellm.drop_params = False  # it would remove a pinned temperature without a word
    litellm.modify_params = False  # and this would add turns of its own
    for name in [*_TALKATIVE_LOGGERS, *logging.root.manager.loggerDict]:
        if name.lower().startswith(_TALKATIVE_LOGGERS):
            logging.getLogger(name).setLevel(logging.CRITICAL + 1)  # which children made later inherit
            logging.getLogger(name).disabled = True


def _provider_of(model: str) -> str | None:
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            return litellm.get_llm_provider(model)[1]
    except Exception:
        return None


def _require_provider(name: str, model: str, endpoint: Endpoint, api_key: str | None) -> None:
    if model.startswith("ollama/"):
        cause = f"dan.yaml: {name}.model uses ollama/, for which litellm flattens the chat and hides a cut-off reply"
        raise InputError(cause, "write ollama_chat/ in its place; a version that has answered needs a new name too")
    if _provider_of(model) in (None, "aiohttp_openai"):  # that route's client is out of the wiretap's reach
        cause = f"dan.yaml: {name}.model names no provider that can be reached through litellm"
        raise InputError(cause, "write it as provider/model, such as openai/my-model")
    if api_key is None and endpoint.api_base is None:
        needs = litellm.validate_environment(model)
        keys = [variable for variable in needs["missing_keys"] if variable.endswith("API_KEY")]
        if keys and not needs["keys_in_environment"]:
            raise InputError(f"{name} has no API key", f"set {keys[0]}, or name a variable in api_key_env")


def _stand_in_key(model: str, api_base: str) -> str:
    """The key to give litellm when there is none. An empty one makes it sign with IAM keys, if the user has any."""
    if _provider_of(model) != "bedrock":
        return STAND_IN_KEY
    host = urlsplit(api_base).hostname or ""
    has_keys = any(map(os.environ.get, _SIGNS_OF_IAM)) or Path("~/.aws/credentials").expanduser().exists()
    return "" if has_keys or host.endswith(_AWS_HOSTS) else STAND_IN_KEY


def _untranslated_params(name: str, model: str, endpoint: Endpoint) -> list[str]:
    """The params that litellm would refuse for a model that it does not know."""
    if own := endpoint.params.keys() & {*all_litellm_params, *_CLIENT_OPTIONS}:  # mock_response would forge a reply
        cause = f"dan.yaml: {name}.params holds {min(own)}, which litellm would obey and not send"
        raise InputError(cause, "remove it, or put it under params.extra_body")
    known = litellm.get_supported_openai_params(model) or [] if endpoint.params else []
    return [key for key in endpoint.params if key in OPENAI_CHAT_COMPLETION_PARAMS and key not in known]


def _read_exception(error: Exception, exchange: Exchange) -> Outcome:
    """The fault of a call that got no response. The exceptions' types decide, since a message can echo the prompt."""
    chain = list(_causes(error))
    if refusal := next(filter(None, map(refused_certificate, chain)), None):
        return refusal
    kinds = " ".join(type(link).__name__ for link in chain)
    if exchange.dropped_setting or isinstance(error, litellm.UnsupportedParamsError):
        fault = Fault.UNSUPPORTED_SETTING
    elif any(kind in kinds for kind in ("ClientConnector", "ConnectionTimeout", "ConnectTimeout", "Proxy", "Refused")):
        fault = Fault.UNREACHABLE
    elif "Timeout" in kinds:
        fault = Fault.TIMEOUT
    elif isinstance(error, litellm.AuthenticationError):
        fault = Fault.UNAUTHORISED
    else:
        fault = Fault.BAD_RESPONSE
    outcome = failure(fault, "\n".join(f"{type(link).__name__}: {link}" for link in chain))
    return dataclasses.replace(outcome, refused_setting=exchange.dropped_setting)


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__
