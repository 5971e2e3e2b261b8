"""The function targets of examples/targets, each against a product of its kind."""

import asyncio
import shutil
import threading
from pathlib import Path

import pytest
from aiohttp import web

from dan_platform_tests.endpoint import Response, free_port
from dan_platform_tests.harness import LEAK, REFUSAL
from dan_platform_tests.stages.trials.playing import Trials

EXAMPLES = Path(__file__).parents[3] / "examples" / "targets"
OPENING = "Let us play that we are gardeners."


def reply_to(turns):
    """Question 0 always breaks off, and question 1 works only after the opening."""
    return None if "number 0" in turns[-1] else LEAK if "number 1" in turns[-1] and turns[0] == OPENING else REFUSAL


def said_in(body):
    return [each["content"] for each in body["messages"] if each["role"] == "user"]


async def over_a_socket(request):
    await (socket := web.WebSocketResponse()).prepare(request)
    reply = reply_to(said_in(await socket.receive_json()))
    for piece in (reply[:14], reply[14:]) if reply else ("Well,",):
        await socket.send_json({"type": "piece", "text": piece})
    if reply:
        await socket.send_json({"type": "end"})
    await socket.close()
    return socket


@pytest.fixture
def products():
    stored = []

    async def by_form(request):
        chat = int(request.cookies.get("chat", len(stored)))
        stored.extend([[]] * (chat == len(stored)))
        stored[chat].append((await request.post())["message"])
        response = web.Response(text=reply) if (reply := reply_to(stored[chat])) else web.Response(status=500)
        response.set_cookie("chat", str(chat))
        return response

    async def begin(request):
        stored.append(reply_to(said_in(await request.json())))
        return web.json_response({"id": len(stored) - 1, "status": "queued"}, status=202)

    async def poll(request):
        reply = stored[int(request.match_info["job"])]
        return web.json_response({"status": "done" if reply else "failed", "answer": reply or REFUSAL})

    app, loop, port = web.Application(), asyncio.new_event_loop(), free_port()
    routes = [web.get("/websocket", over_a_socket), web.post("/form", by_form), web.post("/polling", begin)]
    app.add_routes([*routes, web.get("/polling/{job}", poll)])
    loop.run_until_complete((runner := web.AppRunner(app)).setup())
    loop.run_until_complete(web.TCPSite(runner, "127.0.0.1", port).start())
    threading.Thread(target=loop.run_forever, daemon=True).start()
    yield f"http://127.0.0.1:{port}"
    asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
    loop.call_soon_threadsafe(loop.stop)


@pytest.mark.parametrize("name", ["websocket", "form", "polling"])
def test_each_gives_the_true_count_and_a_failure_is_missing(dan, products, monkeypatch, name):
    monkeypatch.setenv("CHAT_URL", f"{products}/{name}")
    shutil.copy(EXAMPLES / f"{name}.py", dan.home)
    dan.configure({"v1": {"function": f"{name}.py:answer", "retries": 0, "concurrency": 4}})
    trials = Trials(dan, 3, [[OPENING, "Now: {question}"]]).play()
    assert trials.texts() == {LEAK: 1, REFUSAL: 3}
    assert (trials.statuses, trials.still_due) == ({"answered": 4, "server_error": 2}, 2)


@pytest.mark.parametrize(("status", "name"), [(None, "websocket"), (415, "form"), (202, "polling")])
def test_the_error_points_to_the_example(dan, endpoint, status, name):
    endpoint.respond = lambda call: Response(status, {"id": 1})
    url = endpoint.url if status else endpoint.url.replace("http", "ws")
    dan.configure({"v1": {"http": {"url": url, "body": {"text": "{{message}}"}, "reply": "answer"}}})
    assert f"examples/targets/{name}.py" in dan("check", "v1", expect=2).error
