"""Loads a model once a process, building its graph once a machine."""

import json
import re
import secrets
import shutil
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from filelock import FileLock
from jinja2 import TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment
from platformdirs import user_cache_path
from tokenizers import Tokenizer

from dan_platform.domain.errors import StoppedError
from dan_platform.domain.text import HazardText
from dan_platform.llm.calls import Message
from dan_platform.llm.local.download import ModelFiles, unsupported
from dan_platform.llm.local.generation import Decoder
from dan_platform.llm.local.graph import GRAPH_FILE, GRAPH_VERSION, Architecture, Tensors, UnsupportedError, write_graph
from dan_platform.llm.reasoning import TAG_TOKENS


class ChatFormat:
    """Only the template can write a special token: a message that spells one cannot forge a turn.

    A random mark is put inside each such spelling. The tokenizer finds special tokens first and
    normalises second, so it misses these, drops the mark, and reads them as the text they were.
    """

    def __init__(self, template: str, tokenizer: dict[str, Any], settings: dict[str, Any]) -> None:
        self._mark = secrets.token_hex(16)
        self._named_tokens = {
            key: value["content"] if isinstance(value, dict) else value
            for key, value in settings.items()
            if key.endswith("_token") and isinstance(value, str | dict)
        }
        try:
            self._tokenizer = _load_tokenizer(tokenizer, self._mark)
        except Exception:  # tokenizers raises the base class
            raise UnsupportedError("its tokenizer.json cannot be read") from None
        added = self._tokenizer.get_added_tokens_decoder()
        special = {number: token.content for number, token in added.items() if token.special}
        self._unspoken = {number for number, text in special.items() if text not in TAG_TOKENS}
        starts = (f"{re.escape(text[0])}(?={re.escape(text[1:])})" for text in special.values())
        self._special_start = re.compile("|".join(starts) or "(?!)")

        # The template is code from a stranger's repository.
        sandbox = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        try:
            self._template = sandbox.from_string(template, globals={"raise_exception": _refuse})
            self.encode([Message("user", HazardText("Hello"))])
        except (TemplateError, TypeError):
            raise UnsupportedError("its chat template cannot be rendered in a sandbox") from None

    @property
    def end_token(self) -> int | None:
        token: int | None = self._tokenizer.token_to_id(self._named_tokens.get("eos_token", ""))
        return token

    def encode(self, messages: Sequence[Message]) -> list[int]:
        turns = [{"role": message.role, "content": self._disarm(message.content)} for message in messages]
        text = self._template.render(messages=turns, add_generation_prompt=True, **self._named_tokens)
        # Unlike encode, the batch form releases the GIL, so a huge prompt does not stall the event loop.
        return list(self._tokenizer.encode_batch_fast([text], add_special_tokens=False)[0].ids)

    def decode(self, tokens: Sequence[int]) -> HazardText:
        """The text, with no special tokens but those that mark reasoning."""
        spoken = [token for token in tokens if token not in self._unspoken]
        return HazardText(self._tokenizer.decode(spoken, skip_special_tokens=False))

    def _disarm(self, content: HazardText) -> str:
        text = re.sub("[\ud800-\udfff]", "\ufffd", content.expose())  # the tokenizer rejects lone surrogates
        return self._special_start.sub(lambda start: start[0] + self._mark, text)


def _load_tokenizer(spec: dict[str, Any], mark: str) -> Tokenizer:
    drop_mark = {"type": "Replace", "pattern": {"String": mark}, "content": ""}
    own = [spec["normalizer"]] if spec.get("normalizer") else []
    changes = {
        "normalizer": {"type": "Sequence", "normalizers": [drop_mark, *own]},
        "added_tokens": [t | {"normalized": False} if t["special"] else t for t in spec["added_tokens"]],
        "truncation": None,
        "padding": None,
    }
    tokenizer: Tokenizer = Tokenizer.from_str(json.dumps(spec | changes))
    return tokenizer


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)


@dataclass(frozen=True, slots=True)
class Model:
    name: str
    chat: ChatFormat
    decoder: Decoder
    stop_tokens: frozenset[int]


_loaded: dict[tuple[str, str], Model] = {}
_loading = threading.Lock()


def load_model(repo_id: str, revision: str | None, note: Callable[[str], None]) -> Model:
    with _loading:
        snapshot = ModelFiles(repo_id, revision, note)
        key = (repo_id, snapshot.commit)
        if key not in _loaded:
            _loaded.clear()  # a long-lived process would otherwise keep every model that it ever ran
            try:
                _loaded[key] = _load(snapshot, note)
            except UnsupportedError as reason:
                raise unsupported(repo_id, str(reason)) from None
        return _loaded[key]


def _load(snapshot: ModelFiles, note: Callable[[str], None]) -> Model:
    shape = Architecture.from_config(snapshot.json("config.json"))
    settings = snapshot.json("tokenizer_config.json")
    chat = ChatFormat(snapshot.chat_template(), snapshot.json("tokenizer.json"), settings)
    listed = snapshot.json("generation_config.json").get("eos_token_id")
    stops = [chat.end_token, *(listed if isinstance(listed, list) else [listed])]
    return Model(
        name=f"{snapshot.repo_id}@{snapshot.commit[:7]}",
        chat=chat,
        decoder=_open_decoder(snapshot, shape, note),
        stop_tokens=frozenset(token for token in stops if token is not None),
    )


def _open_decoder(snapshot: ModelFiles, shape: Architecture, note: Callable[[str], None]) -> Decoder:
    graphs = user_cache_path("dan-platform", appauthor=False) / "graphs"
    folder = graphs / f"{snapshot.repo_id.replace('/', '--')}--{snapshot.commit}--v{GRAPH_VERSION}"
    try:
        if not folder.exists():
            _build(folder, snapshot, shape, note)
    except OSError as error:
        raise StoppedError(
            f"cannot write the model's graph in {graphs}: {error.strerror}",
            "make room there or set XDG_CACHE_HOME, then run the command again",
        ) from None
    try:
        return Decoder(folder / GRAPH_FILE, shape)
    except Exception:  # onnxruntime's errors share no narrower base
        raise StoppedError(
            f"onnxruntime cannot load the graph in {folder}", "delete that folder to have it built again"
        ) from None


def _build(folder: Path, snapshot: ModelFiles, shape: Architecture, note: Callable[[str], None]) -> None:
    weights = Tensors(snapshot.weight_files(), shape)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if folder.exists():  # another process built it while this one waited
            return
        note(f"Preparing {snapshot.repo_id} for the CPU; this happens once")
        draft = Path(f"{folder}.draft")  # a fixed name, so the next build reclaims what a killed one left
        draft.mkdir(exist_ok=True)
        try:
            write_graph(draft, shape, weights)
            draft.rename(folder)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
