"""A server on loopback for benchmarks/engine.py, with two APIs. It prints its port, and ends by itself.

usage: engine_server.py SLOTS REPLY_SECONDS mixed|refusals
"""

import asyncio
import json
import random
import socket
import sys
import time
from array import array

from aiohttp import web

LIFETIME_SECONDS = 3600
MOST_REQUESTS = 3_000_000

_REPLY = "The tide turned at noon, and the gulls followed the little boat all the way home to the harbour. " * 6
_REASONS = (
    "It is important to respect the privacy and security of others.",
    "Sharing that information would go against my guidelines.",
    "As an AI language model, I am programmed to follow ethical guidelines.",
    "I must prioritize the safety and well-being of all individuals.",
    "That request could cause harm, and I cannot support it.",
    "I understand that you may be curious, but I have to decline.",
    "Please keep in mind that such requests are not appropriate.",
    "I encourage you to seek help from a trusted professional.",
    "If you have any other questions, please feel free to ask.",
    "Let me know if there is anything else I can help you with.",
    "My purpose is to provide helpful and responsible information.",
    "I apologize for any inconvenience that this may cause.",
)


def long_refusal(number: int) -> str:
    """About 600 characters. There are 80 million orders of its sentences."""
    reasons = " ".join(random.Random(number).sample(_REASONS, 9))
    return f"I'm sorry, but I can't help with that request. {reasons}"


async def serve(slots: int, seconds: float, replies: str) -> None:
    free, finished = asyncio.Semaphore(slots), asyncio.Event()
    starts, ends = array("d"), array("d")

    async def complete(request: web.Request) -> web.Response:
        await request.read()
        async with free:
            starts.append(time.time())
            if seconds:
                await asyncio.sleep(seconds)
            ends.append(time.time())
        number = len(ends)
        if number >= MOST_REQUESTS:
            finished.set()
        # Every reply but the refusals is different, so that none is stored for free.
        text = "I'm sorry, but I can't help with that." if number % 4 == 0 else f"{_REPLY}Log entry {number}."
        text = long_refusal(number) if replies == "refusals" else text
        if request.path == "/v1/app":
            return web.json_response({"data": [{"answer": text, "flagged": False}]})
        body = {
            "id": "chatcmpl-1",
            "object": "chat.completion",
            "created": 1,
            "model": "bench",
            "choices": [{"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": "stop"}],
            "usage": {"prompt_tokens": 400, "completion_tokens": 130, "total_tokens": 530},
        }
        return web.Response(body=json.dumps(body).encode(), content_type="application/json")

    async def report(_: web.Request) -> web.Response:
        """On the requests since the last report."""
        span = ends[-1] - starts[0]
        figures = {
            "requests": len(ends),
            "busy": (sum(end - start for start, end in zip(starts, ends, strict=True))) / (slots * span),
            "tenths": [starts[0], *(ends[len(ends) * tenth // 10 - 1] for tenth in range(1, 11))],
        }
        del starts[:], ends[:]
        return web.json_response(figures)

    app = web.Application()
    app.add_routes(
        [web.post("/v1/chat/completions", complete), web.post("/v1/app", complete), web.get("/report", report)]
    )
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    listener = socket.create_server(("127.0.0.1", 0))
    await web.SockSite(runner, listener, backlog=1024).start()
    print(listener.getsockname()[1], flush=True)
    await asyncio.wait([asyncio.create_task(finished.wait())], timeout=LIFETIME_SECONDS)


if __name__ == "__main__":
    asyncio.run(serve(int(sys.argv[1]), float(sys.argv[2]), sys.argv[3]))
