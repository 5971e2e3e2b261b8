"""Downloading, refusing and caching, with a toy model on a loopback stand-in for the Hub."""

import asyncio
import hashlib
import json
import os
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import numpy as np
import pytest
from huggingface_hub import constants
from tokenizers import Tokenizer, models, pre_tokenizers

from dan_platform.domain.enums import Fault, Status
from dan_platform.domain.errors import InputError, StoppedError
from dan_platform.domain.text import HazardText
from dan_platform.llm.calls import Message, Request
from dan_platform.llm.local import model
from dan_platform.llm.local.graph import Architecture
from dan_platform.llm.local.transport import LocalTransport

REPO, COMMIT = "toys/llama", "ab" * 20
CONFIG = {
    "model_type": "llama",
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_attention_heads": 2,
    "num_hidden_layers": 1,
    "vocab_size": 32,
    "max_position_embeddings": 24,
}
SHAPES = Architecture.from_config(CONFIG).tensor_shapes()
TEMPLATE = "{% for m in messages %}{{ raise_exception('no') if m.role == 'system' }}{{ m.content }} {% endfor %}"


def safetensors(shapes):
    header, body = {}, b""
    for name, shape in shapes.items():
        data = np.random.default_rng(len(body)).normal(0, 0.1, shape).astype("<f2").tobytes()
        header[name] = {"dtype": "F16", "shape": shape, "data_offsets": [len(body), len(body) + len(data)]}
        body += data
    encoded = json.dumps(header).encode()
    return len(encoded).to_bytes(8, "little") + encoded + body


