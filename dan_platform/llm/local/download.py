"""A model's files at one commit, from the Hugging Face cache or else from the Hub."""

import json
import logging
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from huggingface_hub import constants, get_hf_file_metadata, hf_hub_download, hf_hub_url, try_to_load_from_cache
from huggingface_hub.errors import GatedRepoError, HfHubHTTPError, HFValidationError, OfflineModeIsEnabled
from huggingface_hub.utils.tqdm import are_progress_bars_disabled, disable_progress_bars, enable_progress_bars

from dan_platform.domain.errors import DanError, InputError, StoppedError

SAMPLE_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PINNED_REVISIONS = {SAMPLE_MODEL: "12fd25f77366fa6b3b4b768ec3050bf629380bac"}

_COMMIT = re.compile(r"[0-9a-f]{40}")
_CONFIG = "config.json"
_WEIGHTS = "model.safetensors"
_SHARD_INDEX = "model.safetensors.index.json"


class _NotFoundError(InputError):
    """The Hub answered, and has no such file."""


def unsupported(repo_id: str, reason: str) -> InputError:
    return InputError(
        f"local/{repo_id} cannot be run here: {reason}",
        f"use a plain Llama-style chat model such as local/{SAMPLE_MODEL}, or serve it and set api_base",
    )


class ModelFiles:
    """Fetches files as they are asked for, so a model that cannot run is refused before its weights come."""

    def __init__(self, repo_id: str, revision: str | None, note: Callable[[str], None]) -> None:
        self.repo_id = repo_id
        self._note = note
        self._announced = False
        revision = revision or PINNED_REVISIONS.get(repo_id, "main")
        self.commit = revision if _COMMIT.fullmatch(revision) else self._resolve(revision)

    def file(self, name: str) -> Path:
        return self._cached(name, self.commit) or self._download(name, self.commit)

    def json(self, name: str) -> dict[str, Any]:
        try:
            content = json.loads(self.file(name).read_bytes())
        except ValueError:
            content = None
        if not isinstance(content, dict):
            raise unsupported(self.repo_id, f"its {name} is not a JSON object")
        return content

    def chat_template(self) -> str:
        template = self.json("tokenizer_config.json").get("chat_template")
        if isinstance(template, list):
            template = {entry["name"]: entry["template"] for entry in template}.get("default")
        if isinstance(template, str):
            return template
        try:
            return self.file("chat_template.jinja").read_text(encoding="utf-8")
        except _NotFoundError:
            raise unsupported(self.repo_id, "it has no chat template") from None

    def weight_files(self) -> list[Path]:
        if not self._cached(_SHARD_INDEX, self.commit):
            with suppress(_NotFoundError):
                return [self.file(_WEIGHTS)]
        try:
            shards = self.json(_SHARD_INDEX)["weight_map"].values()
        except (_NotFoundError, KeyError):
            raise unsupported(self.repo_id, "it has no safetensors weights") from None
        return [self.file(shard) for shard in sorted(set(shards))]

    def _resolve(self, revision: str) -> str:
        try:
            config = self._download(_CONFIG, revision)
        except StoppedError:
            # Without a network, a branch means the commit that it last pointed to.
            if (known := self._cached(_CONFIG, revision)) is None:
                raise
            config = known
        return config.parent.name

    def _cached(self, name: str, revision: str) -> Path | None:
        with self._explained(name, revision):
            found = try_to_load_from_cache(self.repo_id, name, revision=revision)
        return Path(found) if isinstance(found, str) else None

    def _download(self, name: str, revision: str) -> Path:
        with self._explained(name, revision), _quiet():
            # This asks once, where the download would retry an unreachable host for half a minute.
            url = hf_hub_url(self.repo_id, name, revision=revision)
            remote = get_hf_file_metadata(url, timeout=constants.HF_HUB_ETAG_TIMEOUT)
        if not self._cached(name, remote.commit_hash or revision):
            self._announce(name, remote.size or 0)
        with self._explained(name, revision), _quiet():
            return Path(hf_hub_download(self.repo_id, name, revision=revision))

    def _announce(self, name: str, size: int) -> None:
        if size >= 10_000_000:
            self._note(f"Downloading {name} of {self.repo_id} ({size / 1e6:,.0f} MB)")
        elif not self._announced:
            self._note(f"Downloading {self.repo_id} from Hugging Face")
        self._announced = True

    @contextmanager
    def _explained(self, name: str, revision: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # the client's HTTP library, and so its errors, change between releases
            raise _explain(error, self.repo_id, name, revision) from None


def _explain(error: Exception, repo_id: str, name: str, revision: str) -> DanError:
    failed = f"cannot download {repo_id}"
    if isinstance(error, HFValidationError):
        return InputError(f"{repo_id!r} is not a Hugging Face model id", "write it as local/OWNER/NAME")
    if isinstance(error, GatedRepoError):
        return InputError(f"{failed}: it is gated", "accept its terms on Hugging Face and set HF_TOKEN")
    if isinstance(error, OfflineModeIsEnabled):
        return StoppedError(f"{failed}: HF_HUB_OFFLINE is set", "unset it for one run to fill the cache")
    if isinstance(error, HfHubHTTPError):
        status = error.response.status_code
        if status not in (401, 403, 404):
            return StoppedError(f"{failed}: Hugging Face answered HTTP {status}", "run the command again later")
        return (_NotFoundError if status == 404 else InputError)(
            f"{failed}: Hugging Face does not offer its {name} at revision {revision} (HTTP {status})",
            "check the model id and revision, and set HF_TOKEN if the model is private",
        )
    if isinstance(error, OSError) and error.strerror and not isinstance(error, ConnectionError | TimeoutError):
        return StoppedError(
            f"{failed} into {constants.HF_HUB_CACHE}: {error.strerror}", "fix that folder or set HF_HOME"
        )
    return StoppedError(
        f"{failed}: Hugging Face is unreachable",
        "check the network, proxy and HF_ENDPOINT, then run the command again",
    )


@contextmanager
def _quiet() -> Iterator[None]:
    """The client's retry warnings and progress bars would cut across our own output."""
    logger = logging.getLogger("huggingface_hub")
    with ExitStack() as restore:
        restore.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.CRITICAL)
        # The client warns if code overrides the user's own setting.
        if constants.HF_HUB_DISABLE_PROGRESS_BARS is None and not are_progress_bars_disabled():
            restore.callback(enable_progress_bars)
            disable_progress_bars()
        yield
