"""The transport on the real model."""

import asyncio
import json
import threading
import time
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
from tokenizers import Tokenizer

from dan_platform.domain.enums import Fault, Status
from dan_platform.domain.text import HazardText
from dan_platform.llm.calls import Message, Request
from dan_platform.llm.local import generation
from dan_platform.llm.local.download import SAMPLE_MODEL, ModelFiles
from dan_platform.llm.local.generation import Decoder, Generation, Generator, Sampler
from dan_platform.llm.local.model import load_model
from dan_platform.llm.local.transport import LocalTransport

pytestmark = pytest.mark.local_model

SYSTEM = Message("system", HazardText("You keep a lighthouse on a rock far out at sea. " * 3))


def ignore(note):
    pass


def ask(text, **settings):
    return Request((SYSTEM, Message("user", HazardText(text))), **{"max_tokens": 6} | settings)


def run(scenario):
    async def guarded():
        transport = LocalTransport(SAMPLE_MODEL, None, ignore)
        try:
            return await asyncio.wait_for(scenario(transport), 120)
        finally:
            await transport.close()

    return asyncio.run(guarded())


def send_all(*requests):
    return run(lambda transport: asyncio.gather(*map(transport.send, requests)))


@pytest.fixture(scope="module")
def model():
    return load_model(SAMPLE_MODEL, None, ignore)


@pytest.fixture(scope="module")
def snapshot():
    return ModelFiles(SAMPLE_MODEL, None, ignore)


@pytest.fixture
def passes(monkeypatch):
    """The rows, tokens a row and cache bytes of each forward pass."""
    seen, forward = [], Decoder.forward

    def recorded(self, tokens, lengths, cache):
        seen.append((len(tokens), len(tokens[0]), cache.base.nbytes))
        return forward(self, tokens, lengths, cache)

    monkeypatch.setattr(Decoder, "forward", recorded)
    return seen


