"""Serves the page on loopback. Every address starts with a secret token, so no cookie is needed."""

import asyncio
import hmac
import logging
import secrets
import signal
from collections.abc import Callable
from pathlib import Path
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler

from dan_platform.domain.errors import InputError
from dan_platform.domain.network import HOST, listen
from dan_platform.review.desk import Desk, NameInUseError
from dan_platform.review.failures import Failures
from dan_platform.review.queues import OvertakenError
from dan_platform.vault.boundary import contain

_PAGE = Path(__file__).with_name("page")
_FILES = ("review.js", "failures.js", "texts.js", "review.css")
_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css"}
_STATUSES: dict[type, int] = {NameInUseError: 409, OvertakenError: 410}
_FORBIDDEN = "this address is wrong or out of date; dan review prints a new one each time that it starts"
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; base-uri 'none';"
        " form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class _PageServer:
    def __init__(self, home: Path, page: str, *routes: web.RouteDef) -> None:
        self._home, self._page, self._routes = home, page, routes
        self._token = secrets.token_urlsafe(24)
        self._hosts: tuple[str, ...] = ()
        self._finished = asyncio.Event()

    def serve(self, port: int, when_ready: Callable[[str], None]) -> None:
        """Returns on Ctrl-C, or when the last rater presses Finish. Port 0 takes any free one."""
        asyncio.run(self._serve(port, when_ready))

    async def _serve(self, port: int, when_ready: Callable[[str], None]) -> None:
        app = web.Application(middlewares=[self._guard], client_max_size=4096)
        app.add_routes(self._routes)
        app.router.add_get("/{token}", self._with_slash)
        app.router.add_get("/{token}/{file:[a-z.]*}", self._file)
        logging.getLogger("aiohttp.server").disabled = True  # it prints the traceback of a malformed request
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=2)
        with listen(port) as socket:
            port = socket.getsockname()[1]
            self._hosts = (f"{HOST}:{port}", f"localhost:{port}")
            for number in (signal.SIGINT, signal.SIGTERM):
                asyncio.get_running_loop().add_signal_handler(number, self._finished.set)
            await runner.setup()
            try:
                await web.SockSite(runner, socket).start()
                when_ready(f"http://{HOST}:{port}/{self._token}/")
                await self._finished.wait()
            finally:
                await runner.cleanup()

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            response = await handler(request) if self._admits(request) else _error(request, 403, _FORBIDDEN)
        except web.HTTPException as refusal:
            response = _error(request, refusal.status, f"{refusal.reason}; open the address that dan review printed")
        except (KeyboardInterrupt, SystemExit, GeneratorExit, asyncio.CancelledError):
            raise
        except BaseException as error:  # a panic in Polars or Delta Lake is no Exception
            safe = contain(error, self._home)
            status = _STATUSES.get(type(safe), 400 if isinstance(safe, InputError) else 500)
            response = _error(request, status, str(safe))
        response.headers.update(_HEADERS)
        return response

    def _admits(self, request: web.Request) -> bool:
        """Whether to serve it. Host stops a rebound DNS name, Origin another site, and the token other users."""
        host, origin = request.headers.get("Host"), request.headers.get("Origin")
        token = request.raw_path.lstrip("/").partition("/")[0].encode(errors="replace")
        is_own_origin = origin == f"http://{host}" or (origin is None and request.method == "GET")
        return host in self._hosts and is_own_origin and hmac.compare_digest(token, self._token.encode())

    async def _file(self, request: web.Request) -> web.Response:
        if (name := request.match_info["file"]) not in ("", *_FILES):
            raise web.HTTPNotFound
        path = _PAGE / (name or self._page)
        return web.Response(text=path.read_text(encoding="utf-8"), content_type=_TYPES[path.suffix])

    async def _with_slash(self, _: web.Request) -> web.Response:
        return web.Response(status=307, headers={"Location": f"/{self._token}/"})


class FailuresServer(_PageServer):
    def __init__(self, failures: Failures) -> None:
        routes = (
            web.get("/{token}/api/failures", self._list),
            web.post("/{token}/api/view", self._view),
            web.post("/{token}/api/finish", self._finish),
        )
        super().__init__(failures.study.home, "failures.html", *routes)
        self._failures = failures

    async def _list(self, _: web.Request) -> web.Response:
        return web.json_response(self._failures.listing())

    async def _view(self, request: web.Request) -> web.Response:
        panels = self._failures.show((await _body_of(request, "item"))["item"])
        return web.json_response([each._asdict() for each in panels])

    async def _finish(self, _: web.Request) -> web.Response:
        self._finished.set()
        return web.json_response({})


class ReviewServer(_PageServer):
    def __init__(self, desk: Desk) -> None:
        routes = (
            web.get("/{token}/api/queues", self._list),
            web.post("/{token}/api/view", self._view),
            web.post("/{token}/api/answer", self._answer),
            web.post("/{token}/api/finish", self._finish),
            web.get("/{token}/policy", self._policy),
        )
        super().__init__(desk.study.home, "index.html", *routes)
        self.desk = desk

    async def _policy(self, _: web.Request) -> web.Response:
        return web.json_response(self.desk.guidance())

    async def _list(self, request: web.Request) -> web.Response:
        asked = request.query
        rater = self.desk.sign_in(asked.get("window", ""), asked.get("rater", ""), is_same_person="same" in asked)
        return web.json_response(self.desk.listing(rater) if rater else {"rater": None})

    async def _view(self, request: web.Request) -> web.Response:
        body = await self._read(request, "queue", "item")
        panels = self.desk.show(body["queue"], body["item"], body["rater"])
        return web.json_response([each._asdict() for each in panels])

    async def _answer(self, request: web.Request) -> web.Response:
        body = await self._read(request, "queue", "item")
        if not isinstance(answer := body.get("answer", ""), bool | None):
            raise InputError("the answer is not true, false or null", "reload the page")
        self.desk.record(body["queue"], body["item"], body["rater"], answer, body.get("before"))
        return web.json_response({"saved": True})

    async def _finish(self, request: web.Request) -> web.Response:
        if not (others := self.desk.leave((await self._read(request))["rater"])):
            self._finished.set()
        return web.json_response({"others": others})

    async def _read(self, request: web.Request, *texts: str) -> dict[str, Any]:
        body = await _body_of(request, *texts, "rater")
        return body | {"rater": self.desk.name_of(body["rater"])}


async def _body_of(request: web.Request, *texts: str) -> dict[str, Any]:
    try:
        body = await request.json()
    except ValueError:
        body = None
    if not isinstance(body, dict) or not all(isinstance(body.get(key), str) for key in texts):
        raise InputError("the request is malformed", "reload the page")
    return body


def _error(request: web.Request, status: int, message: str) -> web.Response:
    """A sentence for a person who followed a link, and JSON for the page's script."""
    if "text/html" in request.headers.get("Accept", ""):
        return web.Response(text=f"{message[0].upper()}{message[1:]}.", status=status)
    return web.json_response({"error": message}, status=status)
