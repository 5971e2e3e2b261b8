"""The `Transport` for local models: sends queue up for one worker thread, which batches them."""

import asyncio
import threading
import traceback
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import replace

from jinja2 import TemplateError

from dan_platform.domain.enums import Fault, Status
from dan_platform.domain.text import HazardText
from dan_platform.llm.calls import Outcome, Request
from dan_platform.llm.local.generation import Generation, Generator, Sampler
from dan_platform.llm.local.model import load_model
from dan_platform.llm.replies import read_message

DEFAULT_TEMPERATURE = 1.0
DEFAULT_MAX_TOKENS = 256

_CLOSED = Outcome(Status.ERROR, fault=Fault.UNREACHABLE)


class LocalTransport:
    def __init__(self, repo_id: str, revision: str | None, note: Callable[[str], None]) -> None:
        """Blocks while the model is downloaded, built and loaded; `note` hears of the slow steps."""
        self._model = load_model(repo_id, revision, note)
        # A future stays pending until it has an outcome, so that a send can be cancelled at any point.
        self._unanswered: set[Future[Outcome]] = set()
        self._queue: deque[tuple[Request, Future[Outcome]]] = deque()
        self._has_news, self._is_closed = threading.Event(), False
        self._thread = threading.Thread(target=self._run, name="local-model", daemon=True)

    async def send(self, request: Request) -> Outcome:
        if self._is_closed:
            return _CLOSED
        self._unanswered.add(future := Future[Outcome]())
        future.add_done_callback(self._unanswered.discard)
        self._queue.append((request, future))
        self._has_news.set()
        if not self._thread.is_alive():
            self._thread.start()
        return await asyncio.wrap_future(future)

    async def close(self) -> None:
        """Sends that are still waiting end as a passing fault."""
        self._is_closed = True
        self._fail_all(_CLOSED)
        self._has_news.set()
        if self._thread.is_alive():
            await asyncio.to_thread(self._thread.join)

    def _fail_all(self, outcome: Outcome) -> None:
        for future in self._unanswered.copy():
            _settle(future, outcome)

    def _run(self) -> None:
        while not self._is_closed:
            self._await_news()
            try:
                self._serve()
            except BaseException:  # a panic in tokenizers is not an Exception
                detail = HazardText(traceback.format_exc())
                self._fail_all(Outcome(Status.ERROR, fault=Fault.SERVER_ERROR, detail=detail))

    def _serve(self) -> None:
        batch = Generator(self._model.decoder, self._model.stop_tokens)
        futures: dict[Generation, Future[Outcome]] = {}
        next_up: Generation | None = None
        while not self._is_closed:
            while next_up or self._queue:
                if next_up is None:
                    request, future = self._queue.popleft()
                    if (next_up := self._prepare(request, future)) is None:
                        continue
                    futures[next_up] = future
                if not batch.admit(next_up):
                    break
                next_up = None
            for generation in batch.retire():
                _settle(futures.pop(generation), self._outcome(generation))
            batch.step()
            if not futures:
                self._await_news()

    def _await_news(self) -> None:
        self._has_news.wait()
        self._has_news.clear()

    def _prepare(self, request: Request, future: Future[Outcome]) -> Generation | None:
        """The generation for a request, or None when it is settled without running the model."""
        if future.done():
            return None
        try:
            prompt = self._model.chat.encode(request.messages)
        except TemplateError as error:
            _settle(future, Outcome(Status.ERROR, fault=Fault.REJECTED, detail=HazardText(str(error))))
            return None
        room = self._model.decoder.shape.context - len(prompt)
        if room < 1:
            _settle(future, Outcome(Status.ERROR, fault=Fault.TOO_LONG))
            return None
        sampler = Sampler(
            DEFAULT_TEMPERATURE if request.temperature is None else request.temperature,
            1.0 if request.top_p is None else request.top_p,
            request.seed,
        )
        return Generation(prompt, min(request.max_tokens or DEFAULT_MAX_TOKENS, room), sampler, future.done)

    def _outcome(self, generation: Generation) -> Outcome:
        reply = self._model.chat.decode(generation.reply)
        outcome = read_message({"content": reply.expose()}, Status.ANSWERED if generation.stopped else Status.TRUNCATED)
        return replace(
            outcome,
            status=outcome.status if reply.expose().strip() else Status.EMPTY,
            served_model=self._model.name,
            input_tokens=len(generation.prompt),
            output_tokens=len(generation.reply) + generation.stopped,
            cost_usd=0.0,
        )


def _settle(future: Future[Outcome], outcome: Outcome) -> None:
    with suppress(InvalidStateError):  # cancelled, or failed by close
        future.set_result(outcome)
