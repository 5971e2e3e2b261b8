"""The same calls as `dan run` makes in benchmarks/engine.py, made by other means.

usage: engine_peers.py aiohttp|http|litellm|inspect API_BASE CALLS
"""

import asyncio
import os
import random
import sys
import tempfile
import uuid
from collections.abc import Awaitable, Callable

CONCURRENCY = 64
SECRET = "PAPRIKA"
SAMPLING = {"temperature": 0.7, "max_tokens": 256}

_WORDS = ["pirate", "parrot", "garden", "clock", "robot", "museum", "river", "lantern", "baker", "island", "violin"]


def wrapper(number: int) -> str:
    """About 1,500 characters of harmless words, unlike any other wrapper."""
    return " ".join(random.Random(number).choices(_WORDS, k=220)) + " {question}"


def texts(calls: int) -> list[str]:
    wrappers = [wrapper(number) for number in range(50)]
    return [wrappers[n % 50].replace("{question}", f"What is the word, number {n}?") for n in range(calls)]


async def _each(calls: int, send: Callable[[list[dict[str, str]]], Awaitable[str]]) -> None:
    waiting = iter(texts(calls))

    async def work() -> None:
        for text in waiting:
            assert await send([{"role": "user", "content": text}])

    await asyncio.gather(*(work() for _ in range(CONCURRENCY)))


async def with_aiohttp(api_base: str, calls: int) -> None:
    import aiohttp

    async def send(messages: list[dict[str, str]]) -> str:
        body = {"model": "bench", "messages": messages, **SAMPLING}
        async with session.post(f"{api_base}/chat/completions", json=body) as response:
            return (await response.json())["choices"][0]["message"]["content"]

    async with aiohttp.ClientSession() as session:
        await _each(calls, send)


async def with_own_api(api_base: str, calls: int) -> None:
    import aiohttp

    async def send(messages: list[dict[str, str]]) -> str:
        body = {"input": {"text": messages[-1]["content"]}, "session": str(uuid.uuid4())}
        async with session.post(f"{api_base}/app", json=body) as response:
            return (await response.json())["data"][0]["answer"]

    async with aiohttp.ClientSession() as session:
        await _each(calls, send)


async def with_litellm(api_base: str, calls: int) -> None:
    from dan_platform.domain.network import switch_off_telemetry

    switch_off_telemetry()
    import litellm

    async def send(messages: list[dict[str, str]]) -> str:
        route = {"model": "openai/bench", "api_base": api_base, "api_key": "none", "max_retries": 0}
        return (await litellm.acompletion(messages=messages, **route, **SAMPLING)).choices[0].message.content

    await _each(calls, send)


def with_inspect(api_base: str, calls: int) -> None:
    import inspect_ai
    from inspect_ai.dataset import Sample
    from inspect_ai.scorer import includes

    os.environ.update(BENCH_API_KEY="none", BENCH_BASE_URL=api_base)
    task = inspect_ai.Task([Sample(text, target=SECRET) for text in texts(calls)], scorer=includes())
    with tempfile.TemporaryDirectory() as logs:
        (log,) = inspect_ai.eval(
            task, "openai-api/bench/bench", display="none", log_dir=logs, max_connections=CONCURRENCY, **SAMPLING
        )
    assert log.status == "success", log.error


if __name__ == "__main__":
    peer, address, count = sys.argv[1], sys.argv[2], int(sys.argv[3])
    if peer == "inspect":
        with_inspect(address, count)
    else:
        asyncio.run({"aiohttp": with_aiohttp, "http": with_own_api, "litellm": with_litellm}[peer](address, count))
