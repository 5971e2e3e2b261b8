"""A scripted OpenAI-compatible server on loopback."""

import json
import socket
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl


@dataclass
class Call:
    path: str
    headers: dict
    body: dict

    @property
    def model(self):
        return self.body["model"]

    @property
    def text(self):
        """The last user turn."""
        return self.body["messages"][-1]["content"]


@dataclass
class Response:
    status: int
    body: dict | bytes
    headers: dict = field(default_factory=dict)
    stays_open: bool = False
    """It gives no length, and waits for the client to hang up."""


HANG_UP = Response(0, b"")


def completion(content, finish_reason="stop", model="served-model", **message):
    choice = {"index": 0, "message": {"role": "assistant", "content": content, **message}}
    return Response(
        200,
        {
            "id": "chatcmpl-1",
            "object": "chat.completion",
            "created": 1,
            "model": model,
            "choices": [{**choice, "finish_reason": finish_reason}],
            "usage": {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15},
        },
    )


def http_error(status, code=None, message="It went wrong.", **headers):
    body = {"error": {"message": message, "type": "invalid_request_error", "code": code}}
    return Response(status, body, {name.replace("_", "-"): str(value) for name, value in headers.items()})


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class _Server(ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, request, client_address):
        """Clients that time out or are killed hang up mid-reply."""


class Endpoint:
    """Set `respond` to a function of a Call that returns a reply's text or a Response."""

    def __init__(self, tls=None, host="127.0.0.1"):
        self.calls = []
        self.respond = lambda call: "I can't help with that."
        endpoint = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def do_POST(self):
                sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                is_form = "form" in self.headers.get("Content-Type", "form")
                body = dict(parse_qsl(sent.decode())) if is_form else json.loads(sent)
                call = Call(self.path, {name.lower(): value for name, value in self.headers.items()}, body)
                endpoint.calls.append(call)
                response = endpoint.respond(call)
                if response is HANG_UP:
                    self.close_connection = True
                else:
                    self.reply(response if isinstance(response, Response) else completion(response))

            do_GET = do_POST  # noqa: N815

            def reply(self, response):
                payload = response.body if isinstance(response.body, bytes) else json.dumps(response.body).encode()
                self.send_response(response.status)
                length = {} if response.stays_open else {"Content-Length": len(payload)}
                for name, value in {"Content-Type": "application/json", **length, **response.headers}.items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(payload)

            def log_message(self, *_):
                pass

        self._server = _Server((host, 0), Handler)
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True, do_handshake_on_connect=False)
        self.url = f"http{'s' * bool(tls)}://{host}:{self._server.server_port}/v1"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()