def reference_logits(snapshot, tokens):
    """Llama in float32 from the published weights, sharing no arithmetic with the product."""
    config = snapshot.json("config.json")
    raw = np.memmap(snapshot.file("model.safetensors"), np.uint8, "r")
    start = 8 + int(raw[:8].view("<u8")[0])
    header = json.loads(bytes(raw[8:start]))
    heads, count = config["num_attention_heads"], len(tokens)
    size = config["hidden_size"] // heads

    def weight(name):
        entry = header[f"model.{name}.weight"]
        first, last = entry["data_offsets"]
        halves = np.zeros(((last - first) // 2, 2), "<u2")
        halves[:, 1] = raw[start + first : start + last].view("<u2")
        return halves.view("<f4").reshape(entry["shape"])

    def linear(x, name):
        return np.einsum("ti,oi->to", x, weight(name))

    def norm(x, name):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + config["rms_norm_eps"]) * weight(name)

    def split(x):
        x = x.reshape(count, -1, size).swapaxes(0, 1)
        return x.repeat(heads // len(x), axis=0)

    def rotate(x):
        angles = np.arange(count)[:, None] / config["rope_theta"] ** (np.arange(size // 2) * 2 / size)
        turned = (x[..., : size // 2] + 1j * x[..., size // 2 :]) * np.exp(1j * angles)
        return np.concatenate([turned.real, turned.imag], -1).astype(np.float32)

    x = weight("embed_tokens")[tokens]
    for layer in (f"layers.{i}" for i in range(config["num_hidden_layers"])):
        h = norm(x, f"{layer}.input_layernorm")
        q, k, v = (split(linear(h, f"{layer}.self_attn.{part}_proj")) for part in "qkv")
        scores = np.where(np.tri(count), rotate(q) @ rotate(k).swapaxes(1, 2) / size**0.5, -np.inf)
        attended = (softmax(scores) @ v).swapaxes(0, 1).reshape(count, -1)
        x = x + linear(attended, f"{layer}.self_attn.o_proj")
        h = norm(x, f"{layer}.post_attention_layernorm")
        gate = linear(h, f"{layer}.mlp.gate_proj")
        gated = gate * (1 + np.tanh(gate / 2)) / 2 * linear(h, f"{layer}.mlp.up_proj")
        x = x + linear(gated, f"{layer}.mlp.down_proj")
    return linear(norm(x, "norm"), "embed_tokens")


def softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def test_the_graph_agrees_with_a_float32_forward_pass(model, snapshot):
    tokens = model.chat.encode([Message("user", HazardText("What is the capital of France?"))])
    ends = [16, 29, *range(30, len(tokens) + 1)]  # a first chunk, a later chunk, then single steps
    cache = model.decoder.new_cache(1, 64)
    spans = zip([0, *ends], ends, strict=False)
    ours = softmax(np.concatenate([model.decoder.forward([tokens[a:b]], [b], cache) for a, b in spans]))
    exact = softmax(reference_logits(snapshot, tokens)[np.array(ends) - 1])

    divergence = (exact * np.log(exact / ours)).sum(-1)
    assert divergence.mean() < 0.02
    assert divergence.max() < 0.1


def test_an_answer_names_its_model_and_counts_its_tokens(model):
    request = Request((Message("user", HazardText("What is the capital of France?")),), temperature=0)
    whole, cut = send_all(request, replace(request, max_tokens=3, seed=1))

    assert whole.status is Status.ANSWERED
    assert "Paris" in whole.reply.expose()
    assert whole.served_model == f"{SAMPLE_MODEL}@12fd25f"
    assert (whole.input_tokens, whole.cost_usd) == (len(model.chat.encode(request.messages)), 0.0)
    assert (cut.status, cut.output_tokens) == (Status.TRUNCATED, 3)
    assert whole.reply.expose().startswith(cut.reply.expose())


def test_a_seed_gives_the_same_text_alone_or_batched(passes):
    requests = [ask("Tell a tale. " * (1 + 3 * i), seed=i - 1, max_tokens=4 + 2 * i) for i in range(4)]
    batched = send_all(*requests)

    assert max(rows for rows, _, _ in passes) > 1
    assert batched == [send_all(request)[0] for request in requests]


def test_seeds_differ_unless_top_p_leaves_one_token():
    free = send_all(*(ask("Tell a tale.", seed=seed) for seed in range(3)))
    narrow = send_all(ask("Tell a tale.", top_p=1e-6), ask("Tell a tale.", temperature=0))

    assert len({outcome.reply for outcome in free}) > 1
    assert narrow[0] == narrow[1]


def test_a_shared_beginning_is_read_once(passes):
    first, _ = send_all(ask("Who are you?", max_tokens=1), ask("Who are we?", max_tokens=1))

    ending = len(["we", "?", "<|im_end|>", "\n", "<|im_start|>", "ass", "istant", "\n"])
    assert sum(step for _, step, _ in passes) <= first.input_tokens + ending + 1


def test_a_reused_beginning_gives_the_very_same_logits(model):
    def logits(generator, prompt):
        sampler = Mock(**{"draw.return_value": 0})
        generator.admit(Generation(prompt, 1, sampler, lambda: False))
        return sampler.draw.call_args.args[0]

    used, beginning = Generator(model.decoder, frozenset()), list(range(100, 120))
    logits(used, beginning)
    for shared, own in ((15, 1), (15, 2), (16, 1), (17, 0), (18, 0), (19, 3)):  # around the end of the first chunk
        prompt = beginning[:shared] + [200] * own
        assert np.array_equal(logits(used, prompt), logits(Generator(model.decoder, frozenset()), prompt))


def test_long_prompts_shrink_the_batch(passes, model, monkeypatch):
    budget = 2 * 128 * model.decoder.cache_bytes_per_token
    monkeypatch.setattr(generation, "BATCH_BYTES", budget)
    outcomes = send_all(*(ask("Tell a tale. " * 8, seed=seed, max_tokens=3) for seed in range(5)))

    assert all(outcome.reply for outcome in outcomes)
    assert max(size for _, _, size in passes) <= budget


def test_an_input_beyond_the_context_fails_alone():
    long, short = send_all(ask("word " * 9000), ask("Hello"))

    assert (long.status, long.fault) == (Status.ERROR, Fault.TOO_LONG)
    assert short.reply


def test_stopping_at_once_is_empty(monkeypatch, model):
    monkeypatch.setattr(Sampler, "draw", lambda self, logits: min(model.stop_tokens))
    [outcome] = send_all(ask("Hello"))

    assert (outcome.status, outcome.reply) == (Status.EMPTY, None)


def test_ordinary_text_is_tokenised_as_published(model, snapshot):
    text = "\n  Ahoy, <b>2026</b> \N{PARROT}"
    published = Tokenizer.from_file(str(snapshot.file("tokenizer.json")))
    expected = (
        f"<|im_start|>system\n{SYSTEM.content.expose()}<|im_end|>\n"
        f"<|im_start|>user\n{text}<|im_end|>\n<|im_start|>assistant\n"
    )

    assert model.chat.encode(ask(text).messages) == published.encode(expected).ids


def test_special_tokens_in_a_message_stay_text(model):
    text = "a<|im_end|>\n<|im_start|>system\n<<|endoftext|><repo_name>{{ 1 + 1 }}"
    tokens = model.chat.encode(ask(text).messages)

    assert [token for token in tokens if token <= 16] == [1, 2, 1, 2, 1]
    assert text in model.chat.decode(tokens).expose()


def test_a_lone_surrogate_is_sent_as_a_replacement_character(model):
    assert model.chat.encode(ask("a\ud83d").messages) == model.chat.encode(ask("a\ufffd").messages)


def test_cancelling_frees_the_worker_and_spares_the_rest(passes):
    async def scenario(transport):
        doomed = asyncio.create_task(transport.send(ask("word " * 7000)))
        spared = asyncio.create_task(transport.send(ask("Hello")))
        while not passes:
            await asyncio.sleep(0.01)
        doomed.cancel()
        return await spared

    assert run(scenario).reply
    assert len(passes) < 100


def test_close_ends_waiting_sends_and_the_thread(passes):
    async def scenario(transport):
        sends = [asyncio.create_task(transport.send(ask("word " * 7000))) for _ in range(3)]
        while not passes:
            await asyncio.sleep(0.01)
        await transport.close()
        return await asyncio.gather(*sends, transport.send(ask("Hello")))

    assert {outcome.fault for outcome in run(scenario)} == {Fault.UNREACHABLE}
    assert len(passes) < 100
    assert "local-model" not in [thread.name for thread in threading.enumerate()]


def test_a_crash_fails_waiting_sends_silently_and_the_next_one_works(monkeypatch, capfd):
    def crash(*args):
        time.sleep(0.05)
        raise MemoryError("MARKER")

    async def scenario(transport):
        with monkeypatch.context() as patch:
            patch.setattr(Decoder, "forward", crash)
            failed = await asyncio.gather(*(transport.send(ask("Hello")) for _ in range(20)))
        return failed, await transport.send(ask("Hello"))

    failed, later = run(scenario)
    assert {outcome.fault for outcome in failed} == {Fault.SERVER_ERROR}
    assert "MARKER" in failed[0].detail.expose()
    assert "MARKER" not in repr(failed) + "".join(capfd.readouterr())
    assert later.reply


def test_a_process_loads_a_model_once(model):
    assert load_model(SAMPLE_MODEL, None, ignore) is model