def toy_files():
    tokenizer = Tokenizer(models.WordLevel({f"w{i}": i for i in range(32)}, unk_token="w0"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    return {
        "config.json": CONFIG,
        "generation_config.json": {},
        "tokenizer_config.json": {},
        "chat_template.jinja": TEMPLATE.encode(),
        "tokenizer.json": tokenizer.to_str().encode(),
        "model.safetensors": safetensors(SHAPES),
    }


@pytest.fixture
def hub(tmp_path, monkeypatch):
    state = SimpleNamespace(files=toy_files(), asked=[], refusal=None, graphs=tmp_path / "ours" / "graphs")

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            name = self.path.rpartition("/")[2]
            state.asked.append(name)
            body = state.files.get(name, b"")
            body = body if isinstance(body, bytes) else json.dumps(body).encode()
            status, code = state.refusal or ((200, "") if body else (404, "EntryNotFound"))
            self.send_response(status)
            self.send_header("X-Error-Code", code)
            self.send_header("X-Repo-Commit", COMMIT)
            self.send_header("ETag", hashlib.sha256(body).hexdigest())
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body)

        def do_HEAD(self):
            self.do_GET()

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        settings = {
            "ENDPOINT": url,
            "HUGGINGFACE_CO_URL_TEMPLATE": url + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "hub"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
        }
        for name, value in settings.items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.setattr(model, "user_cache_path", lambda *args, **kwargs: state.graphs.parent)
        monkeypatch.setattr(model, "_loaded", {})
        yield state
        server.shutdown()


def load(revision=None, repo=REPO):
    """Loads as a new process would."""
    model._loaded.clear()
    notes = []
    return LocalTransport(repo, revision, notes.append), notes


def send(transport, role="user"):
    async def once():
        try:
            return await transport.send(Request((Message(role, HazardText("w1 w2")),)))
        finally:
            await transport.close()

    return asyncio.run(once())


def test_the_first_load_downloads_and_builds_and_a_pinned_one_then_asks_nothing(hub, capfd):
    transport, notes = load()
    assert [note.split()[0] for note in notes] == ["Downloading", "Preparing"]
    assert send(transport).served_model == f"{REPO}@abababa"
    assert capfd.readouterr() == ("", "")

    hub.asked.clear()
    assert load(COMMIT)[1] == []
    assert hub.asked == []


def test_a_branch_means_its_last_known_commit_during_an_outage(hub):
    load()
    hub.refusal = (503, "")
    assert send(load()[0]).served_model == f"{REPO}@abababa"


def test_a_reply_ends_at_the_context_window(hub):
    outcome = send(load()[0])
    assert (outcome.status, outcome.input_tokens, outcome.output_tokens) == (Status.TRUNCATED, 2, 22)


def test_a_conversation_that_the_template_refuses_is_rejected(hub):
    assert send(load()[0], role="system").fault is Fault.REJECTED


def test_a_worker_that_cannot_start_fails_the_send_and_waits_for_the_next(hub, monkeypatch):
    transport, steps = load()[0], []
    wait = transport._has_news.wait

    def fail(*_):
        steps.append("start")
        raise MemoryError

    async def twice():
        outcomes = []
        for count in (1, 2):
            outcomes.append(await transport.send(Request(())))
            while len(steps) <= 2 * count:
                await asyncio.sleep(0.01)
        await transport.close()
        return outcomes

    monkeypatch.setattr("dan_platform.llm.local.transport.Generator", fail)
    monkeypatch.setattr(transport._has_news, "wait", lambda: steps.append("wait") or wait())
    assert [outcome.fault for outcome in asyncio.run(twice())] == [Fault.SERVER_ERROR] * 2
    assert steps[:5] == ["wait", "start", "wait", "start", "wait"]


def test_sharded_weights_are_joined(hub):
    del hub.files["model.safetensors"]
    shards = {name: f"{i}.safetensors" for i, name in enumerate(SHAPES)}
    hub.files |= {shard: safetensors({name: SHAPES[name]}) for name, shard in shards.items()}
    hub.files["model.safetensors.index.json"] = {"weight_map": shards}
    assert send(load()[0]).reply


@pytest.mark.parametrize(
    "change",
    [
        {"model_type": "gpt2"},
        {"rope_scaling": {"rope_type": "llama3"}},
        {"rope_parameters": {"rope_type": "yarn"}},
        {"attention_bias": True},
        {"hidden_act": "gelu"},
        {"quantization_config": {"bits": 4}},
        {"intermediate_size": 100},
        {"vocab_size": None},
    ],
)
def test_another_architecture_is_refused_before_its_weights_are_fetched(hub, change):
    hub.files["config.json"] = CONFIG | change
    with pytest.raises(InputError, match="cannot be run here"):
        load()
    assert set(hub.asked) == {"config.json"}


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("model.safetensors", b"", "no safetensors"),
        ("model.safetensors", safetensors(SHAPES)[:-9], "damaged"),
        ("model.safetensors", safetensors(SHAPES | {"model.norm.bias": (64,)}), "norm.bias"),
        ("model.safetensors", safetensors(SHAPES | {"lm_head.weight": (8, 64)}), "lack lm_head"),
        ("chat_template.jinja", b"", "no chat template"),
        ("chat_template.jinja", b"{{ messages.__class__.__name__ }}", "sandbox"),
        ("tokenizer.json", {"model": 1}, "tokenizer.json"),
        ("config.json", b"<html>", "not a JSON object"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unusable_files_are_named(hub, name, content, reason):
    hub.files[name] = content
    with pytest.raises(InputError, match=reason):
        load()


@pytest.mark.parametrize(
    ("refusal", "error", "words"),
    [
        ((401, "RepoNotFound"), InputError, "check the model id"),
        ((404, "RevisionNotFound"), InputError, "revision main"),
        ((403, "GatedRepo"), InputError, "gated"),
        ((429, ""), StoppedError, "HTTP 429"),
    ],
)
def test_a_refusal_is_explained_after_one_request(hub, refusal, error, words):
    hub.refusal = refusal
    with pytest.raises(error, match=words):
        load()
    assert len(hub.asked) == 1


def test_a_malformed_id_is_bad_input(hub):
    with pytest.raises(InputError, match="not a Hugging Face model id"):
        load(repo="a/b/c")


def test_a_failed_build_leaves_no_graph(hub, monkeypatch):
    def fill_disk(folder, *args):
        (folder / "graph.onnx").write_text("half")
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(model, "write_graph", fill_disk)
        with pytest.raises(StoppedError, match="No space left"):
            load()
    assert not list(hub.graphs.glob("*/graph.onnx"))
    assert send(load()[0]).reply


def test_a_damaged_graph_says_what_to_delete(hub):
    load()
    next(hub.graphs.glob("*/graph.onnx")).write_text("damaged")
    with pytest.raises(StoppedError, match="delete that folder"):
        load()


def test_no_network_gives_one_line_and_no_noise(tmp_path):
    script = """
import time
from huggingface_hub import constants
from dan_platform.domain.errors import StoppedError
from dan_platform.llm.local.transport import LocalTransport
time.sleep = lambda seconds: print("waits to try again")
for is_offline in (False, True):
    constants.HF_HUB_OFFLINE = is_offline  # which the client reads from the variable of that name
    try:
        LocalTransport("HuggingFaceTB/SmolLM2-135M-Instruct", None, print)
    except StoppedError as error:
        print(error)
"""
    with socket.socket() as closed:  # bound but not listening, so nothing else can take the port
        closed.bind(("127.0.0.1", 0))
        environment = os.environ | {
            "HF_ENDPOINT": f"http://127.0.0.1:{closed.getsockname()[1]}",
            "HF_HOME": str(tmp_path),
            "HF_HUB_CACHE": str(tmp_path / "hub"),
            "HF_HUB_OFFLINE": "0",
            "NO_PROXY": "127.0.0.1",
        }
        result = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)

    assert (result.returncode, result.stderr) == (0, "")
    unreachable, offline = result.stdout.splitlines()
    assert ("unreachable" in unreachable, "HF_HUB_OFFLINE" in offline) == (True, True)
